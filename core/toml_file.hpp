// Reading manifests: a TOML table with typed look-ups. Errors do not name the file; callers do.
#pragma once

#include <toml++/toml.h>

#include <optional>
#include <string>
#include <vector>

#include "aprhost/sdk/error.hpp"

namespace aprhost::core {

constexpr size_t kMaxManifestBytes = size_t{1} << 20;

toml::table parse_toml(std::string_view text);

// Empty if the key is absent. Throws kMalformed if its value is not a string, int64_t or bool as asked.
template <class Type>
std::optional<Type> toml_value(const toml::table& table, std::string_view key) {
  if (!table.contains(key)) return std::nullopt;
  if (auto value = table[key].value_exact<Type>()) return value;
  sdk::fail(
      sdk::Status::kMalformed, "'", key, "' must be ",
      std::is_same_v<Type, bool> ? "true or false" : (std::is_integral_v<Type> ? "an integer" : "a string"));
}

// Empty if the key is absent.
std::vector<std::string> toml_strings(const toml::table& table, std::string_view key);

}  // namespace aprhost::core
