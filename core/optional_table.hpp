// The tables that a plugin may serve beside its main one.
#pragma once

#include <string_view>

#include "core/plugin_manifest.hpp"

namespace aprhost::core {

// Like Registry::load, but null if the plugin lacks the table. The manifest need not list it.
const void* optional_table(const PluginManifest& plugin, std::string_view interface, size_t min_bytes);

}  // namespace aprhost::core
