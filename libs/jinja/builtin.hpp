// Filters, tests, methods and global functions: each is a row in a table.
#pragma once

#include <span>

#include "libs/jinja/value.hpp"

namespace aprhost::jinja {

struct Arguments {
  Values values;
  Dict named;

  // After binding, `values` has one for each parameter, which is none if it was left out.
  uint32_t given_mask = 0;
  bool given(size_t index) const { return (given_mask >> index & 1) != 0; }
  const Value& operator[](size_t index) const { return values[index]; }
  int64_t integer_or(size_t index, int64_t otherwise) const {
    return given(index) ? values[index].integer() : otherwise;
  }
  Value text_or(size_t index, std::string_view otherwise) const {
    return given(index) ? values[index] : Value::of_text(otherwise);
  }
  size_t depth() const;
};

struct Builtin {
  std::string_view name;
  // Names between spaces, with ? after optional ones: "old new count?". For "*" the arguments stay unbound.
  std::string_view parameters;
  Value (*run)(const Value& self, const Arguments& arguments);

  Value call(const Value& self, Arguments arguments) const;
};

using Builtins = std::span<const Builtin>;
const Builtin* find_builtin(Builtins table, std::string_view name);

Builtins scalar_filters();
Builtins sequence_filters();
Builtins string_methods();
Builtins tests();
Builtins global_functions();

// Null for an unknown name.
const Builtin* find_filter(std::string_view name);
// These two throw for an unknown name.
Value apply_filter(std::string_view name, const Value& value, Arguments arguments);
Value apply_test(std::string_view name, const Value& value, Arguments arguments);

// The method, bound to `self`. One that would change `self` is undefined, as in Jinja's immutable sandbox.
std::optional<Value> find_method(const Value& self, const Value& name);

// Python's dict(...).
Dict make_dict(const Arguments& arguments);

}  // namespace aprhost::jinja
