// Limits what a reply may say next.
#pragma once

#include <cstdint>
#include <span>

namespace aprhost::engine {

// Follows one reply, and what it throws ends that reply alone. Its calls never overlap, but `mask` may run on
// any thread, beside the masks of other replies. So what constraints share must be thread-safe.
class Constraint {
 public:
  virtual ~Constraint() = default;
  // Sets the logits of the tokens that may not come next to -infinity, and leaves at least one. It may
  // raise the logit of an allowed token that stands in for a forbidden one.
  virtual void mask(std::span<float> logits) = 0;
  // A token that the last mask allowed has been drawn. Stop tokens are not reported.
  virtual void accept(int32_t token) = 0;
};

}  // namespace aprhost::engine
