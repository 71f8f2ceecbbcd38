#include "apps/cli/options/compute.hpp"

#include "apps/cli/options/model_argument.hpp"
#include "aprhost/sdk/text.hpp"
#include "libs/model/quantized.hpp"

namespace aprhost::app {

using sdk::Status;

Options compute_options() {
  return {{"backend", "NAME", "run on this backend, or fail (default: the best one that can run the model)"},
          {"gpu", "", "run on a GPU, or fail"},
          {"no-gpu", "", "the same as --backend cpu"},
          {"cpu", "", "the same again"},
          {"threads,t", "N", "threads on the CPU (default: as many as this process may use)"},
          {"context", "N", "the most tokens of a prompt and its reply together"},
          {"quantize", "TYPE", "quantize float weights while loading: q8_0, q4_k_m, ..."},
          {"reproducible", "", "make results independent of batching, chunking and the cache"}};
}

LoadOptions load_options(const Invocation& invocation) {
  const bool on_cpu = invocation.has("no-gpu") || invocation.has("cpu");
  LoadOptions options{.manifest = invocation.text("manifest"),
                      .backend = on_cpu ? "cpu" : sdk::lower_case(invocation.text("backend").value_or("")),
                      .thread_count = static_cast<uint32_t>(invocation.count("threads", 1, 1024).value_or(0)),
                      .context_tokens = static_cast<uint32_t>(
                          invocation.count("context", 1, model::Settings::kMaxSize).value_or(0)),
                      .gpu_only = invocation.has("gpu"),
                      .reproducible = invocation.has("reproducible"),
                      .quantize = invocation.text("quantize").value_or(""),
                      .draft = invocation.text("draft").value_or("")};
  if (invocation.has("backend") + invocation.has("gpu") + on_cpu > 1) {
    sdk::fail(Status::kBadArgument, "give only one of --backend, --gpu and --no-gpu");
  }
  const core::Registry& registry = invocation.registry();
  if (registry.of_kind("format").empty())
    sdk::fail(Status::kCannotLoad, registry.describe_installed("format"));
  if (!options.backend.empty()) core::find_backend(registry, options.backend);
  if (invocation.has("quantize")) model::check_quantization(registry, options.quantize);
  return options;
}

engine::BackendChoice backend_choice(const Invocation& invocation) {
  return api::backend_choice(load_options(invocation));
}

Model load_model(const Invocation& invocation) {
  const std::shared_ptr<const core::Registry> borrowed(std::shared_ptr<void>(), &invocation.registry());
  return Model(std::make_unique<Model::Parts>(
      borrowed, [&invocation](const std::string& name) { return open_model(invocation, name); },
      invocation.operands()[0], load_options(invocation)));
}

uint32_t context_limit(const Invocation& invocation, const model::Settings& settings) {
  return api::context_limit(load_options(invocation), settings);
}

std::unique_ptr<core::Program> compile(const Invocation& invocation, const model::Network& network,
                                       const engine::BackendChoice& choice,
                                       const engine::Workload& workload) {
  LoadOptions options = load_options(invocation);
  options.backend = choice.name;
  options.gpu_only = choice.gpu_only;
  options.thread_count = choice.thread_count;
  options.reproducible = choice.reproducible;
  return api::compile(invocation.registry(), network, options, workload);
}

}  // namespace aprhost::app
