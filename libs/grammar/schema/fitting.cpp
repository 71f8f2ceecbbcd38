// Which values and members fit a shape.
#include <algorithm>
#include <cmath>

#include "aprhost/sdk/json.hpp"
#include "libs/grammar/schema/alternatives.hpp"

namespace aprhost::grammar {
namespace {

using OtherMembers = Alternatives::OtherMembers;
using sdk::Json;

// Divides each group of names by the patterns of one subschema.
std::vector<OtherMembers> divide(std::vector<OtherMembers> groups, const Schema::Subschema& rule,
                                 Patterns& patterns, Effort& effort) {
  std::vector<bool> matched(groups.size());
  for (const auto& [source, number] : rule.pattern_members) {
    const Automaton& texts = patterns[source].texts;
    for (size_t i = groups.size(); i-- > 0;) {
      OtherMembers inside{groups[i].names.both(texts, effort), groups[i].value};
      if (inside.names.states().empty()) continue;
      conjoin(inside.value, {number}, effort);
      groups[i].names = groups[i].names.minus(texts, effort);
      groups.push_back(std::move(inside));
      matched.push_back(true);
    }
  }
  for (size_t i = 0; i < groups.size(); ++i) {
    if (!matched[i] && rule.other_members) conjoin(groups[i].value, {*rule.other_members}, effort);
  }
  std::erase_if(groups, [](const OtherMembers& group) { return group.names.states().empty(); });
  return groups;
}

}  // namespace

Conjunction Alternatives::member(const Shape& shape, std::string_view name) {
  effort_.spend(8);
  const auto listed = shape.properties.find(name);
  Conjunction all = listed == shape.properties.end() ? Conjunction() : listed->second;
  for (const uint32_t number : shape.member_rules) {
    const Schema::Subschema& rule = schema_[number];
    effort_.spend(4 + rule.pattern_members.size() * name.size());
    bool is_covered = rule.shape.properties.contains(name);
    for (const auto& [source, subschema] : rule.pattern_members) {
      const Patterns::Compiled& pattern = patterns_[source];
      if (!pattern.texts.matches(name)) continue;
      is_covered = true;
      if (pattern.is_exact) conjoin(all, {subschema}, effort_);
    }
    if (!is_covered && rule.other_members) conjoin(all, {*rule.other_members}, effort_);
  }
  return all.empty() ? shape.unevaluated_members : all;
}

const std::vector<OtherMembers>& Alternatives::other_members(const Shape& shape) {
  const auto [known, is_new] = other_members_.try_emplace({shape.member_rules, shape.unevaluated_members});
  std::vector<OtherMembers>& groups = known->second;
  if (!is_new) return groups;
  groups = {{Automaton::any(), {}}};
  for (const uint32_t number : shape.member_rules) {
    for (const Schema::Keyed& member : schema_[number].pattern_members) patterns_[member.key];
    auto finer = effort_.attempt(
        4'000'000, [&](Effort& own) { return divide(groups, schema_[number], patterns_, own); });
    if (finer) groups = std::move(*finer);
  }
  for (OtherMembers& group : groups) {
    if (group.value.empty()) group.value = shape.unevaluated_members;
  }
  return groups;
}

// `a` is one that must match.
bool Alternatives::contradict(const Shape::Pattern& a, const Shape::Pattern& b) {
  effort_.spend(8);
  const auto [known, is_new] =
      contradictions_.try_emplace({a.source.data(), b.source.data(), b.matches}, false);
  if (!is_new) return known->second;
  const Automaton& ours = patterns_[a.source].texts;
  const Patterns::Compiled& theirs = patterns_[b.source];
  const auto is_empty = [&](Effort& own) {
    return (b.matches ? ours.both(theirs.texts, own) : ours.minus(theirs.texts, own)).states().empty();
  };
  return known->second = (b.matches || theirs.is_exact) && effort_.attempt(50'000, is_empty).value_or(false);
}

bool Alternatives::is_impossible(const Shape& shape, bool looks_inside) {
  effort_.spend(16);
  if (shape.values) {
    return std::ranges::none_of(*shape.values, [&](const Json* value) { return admits(shape, *value); });
  }
  Types left = shape.types;
  if (shape.range.least > shape.range.most) left &= ~kNumber;
  if (std::ceil(shape.range.least) > std::floor(shape.range.most)) left &= ~kInteger;
  if (shape.length.least > shape.length.most) left &= ~kString;
  for (size_t i = 1; i < shape.patterns.size() && (left & kString) != 0 && shape.patterns[0].matches; ++i) {
    if (contradict(shape.patterns[0], shape.patterns[i])) left &= ~kString;
  }
  if (shape.item_count.least > shape.item_count.most) left &= ~kArray;
  if (shape.member_count.least > shape.member_count.most) left &= ~kObject;
  if (!looks_inside || (left & ~(kArray | kObject)) != 0) return left == 0;
  for (size_t i = 0; (left & kArray) != 0 && i < shape.item_count.least && i <= shape.prefix.size(); ++i) {
    if (of(shape.item(i)).empty()) left &= ~kArray;
  }
  // What was required last is the likeliest to be impossible.
  for (const std::vector<std::string_view>* names : {&shape.discriminators, &shape.required}) {
    for (size_t i = names->size(); (left & kObject) != 0 && i-- > 0;) {
      if (of(member(shape, (*names)[i])).empty()) left &= ~kObject;
    }
  }
  return left == 0;
}

bool Alternatives::lists(const Shape::Values& values, const Json& value) {
  const auto [keys, is_new] = keys_.try_emplace(&values);
  for (size_t i = 0; is_new && i < values.size(); ++i) keys->second.insert(value_key(*values[i], effort_));
  return !values.empty() && keys->second.contains(value_key(value, effort_));
}

bool Alternatives::admits(const Conjunction& conjunction, const Json& value) {
  return std::ranges::any_of(of(conjunction), [&](const Shape& shape) {
    return (shape.values ? lists(*shape.values, value) : !lists(shape.excluded_values, value)) &&
           admits(shape, value);
  });
}

// Formats do not count against a value that the schema lists, as they are enforced more narrowly than they
// are defined.
bool Alternatives::admits(const Shape& shape, const Json& value) {
  effort_.spend(16 + shape.range.multiples.size());
  if ((shape.types & type_of(value)) == 0) return false;
  if (value.is_string()) return admits_string(shape, value.get_ref<const std::string&>());
  if (is_number(value)) return shape.range.holds(number_of(value));
  if (value.is_array()) return admits_array(shape, value);
  return !value.is_object() || admits_object(shape, value);
}

bool Alternatives::admits_string(const Shape& shape, std::string_view text) {
  effort_.spend(text.size() * (1 + shape.patterns.size()));
  return shape.length.holds(length_of(text)) &&
         std::ranges::all_of(shape.patterns, [&](const Shape::Pattern& pattern) {
           const Patterns::Compiled& compiled = patterns_[pattern.source];
           return compiled.texts.matches(text) ? pattern.matches || !compiled.is_exact : !pattern.matches;
         });
}

bool Alternatives::admits_array(const Shape& shape, const Json& value) {
  std::unordered_set<std::string> seen;
  for (size_t i = 0; i < value.size(); ++i) {
    if (!admits(shape.item(i), value[i])) return false;
    if (shape.unique_items && !seen.insert(value_key(value[i], effort_)).second) return false;
  }
  for (const Shape::Contained& contained : shape.contained) {
    const auto fits = [&](const Json& item) { return admits(Conjunction{contained.subschema}, item); };
    if (static_cast<uint64_t>(std::count_if(value.begin(), value.end(), fits)) < contained.least)
      return false;
  }
  return shape.item_count.holds(value.size());
}

bool Alternatives::admits_object(const Shape& shape, const Json& value) {
  effort_.spend((1 + shape.required.size() + shape.discriminators.size() + 2 * shape.needs.size()) *
                (1 + value.size()));
  const auto has = [&](std::string_view name) { return value.contains(name); };
  const auto is_met = [&](const Shape::Need& need) { return !has(need.name) || has(need.needed); };
  if (!std::ranges::all_of(shape.required, has) || !std::ranges::all_of(shape.discriminators, has) ||
      !std::ranges::all_of(shape.needs, is_met)) {
    return false;
  }
  for (const auto& [name, item] : value.get_ref<const Json::object_t&>()) {
    if (!admits(shape.names, name) || !admits(member(shape, name), item)) return false;
  }
  return shape.member_count.holds(value.size());
}

Types Alternatives::types(const Conjunction& conjunction) {
  Types types = 0;
  for (const Shape& shape : of(conjunction)) {
    effort_.spend(4 + (shape.values ? shape.values->size() : 0));
    Types listed = shape.values ? 0 : kAnyType;
    if (shape.values) {
      for (const Json* value : *shape.values) listed |= type_of(*value);
    }
    types |= (shape.types & listed) | (shape.is_nullable ? kNull : 0);
  }
  return types;
}

MemberTypes Alternatives::member_types() {
  MemberTypes result{.others = 0};
  const Shapes& shapes = of({0});
  std::vector<const Shape*> open;
  for (const Shape& shape : shapes) {
    for (const OtherMembers& group : other_members(shape)) result.others |= types(group.value);
    for (const std::string_view name : shape.named_members())
      result.listed[std::string(name)] |= types(member(shape, name));
    if (shape.is_open()) open.push_back(&shape);
  }
  for (const Shape* shape : open) {
    for (auto& [name, listed] : result.listed) listed |= types(member(*shape, name));
  }
  return result;
}

MemberTypes member_types(const Json& schema, Effort& effort) {
  try {
    Patterns patterns(effort);
    const Schema read(schema, patterns, effort);
    return Alternatives(read, patterns, effort).member_types();
  } catch (const sdk::Error&) {
    effort.spend(0);
    return {};
  }
}

}  // namespace aprhost::grammar
