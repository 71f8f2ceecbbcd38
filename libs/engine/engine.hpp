// Steps many sequences through one program. Every command that generates goes through it.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "core/backend.hpp"
#include "libs/engine/draft_budget.hpp"
#include "libs/engine/drafter.hpp"
#include "libs/engine/sampler.hpp"
#include "libs/engine/swap.hpp"

namespace aprhost::engine {

enum class Finish { kStopToken, kDeclined, kMaxTokens, kContextFull, kCancelled };

struct Outcome {
  Finish finish;
  uint32_t cached_prompt_tokens = 0;  // Kept from an earlier request.
  uint32_t drafted_tokens = 0;
  uint32_t accepted_tokens = 0;
};

// The callbacks run inside Engine::step or Engine::cancel, and must not call the engine.
struct Request {
  std::vector<int32_t> prompt;
  uint32_t max_tokens;
  Sampling sampling;
  std::vector<int32_t> stop_tokens;             // They end the reply and are not part of it.
  std::function<bool(int32_t token)> on_token;  // Returning false ends the reply.
  std::function<void(const Outcome& outcome)> on_finish;
};

// Throws kInferenceFailed, with both numbers, unless the context holds the prompt and one more token.
void require_room(size_t prompt_tokens, size_t context_tokens);

// One thread at a time. After `step` has thrown, the engine must not be used again.
class Engine {
 public:
  using RequestId = uint64_t;

  // `program` comes from engine::compile. A drafter works while only one sequence
  // runs, and needs room for kMaxDraftTokens + 1 outputs.
  explicit Engine(std::unique_ptr<core::Program> program, std::unique_ptr<Drafter> drafter = nullptr);

  // Requests start in order, as many at once as the program has sequences.
  RequestId submit(Request request);
  void cancel(RequestId id);

  // Runs one batch: a token for each reply under way, then as much of the prompts as fits. False if there
  // was nothing to do.
  bool step();

  // Goes on with `next`, which has the same graph and limits, and frees the old program. If this throws, the
  // old one keeps running.
  SwapReport swap(std::unique_ptr<core::Program> next, Transfer transfer = Transfer::kMove);
  const core::Program& program() const { return *program_; }

 private:
  struct Job {
    RequestId id;
    Request request;
    Sampler sampler;
    Outcome outcome{};
  };

  // A sequence's place in the cache. It keeps its tokens when its job ends, for a prompt that begins alike.
  struct Slot {
    std::vector<uint32_t> pages;
    std::vector<int32_t> tokens;
    size_t cached_count = 0;  // Tokens whose keys and values are in the cache.
    std::optional<Job> job;
  };

  struct Scheduled {
    Slot* slot;
    size_t row_count;  // Without the draft.
    bool wants_logits;
  };

  void admit();
  void schedule();
  bool propose(Slot& slot);
  void run_batch();
  size_t advance(Slot& slot, size_t first_output);
  std::optional<Finish> emit(Slot& slot, int32_t token);
  static void finish(Slot& slot, Finish finish);

  std::unique_ptr<core::Program> program_;
  std::vector<Slot> slots_;
  std::deque<Job> waiting_;
  RequestId next_id_ = 1;

  std::unique_ptr<Drafter> drafter_;
  RequestId drafter_request_ = 0;  // Whose sequence the drafter follows.
  DraftBudget budget_;

  // The current step.
  std::vector<Scheduled> scheduled_;
  std::vector<int32_t> draft_;  // The last token, then the guesses; empty if none were asked for.
  core::Batch batch_;
  uint32_t top_count_ = 0;
  std::vector<aprh_candidate> top_;
  std::vector<float> logits_;
};

}  // namespace aprhost::engine
