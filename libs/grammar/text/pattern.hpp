// From a regular expression to an automaton.
#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>

#include "libs/grammar/text/automaton.hpp"

namespace aprhost::grammar {

// The texts in which the expression is found, so only ^ and $ anchor it. For the program's own expressions.
Automaton compile_pattern(std::string_view source, Effort& effort);

// Compiles each expression once. Borrows the effort.
class Patterns {
 public:
  struct Compiled {
    Automaton texts;
    // If not, `texts` has more than those that match: the expression is not regular, or is too large.
    bool is_exact = false;
  };

  explicit Patterns(Effort& effort) : effort_(effort) {}

  // Throws kMalformed if no dialect reads it.
  void check(std::string_view source);
  // Lasts until `clear`.
  const Compiled& operator[](std::string_view source);
  // One of the program's own, which is always exact.
  const Automaton& own(std::string_view source);
  void clear();

 private:
  Effort& effort_;
  std::set<std::string, std::less<>> checked_;
  std::map<std::string, Compiled, std::less<>> compiled_;
  std::map<std::string, Automaton, std::less<>> own_;
};

}  // namespace aprhost::grammar
