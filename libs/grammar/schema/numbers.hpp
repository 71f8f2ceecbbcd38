// The JSON numbers within bounds, as text.
#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "libs/grammar/json_types.hpp"
#include "libs/grammar/text/pattern.hpp"

namespace aprhost::grammar {

struct Multiple {
  auto operator<=>(const Multiple&) const = default;

  double of;  // Taken as the decimal that it prints as, so 19.99 is a multiple of 0.01.
  bool holds = true;
};

// Both ends are included. A long double holds every double and every 64-bit integer exactly.
struct NumberRange {
  void narrow(const NumberRange& other);
  bool holds(long double value) const;

  long double least = -std::numeric_limits<long double>::infinity();
  long double most = std::numeric_limits<long double>::infinity();
  std::vector<Multiple> multiples;
};

// The nearest value past an exclusive bound that a reader of JSON tells from it. `direction` is 1 or -1.
long double just_past(long double bound, int direction);

// They are in range whether read exactly or as doubles. The count of digits is limited, so that a model
// cannot go on for ever, and only a number without bounds has an exponent. `types` are kInteger, kFraction or
// both. A multiple whose automaton is too large is not enforced.
Automaton number_texts(NumberRange range, Types types, Patterns& patterns, Effort& effort);

}  // namespace aprhost::grammar
