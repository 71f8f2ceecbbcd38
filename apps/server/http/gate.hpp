// Bounds how many requests are in progress.
#pragma once

#include <atomic>
#include <memory>

#include "apps/server/http/refusal.hpp"

namespace aprhost::server {

// Outlives its passes.
class Gate {
 public:
  // Gives its place back when the last copy is reset, on any thread. Do that before the response is complete,
  // or a client's next request could find the place still taken.
  using Pass = std::shared_ptr<void>;

  explicit Gate(size_t limit) : limit_(limit) {}

  // One thread at a time. Throws a 429 if all places are taken.
  Pass enter() {
    if (count_ >= limit_) {
      throw Refusal(429, sdk::concat("the queue is full, with ", limit_, " requests in progress; try again"),
                    "", "queue_full");
    }
    ++count_;
    return {this, [](Gate* gate) { --gate->count_; }};
  }

  size_t count() const { return count_; }

 private:
  const size_t limit_;
  std::atomic<size_t> count_ = 0;
};

}  // namespace aprhost::server
