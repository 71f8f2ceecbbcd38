#include "apps/model_argument.hpp"

namespace aprhost::app {

Options model_options() {
  return {{"manifest", "FILE", "a model manifest that supplies what the file leaves out"}};
}

core::ModelFile open_model(const Invocation& invocation, const std::string& operand, Need) {
  return core::ModelFile::open(invocation.registry(), operand);
}

}  // namespace aprhost::app
