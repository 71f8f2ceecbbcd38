// As much of the registry as the backend suite uses. The real one needs Boost, spdlog and toml++.
#include "core/registry.hpp"

#include <dlfcn.h>

#include "aprhost/sdk/plugin.hpp"
#include "core/optional_table.hpp"
#include "core/thread_pool.hpp"

namespace aprhost::core {

Registry::Registry(SearchPath search_path) : search_path_(std::move(search_path)) {
  for (const std::string id : {"cpu", "reference"})
    plugins_.push_back({.library_path = search_path_.usual[0] + "/backends/aprhost-" + id + ".so", .id = id});
}

std::vector<const PluginManifest*> Registry::of_kind(std::string_view) const {
  return {&plugins_[0], &plugins_[1]};
}

std::string Registry::describe_installed(std::string_view) const { return "cpu, reference"; }

const void* Registry::load(const PluginManifest& plugin, std::string_view interface, size_t min_bytes) {
  return optional_table(plugin, interface, min_bytes);
}

const void* optional_table(const PluginManifest& plugin, std::string_view interface, size_t) {
  static constexpr aprh_host kHost = {
      sizeof(aprh_host), APRH_ABI_VERSION,
      [](aprh_str id) { return sdk::find_table(sdk::view(id), APRH_THREADS_ID, &thread_pool()); }};
  void* library = ::dlopen(plugin.library_path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) sdk::fail(sdk::Status::kCannotLoad, ::dlerror());
  const auto entry = reinterpret_cast<decltype(&aprh_plugin_entry)>(::dlsym(library, "aprh_plugin_entry"));
  return entry(&kHost)->query(sdk::to_abi(interface));
}

}  // namespace aprhost::core
