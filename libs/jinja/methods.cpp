// The methods of dicts and lists, and how any method is found.
#include <algorithm>

#include "libs/jinja/access.hpp"
#include "libs/jinja/builtin.hpp"
#include "libs/jinja/comparison.hpp"

namespace aprhost::jinja {
namespace {

using Self = const Value&;
using With = const Arguments&;

Value get(Self self, With a) {
  const Value* found = self.dict().find(a[0]);
  return found != nullptr ? *found : a[1];
}

Value count(Self self, With a) {
  Budget::spend_steps(self.items().size());
  return Value::of_integer(
      std::count_if(self.items().begin(), self.items().end(), [&](Self item) { return equal(item, a[0]); }));
}

Value index(Self self, With a) {
  for (size_t i = 0; i < self.items().size(); ++i) {
    Budget::spend_steps();
    if (equal(self.items()[i], a[0])) return Value::of_unsigned(i);
  }
  fault("the value is not in the ", self.type_name());
}

constexpr Builtin kDictMethods[] = {
    {"get", "key default?", get},
    {"items", "", [](Self self, With) { return view_of(self.dict(), Kind::kItems); }},
    {"keys", "", [](Self self, With) { return view_of(self.dict(), Kind::kKeys); }},
    {"values", "", [](Self self, With) { return view_of(self.dict(), Kind::kValues); }},
    {"copy", "", [](Self self, With) { return Value::of_dict(self.dict()); }},
};

constexpr Builtin kListMethods[] = {
    {"count", "value", count},
    {"index", "value", index},
    {"copy", "", [](Self self, With) { return Value::of_items(self.items()); }},
};

// The attributes of a Python type. They must all be known, because `a.b` finds them before any item "b".
struct Attributes {
  Builtins methods;
  std::string_view mutating;  // Names between spaces.
  std::string_view missing_methods;
  std::string_view missing_fields;
};

Attributes attributes_of(Kind kind) {
  switch (kind) {
    case Kind::kDict: return {kDictMethods, "clear pop popitem setdefault update", "fromkeys"};
    case Kind::kList: return {kListMethods, "append clear extend insert pop remove reverse sort"};
    case Kind::kTuple: return {Builtins(kListMethods).first(2)};
    case Kind::kRange: return {Builtins(kListMethods).first(2), "", "", "start stop step"};
    case Kind::kString:
      return {string_methods(), "",
              "casefold encode expandtabs format_map isidentifier isnumeric isprintable istitle maketrans "
              "swapcase translate"};
    case Kind::kBoolean:
    case Kind::kInteger:
      return {{},
              "",
              "as_integer_ratio bit_count bit_length conjugate from_bytes to_bytes",
              "real imag numerator denominator"};
    case Kind::kFloat: return {{}, "", "as_integer_ratio conjugate fromhex hex is_integer", "real imag"};
    default: return {};
  }
}

bool lists(std::string_view words, std::string_view word) {
  while (!words.empty()) {
    const std::string_view first = words.substr(0, words.find(' '));
    if (first == word) return true;
    words.remove_prefix(std::min(first.size() + 1, words.size()));
  }
  return false;
}

// The methods of a string that is marked safe give such strings.
Value as_markup(const Value& result) {
  if (!result.has_items()) return result.with_markup(true);
  Values items = result.items();
  for (Value& item : items) item = item.with_markup(true);
  return Value::of_items(std::move(items), result.kind());
}

Value call_method(const Builtin& method, const Value& self, Arguments arguments) {
  if (!self.is_markup()) return method.call(self, std::move(arguments));
  if (lists("center format join ljust replace rjust", method.name)) {
    not_implemented("the method '", method.name, "' of a string that is marked safe");
  }
  return as_markup(method.call(self, std::move(arguments)));
}

}  // namespace

std::optional<Value> find_method(const Value& self, const Value& name) {
  const Attributes attributes = attributes_of(self.kind());
  if (const Builtin* method = find_builtin(attributes.methods, name.bytes())) {
    return Value::of_function(
        [method, self](Arguments arguments) { return call_method(*method, self, std::move(arguments)); },
        self.depth());
  }
  if (lists(attributes.mutating, name.bytes())) return Value::undefined(name, self.kind());
  if (lists(attributes.missing_methods, name.bytes())) {
    return Value::of_function([name](With) -> Value { not_implemented("the method '", name.bytes(), "'"); });
  }
  if (lists(attributes.missing_fields, name.bytes())) not_implemented("the attribute '", name.bytes(), "'");
  return std::nullopt;
}

}  // namespace aprhost::jinja
