#include "apps/cli/options/compute.hpp"

#include "aprhost/sdk/text.hpp"
#include "libs/model/quantized.hpp"
#include "libs/runtime/sizes.hpp"

namespace aprhost::app {

using sdk::Status;

Options compute_options() {
  return {{"backend", "NAME", "run on this backend, or fail (default: the best one that can run the model)"},
          {"gpu", "", "run on a GPU, or fail"},
          {"no-gpu", "", "the same as --backend cpu"},
          {"cpu", "", "the same again"},
          {"threads,t", "N", "threads on the CPU (default: one for each physical core that may be used)"},
          {"context", "N", "the most tokens of a prompt and its reply together"},
          {"quantize", "TYPE", "quantize float weights while loading: q8_0, q4_k_m, ..."},
          {"weights", "mapped|packed",
           "compute from the mapped file, or from a packed copy (default: pack what fits)"},
          {"reproducible", "", "make results independent of batching, chunking and the cache"}};
}

Options cache_options() {
  return {{"cache-size", "SIZE", "the KV cache's budget, such as 8GB (default: what fits the free memory)"}};
}

engine::BackendChoice backend_choice(const Invocation& invocation) {
  const bool on_cpu = invocation.has("no-gpu") || invocation.has("cpu");
  engine::BackendChoice choice{
      .name = on_cpu ? "cpu" : sdk::lower_case(invocation.text("backend").value_or("")),
      .gpu_only = invocation.has("gpu"),
      .thread_count = static_cast<uint32_t>(invocation.count("threads", 1, 1024).value_or(0)),
      .reproducible = invocation.has("reproducible"),
      .weights = sdk::with_subject(
          "--weights", [&] { return engine::parse_weights(invocation.text("weights").value_or("auto")); })};
  const runtime::ModelOptions assembly = assembly_options(invocation);
  if (invocation.has("backend") + invocation.has("gpu") + on_cpu > 1) {
    sdk::fail(Status::kBadArgument, "give only one of --backend, --gpu and --no-gpu");
  }
  const core::Registry& registry = invocation.registry();
  if (registry.of_kind("format").empty())
    sdk::fail(Status::kCannotLoad, registry.describe_installed("format"));
  if (!choice.name.empty()) core::find_backend(registry, choice.name);
  if (invocation.has("quantize")) model::check_quantization(registry, assembly.quantize);
  return choice;
}

engine::BackendChoice examined_backend(const Invocation& invocation) {
  engine::BackendChoice choice = backend_choice(invocation);
  choice.examines = true;
  return choice;
}

runtime::RunOptions run_options(const Invocation& invocation) {
  const std::optional<std::string> size = invocation.text("cache-size");
  return {
      .backend = backend_choice(invocation),
      .cache_bytes = size ? sdk::with_subject("--cache-size", [&] { return runtime::parse_size(*size); }) : 0,
      .draft = invocation.text("draft").value_or(""),
      .open_draft = [&invocation](const std::string& name) { return open_model(invocation, name); }};
}

runtime::ModelOptions assembly_options(const Invocation& invocation) {
  return {invocation.text("manifest"), invocation.text("quantize").value_or(""),
          static_cast<uint32_t>(invocation.count("context", 1, model::Settings::kMaxSize).value_or(0))};
}

runtime::Model load_model(const Invocation& invocation, Need need) {
  runtime::ModelOptions options = assembly_options(invocation);
  return {invocation.registry(), open_model(invocation, invocation.operands()[0], need), std::move(options)};
}

runtime::Model load_weights(const Invocation& invocation) {
  runtime::ModelOptions options = assembly_options(invocation);
  return {invocation.registry(), open_weights(invocation), std::move(options)};
}

}  // namespace aprhost::app
