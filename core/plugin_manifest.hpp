// What a plugin says of itself in the TOML file beside its library. Reading it runs none of its code.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace aprhost::core {

constexpr std::string_view kPluginManifestSuffix = ".plugin.toml";

struct PluginManifest {
  // Throws if the file is malformed or made for another ABI version.
  static PluginManifest read(const std::string& path);

  std::string path;
  std::string library_path;
  std::string id;
  std::string version;
  std::string kind;
  std::string description;
  std::vector<std::string> interfaces;
  std::vector<std::string> algorithms;  // Of a tokenizer.
  std::vector<std::string> steps;       // Of a tokenizer.
  std::optional<int64_t> priority;      // Of a backend that may be chosen by default.
  bool added = false;                   // Found in a folder that outranks the usual ones.
};

}  // namespace aprhost::core
