#include "apps/cli/io.hpp"
#include "apps/cli/options/conversion.hpp"
#include "apps/cli/options/model_argument.hpp"
#include "aprhost/sdk/json.hpp"

namespace aprhost::app {
namespace {

sdk::Status convert_model(const Invocation& invocation) {
  const std::optional<std::string> output = invocation.text("output");
  if (output.has_value() == (invocation.operands().size() == 2)) {
    sdk::fail(sdk::Status::kBadArgument, output ? "give DST or --output, not both" : "DST is missing");
  }
  const convert::Request request = conversion_request(invocation);
  const std::string path = output.value_or(invocation.operands().back());
  const core::Registry& registry = invocation.registry();
  std::vector<std::string> dialects;
  // With no format at all, opening the source says so.
  if (!registry.of_kind("format").empty()) {
    convert::require_known_stages(registry, request);
    dialects = convert::choose_target(registry, path, request).dialects();
  }
  const sdk::Json report =
      run_conversion(invocation, open_source(invocation, invocation.operands()[0], dialects), path, request);
  invocation.has("json") ? print_json(report) : print(describe_conversion(report));
  return sdk::Status::kOk;
}

Command declare_convert(std::string_view name, std::string_view summary,
                        std::vector<std::string_view> examples) {
  return {
      name,
      {"SRC", "[DST]"},
      summary,
      stage_options() + fidelity_options() +
          Options{{"dialect", "NAME", "whose tensor names an APR file has: gguf (default) or huggingface"},
                  {"output,o", "DST", "another way to give DST"},
                  {"force,f", "", "replace DST if it exists"},
                  {"dry-run", "", "print the plan and write nothing"},
                  {"verify", "", "accepted for apr's sake: the output is always verified"},
                  {"json", "", "print the plan and the result as JSON"}} +
          model_options(),
      std::move(examples),
      convert_model};
}

const Registration kConvert([] {
  return declare_convert(
      "convert", "Convert a model to .gguf, .apr, .safetensors or a Hugging Face folder",
      {"aprhost convert model.gguf model.apr",
       "aprhost convert hf://HuggingFaceTB/SmolLM2-135M-Instruct small.gguf --quantize q4_k_m",
       "aprhost convert model.gguf folder/ --stage cast:type=bf16"});
});

const Registration kRosettaConvert([] {
  return declare_convert("rosetta convert", "The same as convert",
                         {"aprhost rosetta convert model.gguf model.apr"});
});

}  // namespace
}  // namespace aprhost::app
