// Bounds how many requests are in progress, or how much memory they hold.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

namespace aprhost::server {

// One client alone may take all the places. So that it cannot shut the others out, those may together always
// have a quarter of the limit, even on top of it. Thread-safe, and outlives its passes.
class Gate {
 public:
  // Gives its places back when the last copy is reset, on any thread. Do that before the response is
  // complete, or a client's next request could find them still taken.
  using Pass = std::shared_ptr<void>;

  // `unit` follows the limit in the refusal.
  Gate(size_t limit, std::string unit) : limit_(limit), unit_(std::move(unit)) {}

  // Throws a 429 if there are not so many places for this client.
  Pass enter(const std::string& client, size_t places = 1);
  size_t count() const;

 private:
  bool has_room(const std::string& client, size_t places) const;
  void leave(const std::string& client, size_t places);

  const size_t limit_;
  const std::string unit_;
  mutable std::mutex mutex_;
  size_t count_ = 0;
  std::map<std::string, size_t> counts_;  // Of the clients that have any places.
};

}  // namespace aprhost::server
