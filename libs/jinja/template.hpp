// A Jinja template, rendered as the environment of transformers' apply_chat_template does it.
#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "libs/jinja/value.hpp"

namespace aprhost::jinja {

struct Program;

// Sees the output so far, and what is about to follow it. It may throw what is no sdk::Error, to stop there.
using OutputWatcher = std::function<void(std::string_view written, std::string_view more)>;

// Immutable and thread-safe. Errors start with the line.
class Template {
 public:
  // Throws kCannotLoad.
  explicit Template(std::string_view source);

  // Throws kBadArgument if the template calls raise_exception, kCannotLoad if it needs something that is not
  // implemented, and otherwise kFailed, as a LimitPassed if that is the cause.
  Text render(const Dict& variables, const Limits& limits = {}, const OutputWatcher& watcher = {}) const;
  // False if the variable cannot have any effect.
  bool mentions(std::string_view variable) const;

 private:
  std::shared_ptr<const Program> program_;
};

}  // namespace aprhost::jinja
