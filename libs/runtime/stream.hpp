// The events of one request, for a caller that pulls them.
#pragma once

#include <memory>
#include <vector>

#include "libs/runtime/runner.hpp"

namespace aprhost::runtime {

// For one thread at a time, but for `cancel`. Between two calls of `pull` the caller may use the runner in
// any way. If it has no other user, the engine stands still meanwhile.
class Stream {
 public:
  // Borrows `runner`.
  Stream(Runner& runner, Plan plan);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  // Cancels what has not ended.
  ~Stream();

  // The events that have come since the last call. If there are none yet, it first advances by one step,
  // which may yield none either.
  std::vector<Event> pull();
  // Whether the last event of every choice has been pulled.
  bool has_ended() const { return unfinished_count_ == 0; }
  void cancel() { runner_.cancel(ticket_); }

 private:
  class Inbox;

  Runner& runner_;
  std::shared_ptr<Inbox> inbox_;
  uint32_t unfinished_count_;
  Runner::Ticket ticket_;
};

// Waits for the reply of each choice.
std::vector<Reply> answer(Runner& runner, Plan plan);

}  // namespace aprhost::runtime
