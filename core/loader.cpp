// Registry::load: the only place where a library is opened.
#include <algorithm>
#include <boost/dll/shared_library.hpp>
#include <map>
#include <mutex>

#include "aprhost/sdk/boundary.hpp"
#include "aprhost/sdk/log.hpp"
#include "core/host.hpp"
#include "core/registry.hpp"

namespace aprhost::core {
namespace {

using sdk::fail;
using sdk::Status;

const aprh_plugin& enter(const std::string& path) {
  // Never unloaded: a driver's threads and thread-local destructors outlive any moment that we could pick.
  static auto* const libraries = new std::map<std::string, boost::dll::shared_library>;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);

  boost::dll::shared_library& library = (*libraries)[path];
  if (!library) {
    sdk::debug("loading ", path);
    try {
      library.load(path, boost::dll::load_mode::rtld_now | boost::dll::load_mode::rtld_local);
    } catch (const boost::dll::fs::system_error& error) {
      fail(Status::kCannotLoad, error.what());
    }
  }
  if (!library.has("aprh_plugin_entry"))
    fail(Status::kCannotLoad, "not a plugin: it has no aprh_plugin_entry");
  const aprh_plugin* plugin = library.get<decltype(aprh_plugin_entry)>("aprh_plugin_entry")(&host());
  if (plugin == nullptr) fail(Status::kCannotLoad, "the plugin declined this host");
  if (plugin->abi_version != APRH_ABI_VERSION || plugin->struct_size < sizeof(aprh_plugin)) {
    fail(Status::kCannotLoad, "built for ABI version ", plugin->abi_version, "; this host has version ",
         APRH_ABI_VERSION);
  }
  return *plugin;
}

void compare(std::string_view field, std::string_view declared, aprh_str actual) {
  if (declared != sdk::view(actual)) {
    fail(Status::kCannotLoad, "its manifest gives the ", field, " '", declared, "', but the library says '",
         sdk::view(actual), "'");
  }
}

const void* load_table(const PluginManifest& manifest, std::string_view interface, size_t min_bytes) {
  return sdk::with_subject(manifest.library_path, [&] {
    if (std::ranges::count(manifest.interfaces, interface) == 0) {
      fail(Status::kCannotLoad, "its manifest does not list ", interface);
    }
    const aprh_plugin& plugin = enter(manifest.library_path);
    compare("id", manifest.id, plugin.id);
    compare("version", manifest.version, plugin.version);
    compare("kind", manifest.kind, plugin.kind);
    const void* table = plugin.query(sdk::to_abi(interface));
    if (table == nullptr)
      fail(Status::kCannotLoad, "its manifest lists ", interface, ", but the library lacks it");
    if (const uint32_t bytes = *static_cast<const uint32_t*>(table); bytes < min_bytes) {
      fail(Status::kCannotLoad, "its table for ", interface, " has ", bytes, " bytes; ", min_bytes,
           " are needed");
    }
    return table;
  });
}

}  // namespace

const void* Registry::load(const PluginManifest& plugin, std::string_view interface, size_t min_bytes) {
  if (plugin.kind == "tokenizer") {
    fail(Status::kCheckFailed, "the tokenizer plugin '", plugin.id,
         "' is opened only for a model that matches it");
  }
  return load_table(plugin, interface, min_bytes);
}

const void* Registry::load(const Permit& permit, std::string_view interface, size_t min_bytes) {
  return load_table(permit.plugin(), interface, min_bytes);
}

}  // namespace aprhost::core
