// A request inside the engine.
#pragma once

#include <algorithm>

#include "libs/engine/request.hpp"
#include "libs/engine/sampling/draw.hpp"

namespace aprhost::engine {

// What a client, or one group of a client, has of the engine's slots.
struct Share {
  size_t running_count = 0;
  uint64_t turn = 0;  // Among equal shares, the lowest is served first.
};

// It stays at one address, since the queue and the cache point to it.
struct Job {
  size_t pending_count() const { return sequence.tokens.size() - sequence.cached_count; }
  bool has_replied() const { return sequence.tokens.size() > request.prompt.size(); }
  // A reply that has to be computed again goes with the prompts until it has caught up.
  bool is_replying() const { return has_replied() && pending_count() == 1; }
  bool is_recomputing() const { return sequence.cached_count < reached_count; }
  bool is_scoring() const { return request.scores_prompt && !has_replied(); }
  // The length at which the reply ends at the latest.
  size_t end_length(const aprh_limits& limits) const {
    return std::min<size_t>(limits.max_positions, request.prompt.size() + request.max_tokens);
  }

  // Of the current step.
  bool wants_logits() const { return row_count == pending_count(); }
  // The rows whose logits score the prompt's next token.
  size_t scored_count() const {
    return is_scoring() && !is_recomputing() ? row_count - (wants_logits() ? 1 : 0) : 0;
  }
  size_t output_count() const { return scored_count() + (wants_logits() ? 1 : 0); }

  uint64_t id;  // A later request has a higher one.
  Request request;
  Sampler sampler;
  Sequence sequence;
  Outcome outcome{};
  size_t reached_count = 0;  // The most tokens that have ever been cached after one of its steps.
  bool has_ended = false;
  bool has_failed = false;
  Draw draw{};  // Its latest.

  // For its slot.
  Share* client = nullptr;
  Share* group = nullptr;
  bool is_running = false;
  size_t waiting_length = 0;   // Of its sequence, which a cancelled job loses before it leaves the queue.
  size_t overtaken_count = 0;  // How many others have started while it waited for room.

  // For its rows.
  size_t row_count = 0;          // In the current step, without the draft.
  uint64_t prompt_turn = 0;      // The prompt with the lowest goes first.
  size_t common_count = 0;       // How far it agrees with a sequence in the cache.
  size_t checkpoint = 0;         // A length at which to leave a copy of the sequence in the cache, or zero.
  double mask_debt_seconds = 0;  // What its constraint has taken beyond its share.
};

}  // namespace aprhost::engine
