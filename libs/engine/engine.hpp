// Steps many sequences through one program. Every command that generates goes through it.
#pragma once

#include <chrono>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "core/backend.hpp"
#include "libs/engine/cache.hpp"
#include "libs/engine/constraint.hpp"
#include "libs/engine/draft_budget.hpp"
#include "libs/engine/drafter.hpp"
#include "libs/engine/sampler.hpp"

namespace aprhost::engine {

enum class Finish { kStopToken, kDeclined, kMaxTokens, kContextFull, kCancelled };

struct Outcome {
  Finish finish;
  uint32_t cached_prompt_tokens = 0;  // Found in the cache, from other requests.
  uint32_t drafted_tokens = 0;
  uint32_t accepted_tokens = 0;
};

// Natural logarithms of the model's own probabilities: before temperature, penalties and constraints.
struct Logprobs {
  int32_t token;
  float chosen;
  std::span<const aprh_candidate> best;  // Best first, with the logarithm as `logit`.
};

// The callbacks run inside Engine::submit, step or cancel, and must not call the engine.
struct Request {
  std::vector<int32_t> prompt;
  uint32_t max_tokens;
  Sampling sampling;
  std::vector<int32_t> stop_tokens;             // They end the reply and are not part of it.
  std::function<bool(int32_t token)> on_token;  // Returning false ends the reply.
  std::function<void(const Outcome& outcome)> on_finish;
  // Called in place of `on_finish` if the backend, sampling, the constraint or `on_token` throws an
  // sdk::Error; other requests go on. Without it, Engine::step throws.
  std::function<void(const sdk::Error& error)> on_error;
  std::shared_ptr<Constraint> constraint;
  // If set, it is called before each `on_token`, with this many of the best tokens.
  std::function<void(const Logprobs& logprobs)> on_logprobs;
  uint32_t top_logprob_count = 0;
  // Then `on_logprobs` is also called for each token of the prompt but the first, and for a stop token. Such
  // a prompt takes nothing from the cache.
  bool scores_prompt = false;
  CacheScope cache_scope;  // Prefixes are shared only between requests whose scopes have the same name.
  // Slots, rows and time are shared fairly between clients, and then between the groups of one client.
  std::string client;
  uint64_t group = 0;  // The choices of one prompt have the same.
  // If set, it is called after each step that leaves a part of the prompt to do.
  std::function<void(size_t computed_tokens)> on_progress;
};

struct Load {
  size_t running_requests;
  size_t waiting_requests;
  size_t running_pages;  // Counted once for each running request that holds them.
  size_t held_pages;     // By running requests, or for prompts that begin like ended ones.
  size_t page_count;
  // In a row, since the last step or swap that succeeded. One fails if the backend throws, or if it gives NaN
  // and no request of the step survives.
  size_t failed_steps;
  uint64_t cache_bytes;       // The budget: what all pages and states take once they are filled.
  uint64_t held_bytes;        // The part of it that is held now.
  uint64_t preemption_count;  // How often a running request has had to give up its slot or its pages.
};

// Throws kInferenceFailed, with both numbers, unless the context holds the prompt and one more token.
void require_room(size_t prompt_tokens, size_t context_tokens);

// One thread at a time. After `step` has thrown, the engine must not be used again.
class Engine {
 public:
  using RequestId = uint64_t;
  using Clock = std::function<std::chrono::steady_clock::time_point()>;

  // `program` comes from engine::compile. A drafter works while only one sequence runs, and needs room for
  // kMaxDraftTokens + 1 outputs. The times that `now` gives decide when it is asked.
  explicit Engine(std::unique_ptr<core::Program> program, std::unique_ptr<Drafter> drafter = nullptr,
                  Clock now = std::chrono::steady_clock::now);

  // Requests start in order, as many at once as the program has sequences. Throws for a prompt that does not
  // fit, or a token outside the vocabulary.
  RequestId submit(Request request);
  // Frees the request's pages at once, unless they are to stay for a prompt that begins alike.
  void cancel(RequestId id, bool keeps_cache = false);

  // Runs one batch: a token for each reply under way, then a chunk of the prompts. False if there was
  // nothing to do.
  bool step();

  // Goes on with `next`, which has the same graph and limits, and frees the old program. If this throws, the
  // old one keeps running.
  SwapReport swap(std::unique_ptr<core::Program> next, Transfer transfer = Transfer::kMove);
  const core::Program& program() const { return *program_; }
  // Gives the program back, even after `step` has thrown.
  std::unique_ptr<core::Program> release() && { return std::move(program_); }
  Load load() const;
  // How many of the request's tokens the cache holds; zero while it waits.
  size_t computed_count(RequestId id) const;

 private:
  struct Job {
    RequestId id;
    Request request;
    Sampler sampler;
    Sequence sequence;
    Outcome outcome{};
    size_t row_count = 0;   // In the current step, without the draft.
    size_t checkpoint = 0;  // A length at which to leave a copy of the sequence in the cache, or zero.
    bool has_ended = false;
    bool has_failed = false;

    size_t pending_count() const { return sequence.tokens.size() - sequence.cached_count; }
    bool has_replied() const { return sequence.tokens.size() > request.prompt.size(); }
    bool wants_logits() const { return row_count == pending_count(); }
    // The rows of the current step whose logits score the prompt's next token.
    size_t scored_count() const {
      if (!request.scores_prompt || has_replied()) return 0;
      return row_count - (wants_logits() ? 1 : 0);
    }
  };

  std::vector<Sequence*> running_sequences();
  void schedule();
  size_t prepare_prompt(Job& job);
  bool propose(Job& job);
  void run_batch();
  bool gave_nan() const;
  std::span<float> logits_of(size_t output);
  bool score_prompt(Job& job, size_t first_output);
  void report(const Request& request, int32_t token) const;
  size_t advance(Job& job, size_t first_output);
  int32_t sample(Job& job, size_t output);
  std::optional<Finish> emit(Job& job, int32_t token) const;
  void finish(Job& job, Finish finish, bool keeps_cache);
  void abandon(Job& job, const sdk::Error& error);

  std::unique_ptr<core::Program> program_;
  Cache cache_;
  std::list<Job> running_;  // Both oldest first.
  std::list<Job> waiting_;
  RequestId next_id_ = 1;
  size_t failed_steps_ = 0;

  std::unique_ptr<Drafter> drafter_;
  RequestId drafter_request_ = 0;  // Whose sequence the drafter follows.
  DraftBudget budget_;
  Clock now_;

  // The current step.
  std::vector<Job*> scheduled_;
  std::vector<int32_t> draft_;  // The last token, then the guesses; empty if none were asked for.
  core::Batch batch_;
  uint32_t top_count_ = 0;
  std::vector<aprh_candidate> top_;
  std::vector<float> logits_;
  std::vector<float> logprobs_;
};

}  // namespace aprhost::engine
