// Shares the rows of a step between the jobs that run.
#pragma once

#include <span>
#include <vector>

#include "libs/engine/cache.hpp"
#include "libs/engine/scheduling/job.hpp"

namespace aprhost::engine {

class RowPlanner {
 public:
  // Fills `scheduled` with the jobs that take part, at least one of `running`, and sets their `row_count`.
  // Replies get a row each, unless their constraints are in debt. The first prompt in line gets at least half
  // of the prompts' rows, and much shorter ones may have the rest.
  void plan(std::span<Job* const> running, const Cache& cache, const aprh_limits& limits,
            std::vector<Job*>& scheduled);

 private:
  void pass_turn(const Job& finished, std::span<Job* const> prompts);

  uint64_t turn_count_ = 0;
};

// After a step in which the model took this long: pays off a part of each job's `mask_debt_seconds`.
void credit_mask_time(std::span<Job* const> running, double model_seconds);

}  // namespace aprhost::engine
