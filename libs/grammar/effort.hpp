// A small schema can describe a huge automaton or a long search, so all work on one is counted.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "aprhost/sdk/error.hpp"

namespace aprhost::grammar {

// A step is a few nanoseconds, or a few bytes that are kept.
class Effort {
 public:
  static constexpr uint64_t kMaxSteps = 40'000'000;

  Effort() = default;
  // `work` is a literal, and begins the message.
  explicit Effort(const char* work) : work_(work) {}

  // False past the limit.
  bool try_spend(uint64_t steps) { return (spent_ += steps) <= limit_; }
  // Throws kBadArgument past the limit.
  void spend(uint64_t steps) {
    if (!try_spend(steps)) sdk::fail(sdk::Status::kBadArgument, work_, " takes more than ", limit_, " steps");
  }
  uint64_t spent() const { return spent_; }

  // What work that only tightens a mask may take, if it asks for `steps`. All such work together leaves
  // enough for the work that must be done.
  uint64_t spare(uint64_t steps) const {
    return std::min(steps, std::max<uint64_t>(limit_ / 2 - std::min(spent_, limit_ / 2), 8'000) / 2);
  }

  // Runs such work, which is given an Effort of its own. Empty if that runs out.
  template <class Work>
  auto attempt(uint64_t steps, const Work& work) -> std::optional<decltype(work(*this))> {
    Effort own;
    own.limit_ = spare(steps);
    std::optional<decltype(work(*this))> result;
    try {
      result = work(own);
    } catch (const sdk::Error&) {
      if (own.spent_ <= own.limit_) throw;
    }
    spend(std::min(own.spent_, own.limit_));
    return result;
  }

 private:
  const char* work_ = "too complex: compiling";
  uint64_t spent_ = 0;
  uint64_t limit_ = kMaxSteps;
};

}  // namespace aprhost::grammar
