// Reads the members of a request's JSON object, and knows which were never read.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "libs/runtime/errors.hpp"

namespace aprhost::openai {

using Json = nlohmann::ordered_json;

// Throws a BadField: "'`field`' " and the joined parts.
template <class... Parts>
[[noreturn]] void refuse_field(std::string_view field, const Parts&... parts) {
  throw runtime::BadField(std::string(field), sdk::concat(parts...));
}

// Null counts as absent. A bad value throws a BadField.
class Fields {
 public:
  // Borrows `object`. `name` is that of a nested object, and empty for the request itself.
  explicit Fields(const Json& object, std::string_view name = {});

  const Json& object() const { return object_; }
  // With the names of the objects around it, as in "stream_options.include_usage".
  std::string full_name(std::string_view name) const { return prefix_ + std::string(name); }

  const Json* find(std::string_view name);
  const Json& require(std::string_view name);
  std::optional<bool> flag(std::string_view name);
  std::optional<std::string> text(std::string_view name);
  std::optional<double> number(std::string_view name, double least, double most);
  std::optional<int64_t> integer(std::string_view name, int64_t least, int64_t most);

  // These are read elsewhere, or cannot change the answer.
  void allow(std::initializer_list<std::string_view> names);
  // A field of which only one value, given as JSON text, can be obeyed.
  void allow_only(std::string_view name, std::string_view value);
  bool was_read(std::string_view name) const { return read_.contains(name); }
  void refuse_the_rest() const;

 private:
  const Json& object_;
  std::string prefix_;
  std::set<std::string, std::less<>> read_;
};

// An array of token ids below `id_count`.
std::vector<int32_t> read_tokens(const Json& ids, std::string_view name, uint32_t id_count = INT32_MAX);

}  // namespace aprhost::openai
