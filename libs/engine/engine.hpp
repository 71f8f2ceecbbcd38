// Steps many sequences through one program. Every command that generates goes through it.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "core/backend.hpp"
#include "libs/engine/cache.hpp"
#include "libs/engine/clock.hpp"
#include "libs/engine/request.hpp"
#include "libs/engine/sampling/drawer.hpp"
#include "libs/engine/scheduling/admission.hpp"
#include "libs/engine/scheduling/row_planner.hpp"
#include "libs/engine/scheduling/speculation.hpp"

namespace aprhost::engine {

struct Load {
  size_t running_requests;
  size_t waiting_requests;  // Those that were preempted too.
  size_t running_pages;     // Counted once for each running request that holds them.
  size_t held_pages;        // By requests, or for prompts that begin like ended ones.
  size_t page_count;
  // In a row, since the last step or swap that succeeded. One fails if the backend throws, or if it gives NaN
  // and no request of the step survives.
  size_t failed_steps;
  uint64_t cache_bytes;       // The budget: what all pages and states take once they are filled.
  uint64_t held_bytes;        // The part of it that is held now.
  uint64_t preemption_count;  // How often a running request has had to wait again.
  uint32_t context_tokens;    // Only a swap changes it.
};

// Throws kInferenceFailed, with both numbers, unless the context holds the prompt and one more token.
void require_room(size_t prompt_tokens, size_t context_tokens);

// One thread at a time. After `step` has thrown, the engine must not be used again.
class Engine {
 public:
  using RequestId = uint64_t;
  using Clock = engine::Clock;

  // `program` comes from engine::compile. A drafter works while only one sequence runs, and needs room for
  // kMaxDraftTokens + 1 outputs. The times that `now` gives decide when it is asked, and when a request with
  // a slow constraint sits out a step.
  explicit Engine(std::unique_ptr<core::Program> program, std::unique_ptr<Drafter> drafter = nullptr,
                  Clock now = std::chrono::steady_clock::now, Retention retention = Retention::kRecent);

  // A request starts when it is its turn and the cache has room. It may be preempted and resumed, which its
  // callbacks do not notice. Throws for a prompt that does not fit, or a token outside the vocabulary.
  RequestId submit(Request request);
  // Frees the request's pages at once, unless they are to stay for a prompt that begins alike.
  void cancel(RequestId id, bool keeps_cache = false);

  // Runs one batch: a token for the replies under way, then a chunk of the prompts. False if there was
  // nothing to do.
  bool step();

  // Goes on with `next`, which comes from compile_like, and frees the old program. Throws if a request is
  // longer than its context. If this throws, the old one keeps running.
  SwapReport swap(std::unique_ptr<core::Program> next, Transfer transfer = Transfer::kMove);
  const core::Program& program() const { return *program_; }
  // Gives the program back, even after `step` has thrown.
  std::unique_ptr<core::Program> release() && { return std::move(program_); }
  Load load() const;

 private:
  // engine.cpp
  void schedule();
  void run();
  void run_batch();
  void erase(Job& job);

  // post_process.cpp
  void post_process();
  void draw_first_tokens();
  size_t take_results(Job& job, size_t first_output);
  bool gave_nan() const;
  std::span<float> logits_of(size_t output);
  void score_prompt(Job& job, size_t first_output);
  size_t advance(Job& job, size_t first_output);
  void commit(Job& job, size_t added_count, size_t kept_count);
  int32_t sample(Job& job, size_t output, bool is_drawn);
  std::optional<Finish> emit(Job& job, int32_t token) const;
  void finish(Job& job, Finish finish, bool keeps_cache);
  void abandon(Job& job, const sdk::Error& error);

  std::unique_ptr<core::Program> program_;
  Clock now_;
  std::map<RequestId, Job> jobs_;
  RequestId next_id_ = 1;
  size_t failed_steps_ = 0;
  Cache cache_;
  Admission admission_;
  RowPlanner row_planner_;
  Speculation speculation_;
  Drawer drawer_;

  // The current step.
  std::vector<Job*> scheduled_;
  core::Batch batch_;
  double model_seconds_ = 0;
  std::optional<sdk::Error> backend_error_;
  uint32_t top_count_ = 0;
  std::vector<aprh_candidate> top_;
  std::vector<float> logits_;
  std::vector<Drawer::Row> drawn_rows_;
};

}  // namespace aprhost::engine
