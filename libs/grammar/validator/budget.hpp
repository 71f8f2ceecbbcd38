// A reply is checked between two steps of the engine, so all work on it is counted.
#pragma once

#include <cstdint>

#include "aprhost/sdk/error.hpp"

namespace aprhost::grammar::validation {

// A step is a few nanoseconds, or a byte or two that are kept.
class Budget {
 public:
  static constexpr uint64_t kMaxSteps = 40'000'000;

  // False past the limit.
  bool try_spend(uint64_t steps) { return (spent_ += steps) <= kMaxSteps; }

  // Throws kBadArgument past the limit.
  void spend(uint64_t steps) {
    if (!try_spend(steps))
      sdk::fail(sdk::Status::kBadArgument, "checking it takes more than ", kMaxSteps, " steps");
  }

 private:
  uint64_t spent_ = 0;
};

}  // namespace aprhost::grammar::validation
