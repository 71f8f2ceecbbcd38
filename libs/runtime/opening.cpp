#include "libs/runtime/opening.hpp"

#include "aprhost/sdk/threads.hpp"
#include "core/topology/machine.hpp"
#include "libs/chat/template_check.hpp"

namespace aprhost::runtime {

core::ModelFile open_file(const core::Registry& registry, const std::string& name, hub::OpenOptions options,
                          const std::optional<std::string>& template_path) {
  // With fewer processors it takes a few milliseconds at most.
  if (sdk::available_processors() > 16) core::Machine::read_ahead();
  options.needs_template &= !template_path;
  core::ModelFile file = hub::open_model(registry, name, options);
  if (template_path) chat::use_template_file(*template_path, file.container);
  return file;
}

}  // namespace aprhost::runtime
