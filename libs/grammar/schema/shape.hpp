// What a schema says of a value, without alternatives.
#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "libs/grammar/json_types.hpp"
#include "libs/grammar/schema/formats.hpp"
#include "libs/grammar/schema/keywords.hpp"

namespace aprhost::grammar {

// Subschemas that all hold, by their ascending numbers in a Schema. With none, any value will do. One whose
// number has kNegated set must not hold.
using Conjunction = std::vector<uint32_t>;
constexpr uint32_t kNegated = 1U << 31;

void conjoin(Conjunction& all, const Conjunction& more, Effort& effort);

struct Count {
  void narrow(const Count& other);
  bool holds(uint64_t count) const { return count >= least && count <= most; }

  uint64_t least = 0;
  uint64_t most = UINT64_MAX;
};

// Borrows from the schema's JSON. As in JSON Schema, what it says of one type does not bind the others.
struct Shape {
  using Values = std::vector<const nlohmann::ordered_json*>;
  struct Pattern {
    std::string_view source;
    bool matches = true;
  };
  struct Contained {
    uint32_t subschema;
    uint64_t least;
  };
  // If an object has `name`, it has `needed`.
  struct Need {
    std::string_view name;
    std::string_view needed;
  };

  // Leaves what satisfies both.
  void narrow(const Shape& other, Effort& effort);
  // The steps that a copy takes.
  uint64_t weight() const;
  const Conjunction& item(size_t index) const { return index < prefix.size() ? prefix[index] : items; }
  void add_property(std::string_view name, const Conjunction& conjunction, Effort& effort);
  // A schema that lists members or items and forgets its `type` means an object or an array.
  Types written_types() const {
    return is_typed || values || (types & implied) == 0 ? types : types & implied;
  }
  // Whether an object is written with members that it does not name.
  bool is_open() const;
  // The members that it names, with those of `properties` first.
  std::vector<std::string_view> named_members() const;

  Types types = kAnyType;
  Types implied = 0;  // Of which it lists the members or items.
  bool is_typed = false;
  bool is_nullable = false;  // OpenAPI's keyword, which allows nothing more here.
  std::optional<Values> values;
  Values excluded_values;
  std::vector<const Format*> formats;
  NumberRange range;

  Count length;
  std::vector<Pattern> patterns;

  std::vector<Conjunction> prefix;
  Conjunction items;
  Conjunction unevaluated_items;
  std::vector<Contained> contained;
  Count item_count;
  bool unique_items = false;

  std::map<std::string_view, Conjunction> properties;
  std::vector<std::string_view> order;  // Of `properties`, as they were written.
  std::vector<std::string_view> required;
  std::vector<std::string_view> discriminators;  // Not required, but always written.
  std::vector<Need> needs;
  Conjunction member_rules;  // The subschemas whose `patternProperties` and `additionalProperties` apply.
  Conjunction unevaluated_members;
  bool invites_others = false;  // It has a keyword that describes members which it does not name.
  Conjunction names;
  Count member_count;
};

// The same for values that JSON Schema calls equal: 1 equals 1.0, and the order of members does not matter.
std::string value_key(const nlohmann::ordered_json& value, Effort& effort);

}  // namespace aprhost::grammar
