#include "core/open_backend.hpp"

#include <algorithm>

#include "core/topology/machine.hpp"

namespace aprhost::core {

OpenBackend::OpenBackend(const Registry& registry, std::string_view name)
    : plugin(find_backend(registry, name)), device(name.substr(std::min(plugin.id.size() + 1, name.size()))) {
  // Backends and their drivers call setenv, which must not overlap hwloc's getenv in Machine::read_ahead.
  Machine::get();
  try {
    api = &Registry::load<aprh_backend_api>(plugin, APRH_BACKEND_ID);
    aprh_text_sink sink = sdk::sink_into(description);
    aprh_backend* backend = nullptr;
    sdk::call(api->open, sdk::to_abi(device), &backend, &sink);
    handle = {backend, api->close};
  } catch (const sdk::Error& error) {
    sdk::fail(sdk::Status::kBackendUnavailable, "backend '", name, "' is unavailable: ", error.what());
  }
}

}  // namespace aprhost::core
