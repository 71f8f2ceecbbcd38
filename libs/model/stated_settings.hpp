// The settings of a container as its dialect states them, before they are interpreted: the keys of
// config.json, or what follows "ARCHITECTURE." in GGUF. Private to this library.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "aprhost/sdk/container.hpp"
#include "libs/model/config.hpp"

namespace aprhost::model {

// Borrows the container, and changes it.
class StatedSettings {
 public:
  explicit StatedSettings(sdk::Container& container);

  bool is_gguf() const { return container_.dialect == sdk::kGgufDialect; }
  // general.architecture or model_type.
  const std::string& architecture() const { return architecture_; }

  bool has(std::string_view key) const;
  // Empty unless the key holds a single number.
  std::optional<double> number(std::string_view key) const;
  // Gives the key the value that it has in `values`, where "none" stands for a config's null. Throws
  // kCheckFailed if it has another already.
  void supply(std::string_view key, const Config& values);

  // These are for GGUF.
  std::string full_name(std::string_view key) const { return architecture_ + '.' + std::string(key); }
  const sdk::Value* find(std::string_view key) const { return container_.metadata.find(full_name(key)); }
  void set(std::string_view key, sdk::Value value) {
    container_.metadata.set(full_name(key), std::move(value));
  }
  void erase(std::string_view key) { container_.metadata.erase(full_name(key)); }

 private:
  void supply_gguf(std::string_view key, const Config& values);
  void supply_config(std::string_view key, const Config& values);

  sdk::Container& container_;
  Config whole_;
  Config text_;  // The text model's part of `whole_`.
  std::string architecture_;
};

}  // namespace aprhost::model
