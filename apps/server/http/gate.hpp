// Bounds how many requests are in progress, or how much memory they hold.
#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "apps/server/http/refusal.hpp"

namespace aprhost::server {

// Thread-safe. Outlives its passes.
class Gate {
 public:
  // Gives its places back when the last copy is reset, on any thread. Do that before the response is
  // complete, or a client's next request could find them still taken.
  using Pass = std::shared_ptr<void>;

  // `unit` follows the limit in the refusal.
  Gate(size_t limit, std::string unit) : limit_(limit), unit_(std::move(unit)) {}

  // Throws a 429 if there are not so many places left.
  Pass enter(size_t places = 1) {
    size_t count = count_;
    do {
      if (places > limit_ - count) {
        throw Refusal(429, sdk::concat("the queue is full, with ", limit_, ' ', unit_, "; try again"), "",
                      "queue_full");
      }
    } while (!count_.compare_exchange_weak(count, count + places));
    return {this, [places](Gate* gate) { gate->count_ -= places; }};
  }

  size_t count() const { return count_; }

 private:
  const size_t limit_;
  const std::string unit_;
  std::atomic<size_t> count_ = 0;
};

}  // namespace aprhost::server
