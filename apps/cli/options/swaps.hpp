// --swap-backend: which backend takes over when.
#pragma once

#include <deque>
#include <limits>

#include "apps/cli/command.hpp"
#include "libs/runtime/runner.hpp"

namespace aprhost::app {

Options swap_options();

class SwapPlan {
 public:
  // Throws kBackendUnavailable for a backend that is not installed.
  explicit SwapPlan(const Invocation& invocation);

  // The token count at which the next swap is due.
  size_t next_due() const {
    return pending_.empty() ? std::numeric_limits<size_t>::max() : pending_.front().after_tokens;
  }

  bool is_done() const { return pending_.empty(); }

  // Makes those that are due after `token_count` tokens. One that fails is only warned of.
  void swap_if_due(runtime::Runner& runner, size_t token_count);

  // The backend of the next swap.
  std::string take_next();
  engine::Transfer transfer() const { return transfer_; }

 private:
  struct Entry {
    std::string backend;
    size_t after_tokens;
  };

  engine::Transfer transfer_;
  std::deque<Entry> pending_;
};

}  // namespace aprhost::app
