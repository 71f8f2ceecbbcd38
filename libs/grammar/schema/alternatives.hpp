// What a schema means: each conjunction of its subschemas as a list of shapes, one of which a value must
// have. Where that would take too much work, the shapes allow more than the schema does.
#pragma once

#include <map>
#include <set>
#include <tuple>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "libs/grammar/schema/schema.hpp"

namespace aprhost::grammar {

// Borrows all that it is made with. References that it gives last as long as it does.
class Alternatives {
 public:
  using Shapes = std::vector<Shape>;
  // Members that a shape does not name.
  struct OtherMembers {
    Automaton names;
    Conjunction value;
  };

  Alternatives(const Schema& schema, Patterns& patterns, Effort& effort)
      : schema_(schema), patterns_(patterns), effort_(effort) {}

  const Shapes& of(const Conjunction& conjunction);

  // The rest is in fitting.cpp.

  // Whether the value may be written.
  bool admits(const Conjunction& conjunction, const nlohmann::ordered_json& value);
  // Whether it is among the shape's values, or among its excluded ones, is left to the caller.
  bool admits(const Shape& shape, const nlohmann::ordered_json& value);
  Conjunction member(const Shape& shape, std::string_view name);
  // Their names are disjoint, and still include those that the shape names.
  const std::vector<OtherMembers>& other_members(const Shape& shape);
  // At least those of the valid values.
  Types types(const Conjunction& conjunction);
  MemberTypes member_types();

 private:
  // A keyword that leaves a choice. They are decided in this order.
  struct Clause {
    enum Kind : uint8_t { kAnyOf, kOneOf, kCondition, kDependency, kRivals, kNot };
    auto operator<=>(const Clause&) const = default;  // NOLINT(modernize-use-nullptr): it compares with 0.

    Kind kind;
    uint32_t subschema;
    uint32_t index = 0;  // Of the dependency, or of the branch of `oneOf` whose rivals must not hold.
  };
  struct Case {
    Shape shape;
    std::set<Clause> clauses;
  };
  // One way to satisfy a clause.
  struct Option {
    Shape shape;
    Conjunction parts;
    std::optional<Clause> clause;
    // It asks for what the schema does not suggest, such as a member of another branch with a wrong type.
    bool is_last_resort = false;
  };
  // The branches of a `oneOf` by their values, or by those of one member.
  struct BranchIndex {
    std::unordered_map<std::string, std::vector<uint32_t>> by_value;
    std::vector<uint32_t> without_values;
  };
  struct Rivals {
    BranchIndex whole;
    std::optional<std::string_view> tag;
    BranchIndex tagged;
  };
  class Splitter;

  // Adds the subschemas with their `allOf`s.
  void merge(Case& target, const Conjunction& conjunction);

  // In exclusion.cpp.
  // The other branches that a value of the shape may fit.
  std::set<uint32_t> rivals(const Shape& shape, const Clause& clause);
  const Rivals& index_rivals(uint32_t number);
  // Whether no value that is written for the shape fits the subschema. False if in doubt.
  bool avoids(const Shape& shape, uint32_t number);
  // The ways in which a value of the shape can fail the subschema.
  std::vector<Option> violations(const Shape& shape, uint32_t number);
  void add_member_violations(const Shape& shape, const Shape& rival, std::vector<Option>& options);

  // In fitting.cpp.
  bool lists(const Shape::Values& values, const nlohmann::ordered_json& value);
  bool admits_string(const Shape& shape, std::string_view text);
  bool admits_array(const Shape& shape, const nlohmann::ordered_json& value);
  bool admits_object(const Shape& shape, const nlohmann::ordered_json& value);
  // False if in doubt.
  bool is_impossible(const Shape& shape, bool looks_inside);
  bool contradict(const Shape::Pattern& a, const Shape::Pattern& b);

  const Schema& schema_;
  Patterns& patterns_;
  Effort& effort_;
  std::map<Conjunction, Shapes> known_;
  std::set<Conjunction> begun_;
  uint64_t finished_steps_ = 0;  // Spent on all that is known.
  const Shapes anything_ = {Shape()};
  std::map<std::tuple<const char*, const char*, bool>, bool> contradictions_;
  std::map<uint32_t, Rivals> rivals_;
  std::map<std::pair<Conjunction, Conjunction>, std::vector<OtherMembers>> other_members_;
  std::unordered_map<const Shape::Values*, std::unordered_set<std::string>> keys_;  // Of known shapes.
};

}  // namespace aprhost::grammar
