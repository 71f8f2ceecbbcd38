// The Python values that a template computes with.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "libs/jinja/budget.hpp"
#include "libs/jinja/text.hpp"

namespace aprhost::jinja {

// Above the nesting of JSON input. Freeing, comparing and printing a value recurse this deep at most.
constexpr size_t kMaxValueDepth = 160;

// The order matters: kList to kItems are those that have items().
enum class Kind : uint8_t {
  kUndefined,
  kNone,
  kBoolean,
  kInteger,
  kFloat,
  kString,
  kList,
  kTuple,
  kRange,
  kKeys,
  kValues,
  kItems,
  kDict,
  kNamespace,
  kGenerator,
  kFunction,
  kLoop,
};

class Value;
class Dict;
class Loop;
struct Arguments;
using Values = std::vector<Value>;
// Gives the next item, or nothing at the end.
using Stream = std::function<std::optional<Value>()>;
using Function = std::function<Value(Arguments)>;

// Cheap to copy. Only namespaces, generators and loops change, and those live within one rendering, so
// constants and inputs can be shared between threads.
class Value {
 public:
  Value();  // None.
  Value(const Value&);
  Value(Value&&) noexcept;
  Value& operator=(const Value&);
  Value& operator=(Value&&) noexcept;
  ~Value();

  // For messages, `name` is what was looked for, and `owner` the kind of value that lacks it.
  static Value undefined(const Value& name = {}, Kind owner = Kind::kUndefined);
  static Value of_boolean(bool value);
  static Value of_integer(int64_t value);
  // Above the range of int64_t it can be printed and compared, but not computed with.
  static Value of_unsigned(uint64_t value);
  // The same for a decimal integer that 64 bits cannot hold.
  static Value of_digits(std::string_view digits);
  static Value of_float(double value);
  static Value of_text(Text text);
  static Value of_text(TextView text);
  static Value of_text(std::string_view text, Origin origin = Origin::kTemplate);
  static Value of_items(Values items, Kind kind = Kind::kList);
  static Value of_dict(Dict entries);
  static Value of_namespace(std::shared_ptr<Dict> entries);
  static Value of_loop(std::shared_ptr<Loop> loop);
  // `held_depth` is the greatest depth() of the values that the closure holds.
  static Value of_generator(Stream stream, size_t held_depth);
  static Value of_function(Function function, size_t held_depth = 0);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_integral() const { return is(Kind::kBoolean) || is(Kind::kInteger); }
  bool is_number() const { return is_integral() || is(Kind::kFloat); }
  bool has_items() const { return kind_ >= Kind::kList && kind_ <= Kind::kItems; }
  size_t depth() const { return depth_; }
  // Python's name for the type.
  std::string_view type_name() const;
  bool truthy() const;
  // Python's `is`, for values other than numbers.
  bool is_same(const Value& other) const;

  // Each throws for a value of another kind.
  int64_t integer() const;
  long double exact_number() const;
  // What of_digits() was given. Empty for any other value, of whatever kind.
  std::string_view digits() const;
  double number() const { return static_cast<double>(exact_number()); }
  // Valid until the next call of followed_by() on any value.
  TextView text() const;
  std::string_view bytes() const { return text().bytes(); }
  const Values& items() const;
  const Dict& dict() const;
  Dict& attributes() const;
  Stream& generator() const;
  const Function& function() const;
  Loop& loop() const;

  // This string and another. A string that is built up piece by piece is extended in place, in linear time.
  Value followed_by(TextView more) const;
  // The result of the `safe` filter, which escapes for HTML what is added to it.
  bool is_markup() const { return markup_; }
  Value with_markup(bool markup) const;

  // Throws, saying what is missing.
  void require_defined() const;

 private:
  Value(Kind kind, int64_t bits, std::shared_ptr<void> object = {}, size_t depth = 0);
  void require(Kind kind) const;
  [[noreturn]] void refuse(std::string_view expected) const;

  Kind kind_ = Kind::kNone;
  bool markup_ = false;
  bool growable_ = false;  // The string's buffer belongs to this rendering.
  bool unsigned_ = false;
  uint16_t depth_ = 0;
  int64_t bits_ = 0;  // The number, the length of the string within its buffer, or an undefined's owner.
  std::shared_ptr<void> object_;
};

// Keeps the order of insertion. Keys are strings, numbers, none and tuples of those.
class Dict {
 public:
  using Entry = std::pair<Value, Value>;

  const Value* find(const Value& key) const;
  void set(const Value& key, Value value);
  const std::vector<Entry>& entries() const { return entries_; }

 private:
  size_t position_of(const Value& key) const;

  std::vector<Entry> entries_;
  std::unordered_multimap<size_t, size_t> positions_;  // By hash. Empty while a scan is faster.
};

}  // namespace aprhost::jinja
