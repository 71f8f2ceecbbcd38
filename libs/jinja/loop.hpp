// The `loop` variable of a for statement.
#pragma once

#include <deque>

#include "libs/jinja/value.hpp"

namespace aprhost::jinja {

// Reads ahead only when asked, as Jinja does: the condition of a loop may depend on what its body sets.
class Loop {
 public:
  // `recurse` is empty unless the loop is recursive. Both are called only until close().
  Loop(Stream source, Function recurse, int64_t depth)
      : source_(std::move(source)), recurse_(std::move(recurse)), depth_(depth) {}

  // Moves to the next item. False at the end.
  bool advance();
  const Value& current() const { return current_; }
  size_t length();
  Value call(Arguments arguments) const;
  // Lets go of every value: a template can keep `loop` in a namespace beyond its statement.
  void close();

 private:
  friend std::optional<Value> loop_attribute(const Value& value, std::string_view name);
  bool read_ahead();
  void require_open() const;

  Stream source_;
  Function recurse_;
  int64_t depth_;
  int64_t index_ = -1;
  bool reading_ = false;
  std::deque<Value> ahead_;
  Value previous_;
  Value current_ = Value::undefined();
  Value last_changed_;
};

std::optional<Value> loop_attribute(const Value& value, std::string_view name);

}  // namespace aprhost::jinja
