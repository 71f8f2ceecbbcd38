// The texts that a sketch computes, and their right logits. All sequences are copies of two texts, so the
// interpreter, which is `reference`, computes each position once.
#pragma once

#include <array>
#include <optional>

#include "core/backend.hpp"
#include "libs/probe/sketch.hpp"
#include "libs/seeded/random.hpp"

namespace aprhost::probe {

class Exercise {
 public:
  static constexpr uint32_t kSequences = 9;
  // It alone has the second text, of 8 tokens, and the short frequencies of long_rope.
  static constexpr uint32_t kShortSequence = 1;

  // Some rows of a sequence, of which the last want logits.
  struct Part {
    uint32_t sequence;
    uint32_t position;
    uint32_t count;
    uint32_t output_count = count;
  };
  // Of one row, relative to the length of its logits. Infinite if it has a NaN or a token that does not
  // exist.
  struct Error {
    double size = 0;
    double allowed = 0;
  };

  Exercise(sdk::Graph graph, uint32_t thread_count);

  // With places for all sequences, and no room for rows yet.
  const aprh_limits& limits() const { return limits_; }
  // Gives the first error that rounding does not explain, or else the largest. `top_count` is as in
  // aprh_output.
  Error step(core::Program& program, const std::vector<Part>& parts, uint32_t top_count);

 private:
  static constexpr uint32_t kPages = (kSketchPositions + sdk::kPageTokens - 1) / sdk::kPageTokens;

  std::vector<int32_t> usable_tokens() const;
  core::Places places_of(uint32_t sequence, uint32_t length) const;
  core::Batch batch_of(const std::vector<Part>& parts) const;
  core::Batch both_texts() const;
  double allowed_error(size_t row, double error);

  sdk::Graph graph_;
  aprh_limits limits_;
  std::array<uint32_t, kSequences> slots_;
  std::array<uint32_t, kSequences * kPages> pages_;
  std::array<std::vector<int32_t>, 2> texts_;
  std::array<uint32_t, 2> lengths_;      // After which each text repeats.
  seeded::Floats expected_;              // [the sum of `lengths_`, vocabulary]
  std::vector<double> rounding_errors_;  // By row of that, once they are needed.
};

}  // namespace aprhost::probe
