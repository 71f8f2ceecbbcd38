// The entry point of a plugin that serves one interface.
#pragma once

#include "aprhost/sdk/boundary.hpp"
#include "aprhost/sdk/log.hpp"

// Write once, at global scope:
//
//   APRH_PLUGIN(APRH_BACKEND_ID, aprhost::sdk::backend_api<MyBackend>())
//
// aprhost_add_plugin defines the id, version and kind, and writes the same ones to the manifest.
#define APRH_PLUGIN(interface_id, table)                                                                 \
  extern "C" const aprh_plugin* aprh_plugin_entry(const aprh_host* host) {                               \
    using aprhost::sdk::to_abi;                                                                          \
    aprhost::sdk::set_log(static_cast<const aprh_log_api*>(host->query(to_abi(APRH_LOG_ID))));           \
    static constexpr aprh_plugin kPlugin = {sizeof(aprh_plugin),                                         \
                                            APRH_ABI_VERSION,                                            \
                                            to_abi(APRH_PLUGIN_ID),                                      \
                                            to_abi(APRH_PLUGIN_VERSION),                                 \
                                            to_abi(APRH_PLUGIN_KIND),                                    \
                                            [](aprh_str id) -> const void* {                             \
                                              return aprhost::sdk::view(id) == (interface_id) ? (table)  \
                                                                                              : nullptr; \
                                            }};                                                          \
    return &kPlugin;                                                                                     \
  }
