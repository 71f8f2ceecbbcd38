// A Jinja template, rendered as the environment of transformers' apply_chat_template does it.
#pragma once

#include <memory>
#include <string_view>

#include "libs/jinja/value.hpp"

namespace aprhost::jinja {

struct Program;

// Immutable and thread-safe. Errors start with the line.
class Template {
 public:
  // Throws kCannotLoad.
  explicit Template(std::string_view source);

  // Throws kBadArgument if the template calls raise_exception, kCannotLoad if it needs something that is not
  // implemented, and otherwise kFailed.
  Text render(const Dict& variables, const Limits& limits = {}) const;
  // False if the variable cannot have any effect.
  bool mentions(std::string_view variable) const;

 private:
  std::shared_ptr<const Program> program_;
};

}  // namespace aprhost::jinja
