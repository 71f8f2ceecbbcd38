#include "libs/jinja/loop.hpp"

#include "libs/jinja/builtin.hpp"
#include "libs/jinja/comparison.hpp"

namespace aprhost::jinja {

void Loop::require_open() const {
  if (!source_) not_implemented("using 'loop' after its end");
}

bool Loop::read_ahead() {
  require_open();
  if (reading_) fault("a loop's items depend on the loop itself");
  reading_ = true;
  std::optional<Value> item = source_();
  reading_ = false;
  if (item) ahead_.push_back(std::move(*item));
  return item.has_value();
}

bool Loop::advance() {
  if (ahead_.empty() && !read_ahead()) return false;
  previous_ = std::exchange(current_, std::move(ahead_.front()));
  ahead_.pop_front();
  ++index_;
  return true;
}

size_t Loop::length() {
  while (read_ahead()) Budget::spend_bytes(sizeof(Value));
  return index_ + 1 + ahead_.size();
}

Value Loop::call(Arguments arguments) const {
  require_open();
  if (!recurse_) fault("'loop' can be called only in a loop that is marked recursive");
  return recurse_(std::move(arguments));
}

void Loop::close() {
  source_ = nullptr;
  recurse_ = nullptr;
  ahead_.clear();
  previous_ = current_ = last_changed_ = Value();
}

std::optional<Value> loop_attribute(const Value& value, std::string_view name) {
  Loop& loop = value.loop();
  loop.require_open();
  const auto has_next = [&] { return !loop.ahead_.empty() || loop.read_ahead(); };
  const auto length = [&] { return static_cast<int64_t>(loop.length()); };
  if (name == "index0") return Value::of_integer(loop.index_);
  if (name == "index") return Value::of_integer(loop.index_ + 1);
  if (name == "first") return Value::of_boolean(loop.index_ == 0);
  if (name == "last") return Value::of_boolean(!has_next());
  if (name == "length") return Value::of_integer(length());
  if (name == "revindex") return Value::of_integer(length() - loop.index_);
  if (name == "revindex0") return Value::of_integer(length() - loop.index_ - 1);
  if (name == "depth") return Value::of_integer(loop.depth_ + 1);
  if (name == "depth0") return Value::of_integer(loop.depth_);
  if (name == "previtem" && loop.index_ > 0) return loop.previous_;
  if (name == "nextitem" && has_next()) return loop.ahead_.front();
  if (name == "cycle") {
    return Value::of_function([value](Arguments arguments) {
      if (arguments.values.empty()) fault("loop.cycle needs items");
      return arguments.values[value.loop().index_ % arguments.values.size()];
    });
  }
  if (name == "changed") {
    return Value::of_function([value](Arguments arguments) {
      value.loop().require_open();
      const Value now = Value::of_items(std::move(arguments.values), Kind::kTuple);
      return Value::of_boolean(!equal(std::exchange(value.loop().last_changed_, now), now));
    });
  }
  return std::nullopt;
}

}  // namespace aprhost::jinja
