#include "libs/runtime/opening.hpp"

#include "libs/chat/template_check.hpp"

namespace aprhost::runtime {

core::ModelFile open_file(const core::Registry& registry, const std::string& name, hub::OpenOptions options,
                          const std::optional<std::string>& template_path) {
  options.needs_template &= !template_path;
  core::ModelFile file = hub::open_model(registry, name, options);
  if (template_path) chat::use_template_file(*template_path, file.container);
  return file;
}

}  // namespace aprhost::runtime
