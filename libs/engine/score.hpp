// The logits at every position of a fixed sequence of tokens.
#pragma once

#include <functional>
#include <span>

#include "libs/engine/cache.hpp"

namespace aprhost::engine {

// Receives one step's logits, [rows, vocabulary].
using LogitsReceiver = std::function<void(std::span<const float> logits)>;

// One sequence from position 0 on. Borrows the program, and overwrites what its cache held.
class Scorer {
 public:
  // `token_count` is the length of the whole sequence, on which every position of a LongRoPE model depends.
  Scorer(core::Program& program, size_t token_count) : program_(&program), cache_(program) {
    cache_.grow_to(sequence_, token_count);
  }

  // Appends the tokens, in steps of as many rows as the program can give logits for.
  void feed(std::span<const int32_t> tokens, const LogitsReceiver& receive,
            const core::Observer& observer = {});
  // Goes on with `next`, which has the same graph and limits.
  SwapReport swap(core::Program& next, Transfer transfer);

 private:
  core::Program* program_;
  Cache cache_;
  Sequence sequence_;
  core::Batch batch_;
  std::vector<float> logits_;
};

}  // namespace aprhost::engine
