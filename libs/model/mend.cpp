#include "libs/model/mend.hpp"

#include "libs/model/architecture.hpp"
#include "libs/model/origins/origins.hpp"

namespace aprhost::model {

std::vector<std::string> mend(sdk::Container& container) {
  Mending mending{container, StatedSettings(container)};
  if (find_architecture(mending.settings.architecture(), container.dialect) == nullptr) return {};
  if (mending.settings.is_gguf()) {
    mend_ollama(mending);
  } else {
    mend_mlx(mending);
  }
  restore_dropped_settings(mending);
  return std::move(mending.notes);
}

}  // namespace aprhost::model
