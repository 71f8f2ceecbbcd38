// The filters for lists, dicts and whatever else can be iterated.
#include <algorithm>
#include <charconv>
#include <numeric>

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

// Follows a path such as "function.name" or "0". None gives the item itself.
Value follow(Value item, const Value& path, const Value& otherwise = {}) {
  if (path.is(Kind::kNone)) return item;
  for (Value part : path.is(Kind::kString) ? split(path.text(), Value::of_text("."), -1) : Values{path}) {
    if (part.is(Kind::kString) && part.truthy() && part.bytes().find_first_not_of("0123456789") == kNowhere) {
      part = apply_filter("int", part, {});
    }
    item = get_item(item, part);
    if (item.is(Kind::kUndefined) && !otherwise.is(Kind::kNone)) item = otherwise;
  }
  return item;
}

Value key_of(const Value& item, const Value& path, const Value& case_sensitive) {
  Value key = follow(item, path);
  return key.is(Kind::kString) && !case_sensitive.truthy() ? change_case(key.text(), Case::kLower) : key;
}

// Like a Python generator, it does nothing, and so cannot fail, before its first item is wanted. `step` gives
// what becomes of an item, if anything. It may hold only `self` and `a`, whose depth is accounted for.
template <class Step>
Value generate(Self self, With a, bool skips_falsy, Step step) {
  Stream stream = [self, a, skips_falsy, step, next = Stream()]() mutable -> std::optional<Value> {
    if (skips_falsy && !self.truthy()) return std::nullopt;
    if (!next) next = iterate(self);
    while (const std::optional<Value> item = next()) {
      if (std::optional<Value> result = step(*item, a)) return result;
    }
    return std::nullopt;
  };
  return Value::of_generator(std::move(stream), std::max(self.depth(), a.depth()));
}

Value generator_of(Values items) {
  const Value list = Value::of_items(std::move(items));
  return Value::of_generator(iterate(list), list.depth());
}

Arguments after(With a, size_t count) {
  Budget::spend_steps(a.values.size() + a.named.entries().size());
  return {Values(a.values.begin() + count, a.values.end()), a.named};
}

std::optional<Value> map_one(const Value& item, With a) {
  if (!a.values.empty()) return apply_filter(a[0].bytes(), item, after(a, 1));
  constexpr Builtin kByAttribute{"map", "attribute default?",
                                 [](Self self, With bound) { return follow(self, bound[0], bound[1]); }};
  return kByAttribute.call(item, a);
}

template <bool kKeeps, size_t kPathCount>
std::optional<Value> select_one(const Value& item, With a) {
  if (kPathCount > 0 && a.values.empty()) fault("the name of the attribute is missing");
  Value verdict = kPathCount > 0 ? follow(item, a[0]) : item;
  if (a.values.size() > kPathCount)
    verdict = apply_test(a[kPathCount].bytes(), verdict, after(a, kPathCount + 1));
  return verdict.truthy() == kKeeps ? std::optional(item) : std::nullopt;
}

template <std::optional<Value> (*kStep)(const Value&, With)>
Value lazily(Self self, With a) {
  return generate(self, a, true, kStep);
}

Value unique(Self self, With a) {
  return generate(self, a, false,
                  [seen = Dict()](const Value& item, With bound) mutable -> std::optional<Value> {
                    const Value key = key_of(item, bound[1], bound[0]);
                    // Holding a generator could close a cycle of owners.
                    if (key.kind() > Kind::kString && key.depth() > 1)
                      not_implemented("unique for a nested ", key.type_name());
                    if (seen.find(key) != nullptr) return std::nullopt;
                    seen.set(key, Value());
                    return item;
                  });
}

Value items(Self self, With) {
  if (self.is(Kind::kUndefined)) return generator_of({});
  if (self.is(Kind::kDict)) return generator_of(view_of(self.dict(), Kind::kItems).items());
  return Value::of_generator(
      [type = self.type_name()]() -> std::optional<Value> { fault("items needs a dict, not ", type); }, 0);
}

Value reverse(Self self, With) {
  if (self.is(Kind::kString)) return get_slice(self, Value(), Value(), Value::of_integer(-1));
  Values all = to_items(self);
  std::reverse(all.begin(), all.end());
  return self.is(Kind::kGenerator) ? Value::of_items(std::move(all)) : generator_of(std::move(all));
}

Value last(Self self, With) {
  if (!has_length(self)) fault("a ", self.type_name(), " has no last item");
  if (!self.truthy()) return Value::undefined();
  if (self.is(Kind::kDict)) return self.dict().entries().back().first;
  return self.has_items() ? self.items().back() : get_item(self, Value::of_integer(-1));
}

