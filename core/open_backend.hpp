// One device of a backend plugin, opened.
#pragma once

#include "core/backend.hpp"

namespace aprhost::core {

struct OpenBackend {
  // `name` is a backend's id, or "id:device". Throws kBackendUnavailable if it cannot be opened.
  OpenBackend(const Registry& registry, std::string_view name);

  const PluginManifest& plugin;
  std::string device;  // Empty for the default one.
  std::string description;
  const aprh_backend_api* api = nullptr;
  std::unique_ptr<aprh_backend, void (*)(aprh_backend*)> handle{nullptr, nullptr};
};

}  // namespace aprhost::core
