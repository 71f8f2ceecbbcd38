// What a verdict depends on, besides its task. When any of it changes, the probe runs again.
#pragma once

#include <string>

#include "core/plugin_manifest.hpp"

namespace aprhost::probe {

// This program, the processor, the kernel, the installed libraries, and the variables that steer backends and
// their drivers.
std::string circumstances();

// Its file and its version.
std::string identity_of(const core::PluginManifest& plugin);

}  // namespace aprhost::probe
