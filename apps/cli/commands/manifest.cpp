#include "apps/cli/io.hpp"
#include "apps/cli/options/model_argument.hpp"
#include "aprhost/sdk/json.hpp"
#include "libs/model/facts.hpp"
#include "libs/tokenizer/reading.hpp"

namespace aprhost::app {
namespace {

sdk::Json manifest_json(const tokenizer::Reading& reading) {
  const core::ModelManifest& manifest = reading.manifest;
  const auto stated = [](const std::string& text) { return text.empty() ? sdk::Json() : sdk::Json(text); };
  sdk::Json json;
  json["model"]["architecture"] = stated(manifest.architecture);
  json["model"]["sizes"] = manifest.sizes;
  sdk::Json& part = json["tokenizer"];
  part["algorithm"] = manifest.algorithm;
  part["fingerprint"] = manifest.fingerprint;
  part["pre"] = stated(manifest.pre);
  part["pattern"] = stated(manifest.pattern);
  part["plugin"] = stated(manifest.plugin);
  part["steps"] = manifest.steps;
  part["special_tokens"] = manifest.special_tokens;
  part["added_tokens"] = manifest.added_tokens;
  part["stop_tokens"] = reading.definition.stop_tokens;
  part["chat_templates"] = reading.definition.chat_templates;
  return json;
}

sdk::Status show_manifest(const Invocation& invocation) {
  const core::ModelFile file = open_model(invocation, invocation.operands()[0], Need::kTokenizerOnly);
  const auto reading = tokenizer::Reading::of(file, model::network_facts(file), invocation.text("manifest"));
  invocation.has("json") ? print_json(manifest_json(reading)) : print(reading.manifest.to_toml());
  return sdk::Status::kOk;
}

const Registration kManifest([] {
  return Command{.name = "manifest",
                 .operands = {"MODEL"},
                 .summary = "Print the model manifest, which decides the tokenizer plugin",
                 .options = Options{{"json", "", "print JSON, with the stop tokens and chat templates"}} +
                            model_options(),
                 .examples = {"aprhost manifest model.gguf"},
                 .run = show_manifest};
});

}  // namespace
}  // namespace aprhost::app
