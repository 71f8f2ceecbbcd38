// What can follow `is`.
#include "libs/jinja/access.hpp"
#include "libs/jinja/arithmetic.hpp"
#include "libs/jinja/builtin.hpp"
#include "libs/jinja/comparison.hpp"
#include "libs/jinja/printing.hpp"
#include "libs/jinja/strings.hpp"

namespace aprhost::jinja {
namespace {

using Self = const Value&;
using With = const Arguments&;

template <Kind... kKinds>
Value of_kind(Self self, With) {
  return Value::of_boolean((self.is(kKinds) || ...));
}

template <bool kWanted>
Value exactly(Self self, With) {
  return Value::of_boolean(self.is(Kind::kBoolean) && self.truthy() == kWanted);
}

template <bool kWanted>
Value equals(Self self, With a) {
  return Value::of_boolean(equal(self, a[0]) == kWanted);
}

template <bool kLess, bool kEqual, bool kGreater>
Value ordered(Self self, With a) {
  const std::partial_ordering result = order(self, a[0]);
  return Value::of_boolean((kLess && std::is_lt(result)) || (kEqual && std::is_eq(result)) ||
                           (kGreater && std::is_gt(result)));
}

Value leaves(Self self, const Value& divisor, int64_t rest) {
  return Value::of_boolean(equal(modulo(self, divisor), Value::of_integer(rest)));
}

Value same_as(Self self, With a) {
  // Whether equal numbers, strings and tuples are one object is up to the Python implementation.
  const bool unspecified = self.is(Kind::kInteger) || self.is(Kind::kFloat) || self.is(Kind::kString) ||
                           self.is(Kind::kTuple) || self.is(Kind::kUndefined);
  if (unspecified && self.kind() == a[0].kind() && equal(self, a[0])) {
    not_implemented("sameas for an equal ", self.type_name());
  }
  return Value::of_boolean(self.is_same(a[0]));
}

constexpr Builtin kTests[] = {
    {"defined", "", [](Self self, With) { return Value::of_boolean(!self.is(Kind::kUndefined)); }},
    {"undefined", "", of_kind<Kind::kUndefined>},
    {"none", "", of_kind<Kind::kNone>},
    {"string", "", of_kind<Kind::kString>},
    {"mapping", "", of_kind<Kind::kDict>},
    {"boolean", "", of_kind<Kind::kBoolean>},
    {"integer", "", of_kind<Kind::kInteger>},
    {"float", "", of_kind<Kind::kFloat>},
    {"number", "", of_kind<Kind::kBoolean, Kind::kInteger, Kind::kFloat>},
    {"sequence", "",
     of_kind<Kind::kString, Kind::kList, Kind::kTuple, Kind::kRange, Kind::kDict, Kind::kUndefined>},
    {"callable", "", of_kind<Kind::kFunction, Kind::kLoop, Kind::kUndefined>},
    {"iterable", "", [](Self self, With) { return Value::of_boolean(is_iterable(self)); }},
    {"true", "", exactly<true>},
    {"false", "", exactly<false>},
    {"equalto", "other", equals<true>},
    {"eq", "other", equals<true>},
    {"==", "other", equals<true>},
    {"ne", "other", equals<false>},
    {"!=", "other", equals<false>},
    {"lessthan", "other", ordered<true, false, false>},
    {"lt", "other", ordered<true, false, false>},
    {"<", "other", ordered<true, false, false>},
    {"le", "other", ordered<true, true, false>},
    {"<=", "other", ordered<true, true, false>},
    {"greaterthan", "other", ordered<false, false, true>},
    {"gt", "other", ordered<false, false, true>},
    {">", "other", ordered<false, false, true>},
    {"ge", "other", ordered<false, true, true>},
    {">=", "other", ordered<false, true, true>},
    {"in", "seq", [](Self self, With a) { return Value::of_boolean(contains(a[0], self)); }},
    {"sameas", "other", same_as},
    {"odd", "", [](Self self, With) { return leaves(self, Value::of_integer(2), 1); }},
    {"even", "", [](Self self, With) { return leaves(self, Value::of_integer(2), 0); }},
    {"divisibleby", "num", [](Self self, With a) { return leaves(self, a[0], 0); }},
    {"lower", "", [](Self self, With) { return Value::of_boolean(is_all_lower(str(self).bytes())); }},
    {"upper", "", [](Self self, With) { return Value::of_boolean(is_all_upper(str(self).bytes())); }},
    {"escaped", "", [](Self self, With) { return Value::of_boolean(self.is_markup()); }},
};

}  // namespace

Builtins tests() { return kTests; }

}  // namespace aprhost::jinja
