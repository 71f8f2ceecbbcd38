// Looking into a value, as Jinja's immutable sandbox allows it.
#pragma once

#include "libs/jinja/value.hpp"

namespace aprhost::jinja {

// value.name: an attribute, else an item, else undefined.
Value get_attribute(const Value& value, const Value& name);
// value[key]: an item, else an attribute, else undefined.
Value get_item(const Value& value, const Value& key);
// An attribute, never an item.
std::optional<Value> find_attribute(const Value& value, const Value& name);
// value[start:stop:step]. A bound that is left out is none.
Value get_slice(const Value& value, const Value& start, const Value& stop, const Value& step);

bool has_length(const Value& value);
size_t length(const Value& value);

bool is_iterable(const Value& value);
// The stream keeps `value` alive. That of a generator uses up its items.
Stream iterate(const Value& value);
Values to_items(const Value& value);

// The keys, values or items of a dict, by `kind`.
Value view_of(const Dict& dict, Kind kind);

}  // namespace aprhost::jinja
