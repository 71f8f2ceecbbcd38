// Decides when a drafter is asked, and holds its guesses during a step.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "libs/engine/clock.hpp"
#include "libs/engine/drafter.hpp"
#include "libs/engine/scheduling/draft_budget.hpp"
#include "libs/engine/scheduling/job.hpp"

namespace aprhost::engine {

class Speculation {
 public:
  // Without a drafter it never guesses.
  explicit Speculation(std::unique_ptr<Drafter> drafter) : drafter_(std::move(drafter)) {}

  // Before each step. It guesses only for a job that runs alone.
  void propose(std::span<Job* const> running, const Cache& cache, const aprh_limits& limits,
               const Clock& now);
  // The job's last token, then the guesses; empty if none were asked for.
  std::span<const int32_t> rows() const { return rows_; }
  // After each step.
  void record(double model_seconds, size_t token_count);
  // The times of one backend say nothing of the next.
  void forget_times() { budget_ = {}; }

 private:
  std::unique_ptr<Drafter> drafter_;
  uint64_t followed_id_ = 0;  // Whose sequence the drafter follows.
  DraftBudget budget_;

  // The current step.
  bool could_guess_ = false;
  std::vector<int32_t> rows_;
  double drafter_seconds_ = 0;
};

}  // namespace aprhost::engine
