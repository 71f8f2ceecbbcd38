#include "libs/jinja/value.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "libs/jinja/comparison.hpp"

namespace aprhost::jinja {
namespace {

// About what an allocation with its bookkeeping takes.
constexpr size_t kObjectBytes = 64;
constexpr size_t kMaxScannedEntries = 8;

std::string_view name_of(Kind kind) {
  constexpr std::string_view kNames[] = {"undefined",   "NoneType",   "bool",  "int",       "float",
                                         "str",         "list",       "tuple", "range",     "dict_keys",
                                         "dict_values", "dict_items", "dict",  "namespace", "generator",
                                         "function",    "loop"};
  return kNames[static_cast<size_t>(kind)];
}

}  // namespace

Value::Value() = default;
Value::Value(const Value&) = default;
Value::Value(Value&&) noexcept = default;
Value& Value::operator=(const Value&) = default;
Value& Value::operator=(Value&&) noexcept = default;
Value::~Value() = default;

Value::Value(Kind kind, int64_t bits, std::shared_ptr<void> object, size_t depth)
    : kind_(kind), depth_(depth), bits_(bits), object_(std::move(object)) {
  if (depth > kMaxValueDepth) fault("a value is nested deeper than the limit of ", kMaxValueDepth, " levels");
  if (object_ && kind != Kind::kUndefined) Budget::spend_bytes(kObjectBytes);
}

Value Value::undefined(const Value& name, Kind owner) {
  return {Kind::kUndefined, static_cast<int64_t>(owner), name.is(Kind::kString) ? name.object_ : nullptr};
}

Value Value::of_boolean(bool value) { return {Kind::kBoolean, value}; }

Value Value::of_integer(int64_t value) { return {Kind::kInteger, value}; }

Value Value::of_unsigned(uint64_t value) {
  Value result = of_integer(static_cast<int64_t>(value));
  result.unsigned_ = result.bits_ < 0;
  return result;
}

Value Value::of_digits(std::string_view digits) {
  Value result(Kind::kInteger, -1, std::make_shared<std::string>(digits));
  result.unsigned_ = true;
  return result;
}

Value Value::of_float(double value) { return {Kind::kFloat, std::bit_cast<int64_t>(value)}; }

Value Value::of_text(Text text) {
  const auto size = static_cast<int64_t>(text.size());
  return {Kind::kString, size, std::make_shared<Text>(std::move(text))};
}

Value Value::of_text(TextView text) { return of_text(Text(text)); }

Value Value::of_text(std::string_view text, Origin origin) { return of_text(Text(text, origin)); }

Value Value::of_items(Values items, Kind kind) {
  Budget::spend_bytes(items.size() * sizeof(Value));
  size_t depth = 0;
  for (const Value& item : items) depth = std::max(depth, item.depth());
  return {kind, 0, std::make_shared<Values>(std::move(items)), depth + 1};
}

Value Value::of_dict(Dict entries) {
  Budget::spend_bytes(entries.entries().size() * (sizeof(Dict::Entry) + kObjectBytes));
  size_t depth = 0;
  for (const auto& [key, value] : entries.entries()) depth = std::max({depth, key.depth(), value.depth()});
  return {Kind::kDict, 0, std::make_shared<Dict>(std::move(entries)), depth + 1};
}

Value Value::of_namespace(std::shared_ptr<Dict> entries) { return {Kind::kNamespace, 0, std::move(entries)}; }

Value Value::of_loop(std::shared_ptr<Loop> loop) { return {Kind::kLoop, 0, std::move(loop)}; }

Value Value::of_generator(Stream stream, size_t held_depth) {
  return {Kind::kGenerator, 0, std::make_shared<Stream>(std::move(stream)), held_depth + 1};
}

Value Value::of_function(Function function, size_t held_depth) {
  return {Kind::kFunction, 0, std::make_shared<Function>(std::move(function)), held_depth + 1};
}

std::string_view Value::type_name() const { return name_of(kind_); }

bool Value::truthy() const {
  if (has_items()) return !items().empty();
  switch (kind_) {
    case Kind::kUndefined:
    case Kind::kNone: return false;
    case Kind::kBoolean:
    case Kind::kInteger:
    case Kind::kString: return bits_ != 0;
    case Kind::kFloat: return number() != 0;
    case Kind::kDict: return !dict().entries().empty();
    default: return true;
  }
}

bool Value::is_same(const Value& other) const {
  return kind_ == other.kind_ && bits_ == other.bits_ && object_ == other.object_;
}

void Value::require_defined() const {
  if (!is(Kind::kUndefined)) return;
  const auto owner = static_cast<Kind>(bits_);
  if (!object_) fault(owner == Kind::kUndefined ? "a value is undefined" : "there is no such element");
  const std::string_view name = static_cast<const Text*>(object_.get())->view().bytes().substr(0, 100);
  if (owner == Kind::kUndefined) fault("'", name, "' is undefined");
  fault("a ", name_of(owner), " has no attribute '", name, "' that a template may use");
}

void Value::refuse(std::string_view expected) const {
  require_defined();
  fault("expected ", expected, ", not ", type_name());
}

void Value::require(Kind kind) const {
  if (!is(kind)) refuse(name_of(kind));
}

int64_t Value::integer() const {
  if (!is_integral()) refuse("int");
  if (unsigned_) not_implemented("computing with an integer beyond 64 bits");
  return bits_;
}

long double Value::exact_number() const {
  if (!is_number()) refuse("a number");
  if (is(Kind::kFloat)) return std::bit_cast<double>(bits_);
  if (object_) return std::strtold(static_cast<const std::string*>(object_.get())->c_str(), nullptr);
  return unsigned_ ? static_cast<long double>(static_cast<uint64_t>(bits_)) : static_cast<long double>(bits_);
}

std::string_view Value::digits() const {
  if (!is(Kind::kInteger) || !object_) return {};
  return *static_cast<const std::string*>(object_.get());
}

TextView Value::text() const {
  require(Kind::kString);
  return static_cast<const Text*>(object_.get())->view().between(0, bits_);
}

const Values& Value::items() const {
  if (!has_items()) refuse("list");
  return *static_cast<const Values*>(object_.get());
}

const Dict& Value::dict() const {
  require(Kind::kDict);
  return *static_cast<const Dict*>(object_.get());
}

Dict& Value::attributes() const {
  require(Kind::kNamespace);
  return *static_cast<Dict*>(object_.get());
}

Stream& Value::generator() const {
  require(Kind::kGenerator);
  return *static_cast<Stream*>(object_.get());
}

const Function& Value::function() const {
  require(Kind::kFunction);
  return *static_cast<const Function*>(object_.get());
}

Loop& Value::loop() const {
  require(Kind::kLoop);
  return *static_cast<Loop*>(object_.get());
}

Value Value::followed_by(TextView more) const {
  const TextView own = text();
  // Others that share the buffer know their own length, so they never see what is appended.
  const bool in_place = growable_ && static_cast<const Text*>(object_.get())->size() == own.size();
  Value result = in_place ? with_markup(false) : of_text(own);
  static_cast<Text*>(result.object_.get())->append(more);
  result.bits_ += static_cast<int64_t>(more.size());
  result.growable_ = true;
  return result;
}

Value Value::with_markup(bool markup) const {
  Value result = *this;
  result.markup_ = markup && is(Kind::kString);
  return result;
}

size_t Dict::position_of(const Value& key) const {
  if (positions_.empty()) {
    if (!key.is(Kind::kString)) hash(key);  // Refuses a list.
    for (size_t i = 0; i < entries_.size(); ++i) {
      if (equal(entries_[i].first, key)) return i;
    }
    return kNowhere;
  }
  for (auto [match, end] = positions_.equal_range(hash(key)); match != end; ++match) {
    Budget::spend_steps();
    if (equal(entries_[match->second].first, key)) return match->second;
  }
  return kNowhere;
}

const Value* Dict::find(const Value& key) const {
  const size_t position = position_of(key);
  return position == kNowhere ? nullptr : &entries_[position].second;
}

void Dict::set(const Value& key, Value value) {
  if (const size_t position = position_of(key); position != kNowhere) {
    entries_[position].second = std::move(value);
    return;
  }
  Budget::spend_bytes(sizeof(Entry) + kObjectBytes);
  entries_.emplace_back(key, std::move(value));
  if (entries_.size() <= kMaxScannedEntries) return;
  for (size_t i = positions_.size(); i < entries_.size(); ++i) positions_.emplace(hash(entries_[i].first), i);
}

}  // namespace aprhost::jinja
