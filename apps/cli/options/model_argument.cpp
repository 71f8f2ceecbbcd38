#include "apps/cli/options/model_argument.hpp"

#include "apps/cli/options/open_options.hpp"
#include "apps/cli/terminal/progress.hpp"
#include "libs/model/facts.hpp"
#include "libs/runtime/opening.hpp"
#include "libs/tokenizer/reading.hpp"

namespace aprhost::app {
namespace {

model::Use use_of(Need need) {
  if (need == Need::kRunnable) return model::Use::kRun;
  return need == Need::kTensors ? model::Use::kTensors : model::Use::kLook;
}

core::ModelFile open_with(const Invocation& invocation, const std::string& operand, Need need,
                          hub::OpenOptions options) {
  ProgressBar bar(hub::Reference::is_one(operand) && hub::Settings::from_environment().progress_bars);
  options.local = open_options(invocation, operand);
  options.local.use = use_of(need);
  options.weights = need != Need::kTokenizerOnly;
  options.local.no_lora |= !options.weights;
  options.needs_template &= !invocation.has("raw");
  options.offline = invocation.has("offline");
  options.progress = std::bind_front(&ProgressBar::update, &bar);
  return runtime::open_file(invocation.registry(), operand, options, invocation.text("chat-template"));
}

}  // namespace

Options model_options() {
  return {{"manifest", "FILE", "a model manifest that supplies what the file leaves out"},
          {"chat-template", "FILE", "use this Jinja chat template in place of the model's"},
          {"no-lora", "", "use the weights without the adapter that lies in their folder"},
          {"offline", "", "open a model on the hub only from the cache"}};
}

core::ModelFile open_model(const Invocation& invocation, const std::string& operand, Need need) {
  return open_with(invocation, operand, need, {.must_run = need == Need::kRunnable});
}

core::ModelFile open_weights(const Invocation& invocation, Need need) {
  core::ModelFile file = open_with(invocation, invocation.operands()[0], need,
                                   {.must_run = need == Need::kRunnable, .needs_template = false});
  if (const auto path = invocation.text("manifest"))
    tokenizer::Reading::of(file, model::network_facts(file), path);
  return file;
}

core::ModelFile open_source(const Invocation& invocation, const std::string& operand,
                            std::vector<std::string> target_dialects) {
  return open_with(invocation, operand, Need::kTensors,
                   {.card = true, .copied_dialects = std::move(target_dialects)});
}

}  // namespace aprhost::app
