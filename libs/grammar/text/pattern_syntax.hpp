// Reading the regular expressions of JSON Schema, which are ECMAScript's.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "libs/grammar/effort.hpp"
#include "libs/grammar/text/char_set.hpp"

namespace aprhost::grammar {

struct Expression {
  enum class Kind : uint8_t { kSequence, kChoice, kRepeat, kCharacter, kStart, kEnd, kBoundary, kNoBoundary };
  static constexpr uint32_t kUnbounded = UINT32_MAX;

  Kind kind = Kind::kSequence;
  std::vector<Expression> parts;
  CharSet characters;
  uint32_t least = 0;  // Of a repeat.
  uint32_t most = 0;
};

// A text matches if `body` is found in it, every one of `required` and none of `forbidden`. Those two come
// from lookaheads after a leading ^.
struct PatternSyntax {
  Expression body;
  std::vector<Expression> required;
  std::vector<Expression> forbidden;
  bool is_exact = true;        // If not, other lookarounds were left out, or back references match anything.
  bool is_unreadable = false;  // It has flags or other syntax of some dialect, and the above mean nothing.
};

// Validators disagree on \d, \w, \s and the dot outside ASCII. What matches the result matches in all of
// them. Throws kMalformed, naming what is wrong.
PatternSyntax parse_pattern(std::string_view source, Effort& effort);

}  // namespace aprhost::grammar
