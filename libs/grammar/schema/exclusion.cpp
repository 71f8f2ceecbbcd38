// What it takes for a value not to fit a subschema, as `not`, `else` and the other branches of `oneOf` ask.
#include <algorithm>
#include <cmath>

#include "aprhost/sdk/json.hpp"
#include "libs/grammar/schema/alternatives.hpp"

namespace aprhost::grammar {
namespace {

// With more branches, fitting two of them is not spelled out as a way to fail a `oneOf`.
constexpr size_t kMaxPairedBranches = 4;
// A branch that may overlap with more others is left to the check.
constexpr size_t kMaxRivals = 100;

std::vector<Count> outside(Count count) {
  std::vector<Count> counts;
  if (count.least > 0) counts.push_back({0, count.least - 1});
  if (count.most < UINT64_MAX) counts.push_back({count.most + 1});
  return counts;
}

Conjunction negated(const std::vector<uint32_t>& numbers) {
  Conjunction all;
  for (const uint32_t number : numbers) all.push_back(number ^ kNegated);
  return all;
}

// All but those of the members of an object.
std::vector<Shape> simple_violations(const Shape& rival, Effort& effort) {
  std::vector<Shape> shapes = {{.types = kAnyType & ~rival.types}};
  if (rival.values) shapes.push_back({.excluded_values = *rival.values});
  const NumberRange& range = rival.range;
  if (std::isfinite(range.least))
    shapes.push_back({.types = kNumber, .range = {.most = just_past(range.least, -1)}});
  if (std::isfinite(range.most))
    shapes.push_back({.types = kNumber, .range = {.least = just_past(range.most, 1)}});
  for (const Multiple& multiple : range.multiples) {
    shapes.push_back({.types = kNumber, .range = {.multiples = {{multiple.of, false}}}});
  }
  for (const Count count : outside(rival.length)) shapes.push_back({.types = kString, .length = count});
  for (const Shape::Pattern& pattern : rival.patterns) {
    shapes.push_back({.types = kString, .patterns = {{pattern.source, false}}});
  }
  for (const Count count : outside(rival.item_count))
    shapes.push_back({.types = kArray, .item_count = count});
  for (size_t i = 0; i <= rival.prefix.size(); ++i) {
    for (const uint32_t number : negated(rival.item(i))) {
      effort.spend(12 * i);
      Shape& shape = shapes.emplace_back(Shape{.types = kArray, .item_count = {i + 1}});
      if (rival.prefix.empty()) {
        shape.contained = {{number, 1}};
      } else {
        shape.prefix.resize(i + 1);
        shape.prefix[i] = {number};
      }
    }
  }
  for (const Shape::Contained& contained : rival.contained) {
    if (contained.least > 0) shapes.push_back({.types = kArray, .items = {contained.subschema ^ kNegated}});
  }
  for (const Count count : outside(rival.member_count))
    shapes.push_back({.types = kObject, .member_count = count});
  return shapes;
}

}  // namespace

const Alternatives::Rivals& Alternatives::index_rivals(uint32_t number) {
  const auto [known, is_new] = rivals_.try_emplace(number);
  Rivals& index = known->second;
  if (!is_new) return index;
  const auto merged = [&](const Conjunction& conjunction) {
    Case one;
    merge(one, conjunction);
    return std::move(one.shape);
  };
  const auto enter = [&](BranchIndex& branches, const Shape& shape, uint32_t branch) {
    if (!shape.values) return branches.without_values.push_back(branch);
    for (const sdk::Json* value : *shape.values)
      branches.by_value[value_key(*value, effort_)].push_back(branch);
  };
  const std::vector<uint32_t>& branches = schema_[number].one_of;
  std::map<std::string_view, BranchIndex> by_name;
  for (uint32_t i = 0; i < branches.size(); ++i) {
    const Shape shape = merged({branches[i]});
    enter(index.whole, shape, i);
    for (const auto& [name, conjunction] : shape.properties) {
      if (const Shape member = merged(conjunction); member.values) enter(by_name[name], member, i);
    }
  }
  // The tag is the member that tells most branches apart.
  std::vector<bool> is_tagged(branches.size());
  size_t best = 0;
  for (auto& [name, candidate] : by_name) {
    std::set<uint32_t> told;
    for (const auto& value : candidate.by_value) {
      if (value.second.size() == 1) told.insert(value.second[0]);
    }
    if (told.size() <= best) continue;
    best = told.size();
    index.tag = name;
    index.tagged = std::move(candidate);
  }
  for (const auto& value : index.tagged.by_value) {
    for (const uint32_t branch : value.second) is_tagged[branch] = true;
  }
  for (uint32_t i = 0; i < branches.size(); ++i) {
    if (!is_tagged[i]) index.tagged.without_values.push_back(i);
  }
  return index;
}

std::set<uint32_t> Alternatives::rivals(const Shape& shape, const Clause& clause) {
  const std::vector<uint32_t>& branches = schema_[clause.subschema].one_of;
  std::set<uint32_t> found;
  const auto add = [&](const std::vector<uint32_t>& places) {
    if (places.size() > kMaxRivals) return;
    effort_.spend(16 * places.size());
    for (const uint32_t place : places) {
      if (place != clause.index) found.insert(branches[place]);
    }
  };
  const auto look_up = [&](const BranchIndex& index, const Shape::Values& values) {
    add(index.without_values);
    for (const sdk::Json* value : values) {
      const auto places = index.by_value.find(value_key(*value, effort_));
      if (places != index.by_value.end()) add(places->second);
    }
    return found;
  };
  if (branches.size() > kMaxPairedBranches) {
    const Rivals& index = index_rivals(clause.subschema);
    if (shape.values) return look_up(index.whole, *shape.values);
    if (index.tag && shape.written_types() == kObject &&
        std::ranges::count(shape.required, *index.tag) +
                std::ranges::count(shape.discriminators, *index.tag) >
            0) {
      const Shapes& tags = of(member(shape, *index.tag));
      if (tags.size() == 1 && tags[0].values) return look_up(index.tagged, *tags[0].values);
    }
  }
  if (branches.size() > kMaxRivals) return found;
  effort_.spend(16 * branches.size());
  found.insert(branches.begin(), branches.end());
  found.erase(branches[clause.index]);
  return found;
}

bool Alternatives::avoids(const Shape& shape, uint32_t number) {
  Case rival;
  merge(rival, {number});
  Types types = shape.written_types() & rival.shape.types;
  if ((types & kObject) != 0 && !shape.is_open()) {
    const std::vector<std::string_view> names = shape.named_members();
    effort_.spend(names.size() * (1 + rival.shape.required.size()));
    for (const std::string_view name : rival.shape.required) {
      if (std::ranges::find(names, name) == names.end()) types &= ~kObject;
    }
  }
  if (types == 0) return true;
  rival.shape.discriminators.clear();
  rival.shape.types = types;
  rival.shape.narrow(shape, effort_);
  return is_impossible(rival.shape, true);
}

void Alternatives::add_member_violations(const Shape& shape, const Shape& rival,
                                         std::vector<Option>& options) {
  const std::vector<std::string_view> named = shape.named_members();
  std::set<std::string_view> names(named.begin(), named.end());
  const std::set<std::string_view> own_names = names;
  const auto having = [&](std::string_view name) -> Shape& {
    options.push_back({.shape = {.types = kObject, .required = {name}},
                       .is_last_resort = !shape.is_open() && !own_names.contains(name)});
    return options.back().shape;
  };
  for (const std::string_view name : rival.required) {
    options.emplace_back(Option{{.types = kObject}}).shape.add_property(name, {Schema::kNothing}, effort_);
  }
  for (const Shape::Need& need : rival.needs) {
    having(need.name).add_property(need.needed, {Schema::kNothing}, effort_);
  }
  names.insert(rival.order.begin(), rival.order.end());
  for (const std::string_view name : names) {
    for (const uint32_t number : negated(member(rival, name)))
      having(name).add_property(name, {number}, effort_);
    if (!rival.names.empty() && !admits(rival.names, name)) having(name);
  }
  if (shape.is_open() && (!rival.member_rules.empty() || !rival.names.empty())) {
    options.push_back({.shape = {.types = kObject}, .is_last_resort = true});
  }
}

std::vector<Alternatives::Option> Alternatives::violations(const Shape& shape, uint32_t number) {
  const Schema::Subschema& rival = schema_[number];
  std::vector<Option> options;
  for (Shape& simple : simple_violations(rival.shape, effort_)) options.push_back({std::move(simple)});
  if ((shape.types & kObject) != 0) add_member_violations(shape, rival.shape, options);
  // Many validators do not check formats.
  for (const Format* format : rival.shape.formats) {
    if (format->pattern.empty()) continue;
    options.push_back(
        {.shape = {.types = kString, .patterns = {{format->widest(), false}}}, .is_last_resort = true});
  }
  const Types unread = rival.unread | (rival.shape.unique_items ? kArray : 0);
  options.push_back({.shape = {.types = unread}, .is_last_resort = true});

  for (const uint32_t part : negated(rival.all_of)) options.push_back({.parts = {part}});
  if (!rival.any_of.empty()) options.push_back({.parts = negated(rival.any_of)});
  if (!rival.one_of.empty()) options.push_back({.parts = negated(rival.one_of)});
  const std::vector<uint32_t>& branches = rival.one_of;
  if (branches.size() > kMaxPairedBranches) options.push_back({.is_last_resort = true});
  for (size_t i = 0; i < branches.size() && branches.size() <= kMaxPairedBranches; ++i) {
    for (size_t j = 0; j < i; ++j)
      options.push_back({.parts = {branches[j], branches[i]}, .is_last_resort = true});
  }
  if (const std::optional<Schema::Condition>& condition = rival.condition) {
    for (const uint32_t part : negated(condition->then))
      options.push_back({.parts = {condition->test, part}});
    for (const uint32_t part : negated(condition->otherwise)) {
      options.push_back({.parts = {condition->test | kNegated, part}});
    }
  }
  for (const auto& [name, dependent] : rival.dependent_schemas) {
    options.push_back({{.types = kObject, .required = {name}}, {dependent | kNegated}});
  }
  effort_.spend(64 * options.size());
  return options;
}

}  // namespace aprhost::grammar
