// Guesses at a sequence's next tokens, which the engine then checks all in one step.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/backend.hpp"
#include "libs/engine/cache.hpp"

namespace aprhost::engine {

constexpr uint32_t kMaxDraftTokens = 15;

class Drafter {
 public:
  virtual ~Drafter() = default;

  // Starts on a new sequence.
  virtual void start(std::span<const int32_t> prompt, const CacheScope& scope) = 0;
  // `tokens` has only grown since the last call. Appends at most `most` guesses to `draft`.
  virtual void propose(std::span<const int32_t> tokens, size_t most, std::vector<int32_t>& draft) = 0;
};

// Guesses that the text goes on as it did after an earlier occurrence of its last few tokens.
std::unique_ptr<Drafter> lookup_drafter();

// Guesses with a smaller model that has the same tokenizer. It proposes only tokens below `token_limit`,
// since the two embeddings may be padded differently.
std::unique_ptr<Drafter> model_drafter(std::unique_ptr<core::Program> program, uint32_t token_limit);

}  // namespace aprhost::engine
