#include "libs/grammar/schema/shape.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <unordered_set>
#include <utility>

#include "aprhost/sdk/json.hpp"

namespace aprhost::grammar {
namespace {

using sdk::Json;

template <class Item>
void append(std::vector<Item>& items, const std::vector<Item>& more) {
  items.insert(items.end(), more.begin(), more.end());
}

}  // namespace

void conjoin(Conjunction& all, const Conjunction& more, Effort& effort) {
  if (more.empty()) return;
  effort.spend(4 + all.size() + more.size());
  append(all, more);
  std::sort(all.begin(), all.end());
  all.erase(std::unique(all.begin(), all.end()), all.end());
}

void Count::narrow(const Count& other) {
  least = std::max(least, other.least);
  most = std::min(most, other.most);
}

uint64_t Shape::weight() const {
  uint64_t steps = 100 + (values ? values->size() : 0) + excluded_values.size() + formats.size() +
                   items.size() + member_rules.size() + names.size() +
                   4 * (patterns.size() + contained.size() + required.size() + discriminators.size() +
                        2 * needs.size() + range.multiples.size());
  for (const Conjunction& one : prefix) steps += 12 + one.size();
  for (const auto& property : properties) steps += 32 + property.second.size() + property.first.size() / 8;
  return steps;
}

void Shape::add_property(std::string_view name, const Conjunction& conjunction, Effort& effort) {
  const auto [property, is_new] = properties.try_emplace(name);
  if (is_new) order.push_back(name);
  conjoin(property->second, conjunction, effort);
}

bool Shape::is_open() const {
  return values || invites_others || (implied & kObject) == 0 ||
         member_count.least > std::max(properties.size(), required.size());
}

std::vector<std::string_view> Shape::named_members() const {
  std::vector<std::string_view> all = order;
  std::set<std::string_view> added;
  const auto add = [&](std::string_view name) {
    if (!properties.contains(name) && added.insert(name).second) all.push_back(name);
  };
  std::ranges::for_each(required, add);
  std::ranges::for_each(discriminators, add);
  for (const Need& need : needs) {
    if (is_open()) add(need.name);
    add(need.needed);
  }
  return all;
}

void Shape::narrow(const Shape& other, Effort& effort) {
  effort.spend(other.weight());
  types &= other.types;
  implied |= other.implied;
  is_typed = is_typed || other.is_typed;
  is_nullable = is_nullable || other.is_nullable;
  const auto keep = [&](const Values& listed, bool if_listed) {
    std::unordered_set<std::string> keys;
    for (const Json* value : listed) keys.insert(value_key(*value, effort));
    std::erase_if(*values,
                  [&](const Json* value) { return keys.contains(value_key(*value, effort)) != if_listed; });
  };
  if (values && other.values) {
    keep(*other.values, true);
  } else if (other.values) {
    values = other.values;
  }
  append(excluded_values, other.excluded_values);
  if (values && !excluded_values.empty()) keep(std::exchange(excluded_values, {}), false);
  append(formats, other.formats);
  range.narrow(other.range);
  length.narrow(other.length);
  append(patterns, other.patterns);

  prefix.resize(std::max(prefix.size(), other.prefix.size()), items);
  effort.spend(prefix.size());
  for (size_t i = 0; i < prefix.size(); ++i) conjoin(prefix[i], other.item(i), effort);
  conjoin(items, other.items, effort);
  conjoin(unevaluated_items, other.unevaluated_items, effort);
  append(contained, other.contained);
  item_count.narrow(other.item_count);
  unique_items = unique_items || other.unique_items;

  for (const std::string_view name : other.order) add_property(name, other.properties.at(name), effort);
  append(required, other.required);
  append(discriminators, other.discriminators);
  append(needs, other.needs);
  conjoin(member_rules, other.member_rules, effort);
  conjoin(unevaluated_members, other.unevaluated_members, effort);
  invites_others = invites_others || other.invites_others;
  conjoin(names, other.names, effort);
  member_count.narrow(other.member_count);
}

std::string value_key(const Json& value, Effort& effort) {
  std::string key;
  if (value.is_string()) {
    const auto& text = value.get_ref<const std::string&>();
    key = sdk::concat('s', text.size(), ':', text);
  } else if (type_of(value) == kInteger && std::fabs(number_of(value)) < 0x1p64L) {
    key = sdk::concat(number_of(value) < 0 ? "-" : "", static_cast<uint64_t>(std::fabs(number_of(value))));
  } else if (value.is_structured()) {
    std::vector<std::string> parts;
    for (const auto& item : value.items()) {
      parts.push_back(sdk::concat(item.key().size(), ':', item.key(), value_key(item.value(), effort)));
    }
    std::ranges::sort(parts);
    key = sdk::concat(value.is_array() ? '[' : '{', sdk::join(parts), ']');
  } else {
    key = is_number(value) ? decimal_of(value).canonical() : value.dump();
  }
  effort.spend(16 + key.size() / 4);
  return key;
}

}  // namespace aprhost::grammar
