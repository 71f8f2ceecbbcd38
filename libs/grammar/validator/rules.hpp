// A schema in the form in which values are checked against it.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "libs/grammar/json_types.hpp"
#include "libs/grammar/schema/decimal.hpp"
#include "libs/grammar/schema/formats.hpp"
#include "libs/grammar/validator/regex.hpp"

namespace aprhost::grammar::validation {

// One subschema. A null pointer is a keyword that it does not have.
struct Rule {
  struct Bound {
    std::string_view keyword;
    Decimal value;
    std::string text;
    bool is_upper = false;
    bool is_exclusive = false;
  };
  struct Count {
    uint64_t least = 0;
    uint64_t most = UINT64_MAX;
  };
  // What an object must satisfy if it has the member `name`.
  struct Dependency {
    std::string keyword;
    std::string name;
    std::vector<std::string> required;
    const Rule* rule = nullptr;
  };

  // "#/properties/name"
  std::string place() const { return parent != nullptr ? parent->place() + step : step; }

  const Rule* parent = nullptr;
  std::string step;        // From the parent. Without one, the whole place.
  bool is_shared = false;  // There are several ways to it.

  bool is_false = false;
  Types types = kAnyType;
  std::optional<std::set<std::string>> allowed;  // Of `enum`, in their canonical form.
  std::optional<std::string> constant;
  const Format* format = nullptr;

  std::vector<const Rule*> all_of;  // And what references name.
  std::vector<const Rule*> any_of;
  std::vector<const Rule*> one_of;
  const Rule* negated = nullptr;
  const Rule* condition = nullptr;
  const Rule* then = nullptr;
  const Rule* otherwise = nullptr;

  std::vector<Bound> bounds;
  std::optional<Bound> divisor;

  Count length;
  const Regex* pattern = nullptr;
  std::string pattern_source;
  const Regex* format_pattern = nullptr;
  const Regex* widest_format_pattern = nullptr;
  bool is_regex = false;  // The format "regex".

  Count item_count;
  std::vector<const Rule*> first_items;
  const Rule* other_items = nullptr;
  const Rule* contains = nullptr;
  Count contained{.least = 1};
  bool has_unique_items = false;
  const Rule* unevaluated_items = nullptr;

  Count member_count;
  std::map<std::string, const Rule*> properties;
  std::vector<std::pair<const Regex*, const Rule*>> pattern_properties;
  const Rule* other_members = nullptr;
  const Rule* names = nullptr;
  std::vector<std::string> required;
  std::vector<Dependency> dependencies;
  const Rule* unevaluated_members = nullptr;
};

struct Rules {
  // Reads the subschemas that can be reached from the root. Throws as Validator's constructor says.
  explicit Rules(const nlohmann::ordered_json& schema);
  Rules(const Rules&) = delete;
  Rules& operator=(const Rules&) = delete;

  std::deque<Rule> rules;  // The root is the first.
  std::map<std::string, Regex, std::less<>> regexes;
  bool has_unevaluated = false;
  bool integers_have_only_digits = false;  // In draft 4, 1.0 is not an integer.
};

}  // namespace aprhost::grammar::validation
