// From whole rows of logits to tokens, on the host's pool: log-probabilities, the constraint, the sampler.
#pragma once

#include <span>
#include <vector>

#include "core/backend.hpp"
#include "libs/engine/clock.hpp"
#include "libs/engine/scheduling/job.hpp"

namespace aprhost::engine {

// It calls none of a request's callbacks, and holds no threads between its own calls.
class Drawer {
 public:
  struct Row {
    Job* job;
    std::span<float> logits;
  };

  explicit Drawer(const core::Program& program);

  // Sets each job's `draw`, and overwrites the logits. Several rows get a thread each, and a single row is
  // divided among the threads.
  void draw(std::span<const Row> rows, const Clock& now);
  // The result lasts until the next call.
  const Draw& score(const Request& request, std::span<const float> logits, int32_t token);

 private:
  struct alignas(128) Scratch {
    Passes passes;
    std::vector<float> logprobs;
  };

  static void draw_one(const Row& row, const Clock& now, Scratch& scratch, const Workers& workers) noexcept;
  static void add_logprobs(const Request& request, Draw& draw, Scratch& scratch, const Workers& workers);

  std::vector<Scratch> scratch_;  // By thread.
  uint32_t row_thread_count_;     // For a single row.
  Draw scored_;
};

}  // namespace aprhost::engine
