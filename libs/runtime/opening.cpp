#include "libs/runtime/opening.hpp"

#include "libs/chat/template_check.hpp"

namespace aprhost::runtime {

core::ModelFile open_file(const core::Registry& registry, const std::string& name, hub::OpenOptions options,
                          const std::string& template_path) {
  options.needs_template &= template_path.empty();
  core::ModelFile file = hub::open_model(registry, name, options);
  if (!template_path.empty()) chat::use_template_file(template_path, file.container);
  return file;
}

}  // namespace aprhost::runtime
