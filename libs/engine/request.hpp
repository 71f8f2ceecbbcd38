// What is asked of the engine, and what it answers.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "aprhost/sdk/error.hpp"
#include "libs/engine/cache/sequence.hpp"
#include "libs/engine/constraint.hpp"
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
  // If set, it is called after each step that gets further in the prompt and leaves a part of it to do.
  std::function<void(size_t computed_tokens)> on_progress;
};

}  // namespace aprhost::engine
