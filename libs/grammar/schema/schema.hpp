// The keywords of a JSON schema, read and checked.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "libs/grammar/schema/shape.hpp"
#include "libs/grammar/text/pattern.hpp"

namespace aprhost::grammar {

constexpr size_t kMaxSubschemas = 50'000;

// Borrows the JSON. It holds the subschemas that can be reached from the root, which is number 0.
class Schema {
 public:
  // The schema `false`.
  static constexpr uint32_t kNothing = 1;

  struct Condition {
    uint32_t test;
    Conjunction then;
    Conjunction otherwise;
  };
  // A subschema that a name calls for, or that the names which match a pattern do.
  struct Keyed {
    std::string_view key;
    uint32_t subschema;
  };
  struct Subschema {
    Shape shape;
    std::vector<uint32_t> all_of;  // And what `$ref` names, and what `not` does with kNegated.
    std::vector<uint32_t> any_of;
    std::vector<uint32_t> one_of;
    std::optional<Condition> condition;
    std::vector<Keyed> dependent_schemas;
    std::vector<Keyed> pattern_members;
    std::optional<uint32_t> other_members;
    Types unread = 0;  // The types of which it says more than the above.
    std::optional<uint32_t> parent;
    std::string step;  // From the parent, as in "/properties/name". Without one, the whole place.
  };

  // A keyword that is wrong is left out, and the first such is kept as `fault`. Unknown ones are annotations.
  // Throws kBadArgument past a limit, and kMalformed if references run in a circle that reads nothing.
  Schema(const nlohmann::ordered_json& json, Patterns& patterns, Effort& effort);

  const std::optional<sdk::Error>& fault() const { return fault_; }
  size_t size() const { return subschemas_.size(); }
  const Subschema& operator[](uint32_t number) const { return subschemas_[number]; }
  // "#/properties/name"
  std::string place(uint32_t number) const;
  // "'pattern' at #/properties/name"
  std::string place(std::string_view keyword, uint32_t number) const;

 private:
  class Reader;

  uint32_t measure_nesting(uint32_t number, uint32_t depth, std::vector<uint32_t>& heights) const;

  std::deque<Subschema> subschemas_;
  std::optional<sdk::Error> fault_;
};

}  // namespace aprhost::grammar
