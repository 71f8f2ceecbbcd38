// The entry point of a plugin.
#pragma once

#include "aprhost/sdk/boundary.hpp"
#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/team.hpp"

namespace aprhost::sdk {

// `rest` is more ids, each followed by its table.
template <class... Rest>
const void* find_table(std::string_view wanted, std::string_view id, const void* table, const Rest&... rest) {
  if (wanted == id) return table;
  if constexpr (sizeof...(rest) != 0) return find_table(wanted, rest...);
  return nullptr;
}

// Lets the SDK's helpers use the host's log and threads.
inline void connect(const aprh_host& host) {
  set_log(static_cast<const aprh_log_api*>(host.query(to_abi(APRH_LOG_ID))));
  set_thread_pool(static_cast<const aprh_threads_api*>(host.query(to_abi(APRH_THREADS_ID))));
}

}  // namespace aprhost::sdk

// Write once, at global scope, with the id and the table of each interface that the plugin serves:
//
//   APRH_PLUGIN(APRH_BACKEND_ID, sdk::backend_api<MyBackend>(), APRH_COST_ID, sdk::cost_api<MyBackend>())
//
// aprhost_add_plugin defines the id, version and kind, and writes the same ones to the manifest.
#define APRH_PLUGIN(...)                                                                            \
  extern "C" const aprh_plugin* aprh_plugin_entry(const aprh_host* host) {                          \
    using aprhost::sdk::to_abi;                                                                     \
    aprhost::sdk::connect(*host);                                                                   \
    static constexpr aprh_plugin kPlugin = {                                                        \
        sizeof(aprh_plugin),                                                                        \
        APRH_ABI_VERSION,                                                                           \
        to_abi(APRH_PLUGIN_ID),                                                                     \
        to_abi(APRH_PLUGIN_VERSION),                                                                \
        to_abi(APRH_PLUGIN_KIND),                                                                   \
        [](aprh_str id) { return aprhost::sdk::find_table(aprhost::sdk::view(id), __VA_ARGS__); }}; \
    return &kPlugin;                                                                                \
  }
