// An object of a Hugging Face config.json, with typed access. Private to this library.
#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "aprhost/sdk/container.hpp"

namespace aprhost::model {

constexpr const char* kConfigName = "config.json";

// Copies refer to the same object. It and its children note together which keys were asked for.
class Config {
 public:
  Config();
  // Throws kMalformed unless the text is an object.
  static Config parse(std::string_view text);
  // Empty if the container has none.
  static Config of(const sdk::Container& container);

  // Each is empty if the key is absent or null, and throws kMalformed if its value is of another kind.
  std::optional<uint32_t> size(std::string_view key, uint32_t least = 1) const;
  std::optional<double> number(std::string_view key) const;
  std::optional<bool> flag(std::string_view key) const;
  std::optional<std::string> text(std::string_view key) const;
  std::optional<Config> child(std::string_view key) const;
  std::vector<double> numbers(std::string_view key) const;
  std::vector<uint32_t> sizes(std::string_view key) const;
  std::vector<std::string> texts(std::string_view key) const;

  // Also if its value is null.
  bool has(std::string_view key) const;
  void require(std::string_view key) const;
  std::vector<std::string> keys() const;
  bool was_read(std::string_view key) const { return read_->contains(key); }
  // Whether both, which must have the key, give it the same value.
  bool agrees(std::string_view key, const Config& other) const;
  // The value as compact JSON; "null" if it is absent.
  std::string json(std::string_view key) const;
  // Throws kCannotLoad, with the key and its value.
  [[noreturn]] void refuse(std::string_view key) const;

  void set(std::string_view key, uint32_t value);
  void set(std::string_view key, double value);
  void set(std::string_view key, float value);
  void set(std::string_view key, bool value);
  void set(std::string_view key, const std::vector<float>& values);
  void set(std::string_view key, const std::vector<std::string>& values);
  void set(std::string_view key, const Config& child);
  void copy(std::string_view key, const Config& source);
  void set_text(std::string_view key, std::string_view value);
  void set_null(std::string_view key);
  void set_class(std::string_view model_type, std::string_view class_name);

  sdk::Asset to_asset() const;
  // In place of the one that the container has.
  void store(sdk::Container& container) const;

 private:
  // The object, in which `key` is about to be looked up.
  nlohmann::ordered_json& reading(std::string_view key) const;

  std::shared_ptr<nlohmann::ordered_json> object_;
  std::shared_ptr<std::set<std::string, std::less<>>> read_;
};

}  // namespace aprhost::model
