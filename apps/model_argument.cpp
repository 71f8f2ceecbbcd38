#include "apps/model_argument.hpp"

#include "apps/progress.hpp"
#include "libs/hub/fetch.hpp"

namespace aprhost::app {
namespace {

std::string local_path(const std::string& operand, Need need) {
  if (!hub::Reference::is_one(operand)) return operand;
  const hub::Settings settings = hub::Settings::from_environment();
  ProgressBar bar(settings.progress_bars);
  return hub::fetch(
             settings, hub::Reference::parse(operand),
             {.weights = need == Need::kWeights, .progress = std::bind_front(&ProgressBar::update, &bar)})
      .path;
}

}  // namespace

Options model_options() {
  return {{"manifest", "FILE", "a model manifest that supplies what the file leaves out"}};
}

core::ModelFile open_model(const Invocation& invocation, const std::string& operand, Need need) {
  return core::ModelFile::open(invocation.registry(), local_path(operand, need));
}

}  // namespace aprhost::app
