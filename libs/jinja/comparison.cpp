#include "libs/jinja/comparison.hpp"

#include <algorithm>

#include "libs/jinja/access.hpp"
#include "libs/jinja/strings.hpp"

namespace aprhost::jinja {
namespace {

bool is_set_like(const Value& value) { return value.is(Kind::kKeys) || value.is(Kind::kItems); }

bool equal_dicts(const Dict& left, const Dict& right) {
  if (left.entries().size() != right.entries().size()) return false;
  for (const auto& [key, value] : left.entries()) {
    const Value* other = right.find(key);
    if (other == nullptr || !equal(value, *other)) return false;
  }
  return true;
}

bool equal_items(const Value& left, const Value& right) {
  if (left.items().size() != right.items().size() || left.is(Kind::kValues)) return false;
  Budget::spend_steps(left.items().size());
  for (size_t i = 0; i < left.items().size(); ++i) {
    const Value& item = left.items()[i];
    if (!(is_set_like(left) ? contains(right, item) : equal(item, right.items()[i]))) return false;
  }
  return true;
}

}  // namespace

bool equal(const Value& left, const Value& right) {
  if (!left.digits().empty() && !right.digits().empty()) return left.digits() == right.digits();
  if (left.is_number() && right.is_number()) return left.exact_number() == right.exact_number();
  if (is_set_like(left) && is_set_like(right)) return equal_items(left, right);
  if (left.kind() != right.kind()) return false;
  if (left.is(Kind::kUndefined) || left.is_same(right)) return true;
  if (left.is(Kind::kString)) {
    const std::string_view first = left.bytes();
    const std::string_view second = right.bytes();
    if (first.size() >= 32 && first.size() == second.size()) Budget::spend_steps(first.size() / 256);
    return first == second;
  }
  if (left.is(Kind::kDict)) {
    Budget::spend_steps(left.dict().entries().size());
    return equal_dicts(left.dict(), right.dict());
  }
  return left.has_items() && equal_items(left, right);
}

std::partial_ordering order(const Value& left, const Value& right) {
  Budget::spend_steps();
  if (!left.digits().empty() && !right.digits().empty() && left.exact_number() == right.exact_number() &&
      left.digits() != right.digits())
    not_implemented("ordering close integers beyond 64 bits");
  if (left.is_number() && right.is_number()) return left.exact_number() <=> right.exact_number();
  if (left.is(Kind::kString) && right.is(Kind::kString)) {
    Budget::spend_steps(std::min(left.bytes().size(), right.bytes().size()) / 256);
    return left.bytes() <=> right.bytes();  // UTF-8 sorts as its code points do.
  }
  if (left.kind() == right.kind() && (left.is(Kind::kList) || left.is(Kind::kTuple))) {
    const size_t shared = std::min(left.items().size(), right.items().size());
    Budget::spend_steps(shared);
    for (size_t i = 0; i < shared; ++i) {
      if (!equal(left.items()[i], right.items()[i])) return order(left.items()[i], right.items()[i]);
    }
    return left.items().size() <=> right.items().size();
  }
  if (is_set_like(left) && is_set_like(right)) not_implemented("ordering the views of a dict");
  left.require_defined();
  right.require_defined();
  fault("cannot order ", left.type_name(), " and ", right.type_name());
}

bool contains(const Value& container, const Value& item) {
  if (container.is(Kind::kString)) return find(container.bytes(), item.bytes()) != kNowhere;
  if (container.is(Kind::kDict)) return container.dict().find(item) != nullptr;
  if (container.is(Kind::kKeys)) hash(item);  // Refuses a list.
  const Stream next = iterate(container);
  while (const std::optional<Value> candidate = next()) {
    if (equal(*candidate, item)) return true;
  }
  return false;
}

bool is_hashable(const Value& value) {
  if (!value.is(Kind::kTuple)) return !value.is(Kind::kList) && !value.is(Kind::kDict) && !is_set_like(value);
  Budget::spend_steps(value.items().size());
  return std::all_of(value.items().begin(), value.items().end(), is_hashable);
}

size_t hash(const Value& value) {
  if (value.is_number()) return std::hash<double>()(value.number());
  if (value.is(Kind::kString)) {
    Budget::spend_reading(value.bytes().size());
    return std::hash<std::string_view>()(value.bytes());
  }
  auto result = static_cast<size_t>(value.kind());
  if (value.is(Kind::kTuple)) {
    Budget::spend_steps(value.items().size());
    for (const Value& item : value.items()) result = result * 1000003 + hash(item);
  } else if (!is_hashable(value)) {
    fault("a ", value.type_name(), " cannot be a key");
  }
  return result;
}

}  // namespace aprhost::jinja
