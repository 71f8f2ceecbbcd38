#include "libs/jinja/access.hpp"

#include <algorithm>

#include "libs/jinja/builtin.hpp"
#include "libs/jinja/comparison.hpp"
#include "libs/jinja/loop.hpp"
#include "libs/jinja/unicode.hpp"

namespace aprhost::jinja {
namespace {

bool is_indexable(const Value& value) { return value.kind() >= Kind::kList && value.kind() <= Kind::kRange; }

std::optional<Value> find_item(const Value& value, const Value& key) {
  if (value.is(Kind::kDict)) {
    const Value* found = is_hashable(key) ? value.dict().find(key) : nullptr;
    return found != nullptr ? std::optional(*found) : std::nullopt;
  }
  if (!key.is_integral()) return std::nullopt;
  const int64_t index = key.integer();
  if (value.is(Kind::kString)) {
    const size_t begin = character_position(value.bytes(), index);
    if (begin >= value.bytes().size()) return std::nullopt;
    size_t end = begin;
    read_character(value.bytes(), end);
    return Value::of_text(value.text().between(begin, end)).with_markup(value.is_markup());
  }
  if (!is_indexable(value)) return std::nullopt;
  const auto size = static_cast<int64_t>(value.items().size());
  if (index < -size || index >= size) return std::nullopt;
  return value.items()[index < 0 ? index + size : index];
}

Values slice_items(const Values& items, const Value& start, const Value& stop, int64_t step) {
  const auto size = static_cast<int64_t>(items.size());
  const int64_t lowest = step < 0 ? -1 : 0;
  const int64_t highest = lowest + size;
  const auto bound = [&](const Value& index, int64_t otherwise) {
    if (index.is(Kind::kNone)) return otherwise;
    return std::clamp(index.integer() < 0 ? index.integer() + size : index.integer(), lowest, highest);
  };
  const int64_t end = bound(stop, step < 0 ? lowest : highest);
  const int64_t stride = std::clamp(step, -size - 1, size + 1);
  Values out;
  for (int64_t i = bound(start, step < 0 ? highest : lowest); step < 0 ? i > end : i < end; i += stride) {
    out.push_back(items[i]);
  }
  return out;
}

Value slice_text(const Value& value, const Value& start, const Value& stop, int64_t step) {
  const TextView text = value.text();
  if (step != 1) {
    Text out;
    for (const Value& character : slice_items(to_items(value), start, stop, step))
      out.append(character.text());
    return Value::of_text(std::move(out));
  }
  const auto bound = [&](const Value& index, size_t otherwise) {
    if (index.is(Kind::kNone)) return otherwise;
    const size_t position = character_position(text.bytes(), index.integer());
    return position != kNowhere ? position : index.integer() < 0 ? 0 : text.size();
  };
  const size_t begin = bound(start, 0);
  return Value::of_text(text.between(begin, std::max(begin, bound(stop, text.size()))));
}

}  // namespace

std::optional<Value> find_attribute(const Value& value, const Value& name) {
  value.require_defined();
  // Reading ahead runs the loop's condition, which can extend the name's buffer, so the name is copied.
  if (value.is(Kind::kLoop)) return loop_attribute(value, Text(name.text()).view().bytes());
  if (!value.is(Kind::kNamespace)) return find_method(value, name);
  const Value* found = value.attributes().find(name);
  return found != nullptr ? std::optional(*found) : std::nullopt;
}

Value get_attribute(const Value& value, const Value& name) {
  std::optional<Value> found = find_attribute(value, name);
  if (!found) found = find_item(value, name);
  return found ? std::move(*found) : Value::undefined(name, value.kind());
}

Value get_item(const Value& value, const Value& key) {
  value.require_defined();
  std::optional<Value> found = find_item(value, key);
  if (!found && key.is(Kind::kString)) found = find_attribute(value, key);
  return found ? std::move(*found) : Value::undefined(key, value.kind());
}

Value get_slice(const Value& value, const Value& start, const Value& stop, const Value& step) {
  value.require_defined();
  const int64_t stride = step.is(Kind::kNone) ? 1 : step.integer();
  if (stride == 0) fault("the step of a slice cannot be zero");
  if (value.is(Kind::kString)) return slice_text(value, start, stop, stride).with_markup(value.is_markup());
  if (!is_indexable(value)) fault("a ", value.type_name(), " cannot be sliced");
  return Value::of_items(slice_items(value.items(), start, stop, stride), value.kind());
}

bool has_length(const Value& value) {
  return value.has_items() || value.is(Kind::kString) || value.is(Kind::kDict) || value.is(Kind::kUndefined);
}

size_t length(const Value& value) {
  if (value.is(Kind::kString)) return character_count(value.bytes());
  if (value.is(Kind::kDict)) return value.dict().entries().size();
  if (value.is(Kind::kLoop)) return value.loop().length();
  if (!has_length(value)) fault("a ", value.type_name(), " has no length");
  return value.has_items() ? value.items().size() : 0;
}

bool is_iterable(const Value& value) {
  return has_length(value) || value.is(Kind::kGenerator) || value.is(Kind::kLoop);
}

Stream iterate(const Value& value) {
  if (value.is(Kind::kLoop)) not_implemented("iterating over 'loop'");
  if (!is_iterable(value)) fault("cannot iterate over a ", value.type_name());
  return [value, position = size_t{0}]() mutable -> std::optional<Value> {
    const Budget::Level level;
    if (value.is(Kind::kGenerator)) return value.generator()();
    if (position == (value.is(Kind::kString) ? value.bytes().size() : length(value))) return std::nullopt;
    if (value.is(Kind::kDict)) return value.dict().entries()[position++].first;
    if (value.has_items()) return value.items()[position++];
    const size_t begin = position;
    read_character(value.bytes(), position);
    return Value::of_text(value.text().between(begin, position));
  };
}

Values to_items(const Value& value) {
  Values items;
  const Stream next = iterate(value);
  while (std::optional<Value> item = next()) {
    Budget::spend_bytes(sizeof(Value));
    items.push_back(std::move(*item));
  }
  return items;
}

Value view_of(const Dict& dict, Kind kind) {
  Values items;
  for (const auto& [key, value] : dict.entries()) {
    items.push_back(kind == Kind::kKeys     ? key
                    : kind == Kind::kValues ? value
                                            : Value::of_items({key, value}, Kind::kTuple));
  }
  return Value::of_items(std::move(items), kind);
}

}  // namespace aprhost::jinja