Value sorted_by(const Values& all, const Values& keys, bool descending) {
  std::vector<size_t> positions(all.size());
  std::iota(positions.begin(), positions.end(), 0);
  std::stable_sort(positions.begin(), positions.end(), [&](size_t first, size_t second) {
    return std::is_lt(descending ? order(keys[second], keys[first]) : order(keys[first], keys[second]));
  });
  Values out;
  out.reserve(all.size());
  for (const size_t position : positions) out.push_back(all[position]);
  return Value::of_items(std::move(out));
}

Value sort(Self self, With a) {
  const Values paths = a[2].is(Kind::kString) ? split(a[2].text(), Value::of_text(","), -1) : Values{a[2]};
  const Values all = to_items(self);
  Values keys;
  for (const Value& item : all) {
    Values key;
    for (const Value& path : paths) key.push_back(key_of(item, path, a[1]));
    keys.push_back(Value::of_items(std::move(key)));
  }
  return sorted_by(all, keys, a.integer_or(0, 0) != 0);
}

Value dictsort(Self self, With a) {
  const Value by = a.text_or(1, "key");
  if (by.bytes() != "key" && by.bytes() != "value") fault("dictsort sorts by key or by value");
  const Value pairs = view_of(self.dict(), Kind::kItems);
  Values keys;
  for (const Value& pair : pairs.items())
    keys.push_back(key_of(pair.items()[by.bytes() == "value"], {}, a[0]));
  return sorted_by(pairs.items(), keys, a.integer_or(2, 0) != 0);
}

template <bool kGreatest>
Value extreme(Self self, With a) {
  Value best = Value::undefined();
  std::optional<Value> best_key;
  for (const Value& item : to_items(self)) {
    const Value key = key_of(item, a[1], a[0]);
    if (best_key && !std::is_lt(kGreatest ? order(*best_key, key) : order(key, *best_key))) continue;
    best = item;
    best_key = key;
  }
  return best;
}

Value joined_items(Self self, With a) {
  Values strings = to_items(self);
  for (Value& item : strings) item = str(follow(item, a[1]));
  return join(strings, str(a.text_or(0, "")).text());
}

Value sum(Self self, With a) {
  Value total = a.given(1) ? a[1] : Value::of_integer(0);
  if (total.is(Kind::kString)) fault("strings cannot be summed");
  for (const Value& item : to_items(self)) total = add(total, follow(item, a[0]));
  return total;
}

Value batch(Self self, With a) {
  const int64_t size = a[0].integer();
  if (size < 1) not_implemented("a batch of ", size, " items");
  Stream stream = [self, size, filling = a[1], next = Stream()]() mutable -> std::optional<Value> {
    if (!next) next = iterate(self);
    Values row;
    for (std::optional<Value> item; std::cmp_less(row.size(), size) && (item = next());) row.push_back(*item);
    if (row.empty()) return std::nullopt;
    const Value missing =
        Value::of_integer(filling.is(Kind::kNone) ? 0 : size - static_cast<int64_t>(row.size()));
    return add(Value::of_items(std::move(row)), multiply(Value::of_items({filling}), missing));
  };
  return Value::of_generator(std::move(stream), std::max(self.depth(), a.depth()));
}

Value item_count(Self self, With) { return Value::of_unsigned(length(self)); }

constexpr Builtin kSequenceFilters[] = {
    {"length", "", item_count},
    {"count", "", item_count},
    {"list", "", [](Self self, With) { return Value::of_items(to_items(self)); }},
    {"first", "", [](Self self, With) { return iterate(self)().value_or(Value::undefined()); }},
    {"last", "", last},
    {"join", "d? attribute?", joined_items},
    {"items", "", items},
    {"map", "*", lazily<map_one>},
    {"select", "*", lazily<select_one<true, 0>>},
    {"reject", "*", lazily<select_one<false, 0>>},
    {"selectattr", "*", lazily<select_one<true, 1>>},
    {"rejectattr", "*", lazily<select_one<false, 1>>},
    {"unique", "case_sensitive? attribute?", unique},
    {"reverse", "", reverse},
    {"sort", "reverse? case_sensitive? attribute?", sort},
    {"dictsort", "case_sensitive? by? reverse?", dictsort},
    {"min", "case_sensitive? attribute?", extreme<false>},
    {"max", "case_sensitive? attribute?", extreme<true>},
    {"sum", "attribute? start?", sum},
    {"batch", "linecount fill_with?", batch},
};

}  // namespace

Builtins sequence_filters() { return kSequenceFilters; }

}  // namespace aprhost::jinja
