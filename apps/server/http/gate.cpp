#include "apps/server/http/gate.hpp"

#include <algorithm>

#include "apps/server/http/refusal.hpp"

namespace aprhost::server {

Gate::Pass Gate::enter(const std::string& client, size_t places) {
  {
    const std::lock_guard lock(mutex_);
    if (!has_room(client, places)) {
      throw Refusal(429, sdk::concat("the queue is full, with ", limit_, ' ', unit_, "; try again"), "",
                    "queue_full");
    }
    counts_[client] += places;
    count_ += places;
  }
  return {this, [client, places](Gate* gate) { gate->leave(client, places); }};
}

size_t Gate::count() const {
  const std::lock_guard lock(mutex_);
  return count_;
}

bool Gate::has_room(const std::string& client, size_t places) const {
  if (count_ + places <= limit_) return true;
  size_t most_of_another = 0;
  for (const auto& [name, held] : counts_) {
    if (name != client) most_of_another = std::max(most_of_another, held);
  }
  return count_ - most_of_another + places <= limit_ / 4;
}

void Gate::leave(const std::string& client, size_t places) {
  const std::lock_guard lock(mutex_);
  count_ -= places;
  if ((counts_[client] -= places) == 0) counts_.erase(client);
}

}  // namespace aprhost::server
