// Rotary positions and their scalings, in one form for every dialect.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace aprhost::model {

struct Rope {
  // A divisor from this on stops its pair. It is the one that GGUF files use.
  static constexpr float kStill = 1e30F;

  // Pairs that turn more than `fast_turns` times in the original length are not stretched, and those that
  // turn less than `slow_turns` times are stretched in full.
  struct Yarn {
    bool operator==(const Yarn&) const = default;

    float fast_turns = 32;
    float slow_turns = 1;
  };

  bool operator==(const Rope&) const = default;

  // Throws kMalformed for impossible values.
  void check(uint32_t head_size) const;
  // Of each pair, in radians per position, for every position of a sequence of `token_count`.
  std::vector<float> frequencies(uint32_t token_count) const;
  // Whether such a sequence takes `long_divisors`.
  bool is_long(uint32_t token_count) const { return !long_divisors.empty() && token_count > original_tokens; }
  // What the turned elements are multiplied by.
  float total_gain() const;

  float base = 10000;  // What both dialects mean when they give none.
  uint32_t width = 0;  // How many elements of a head turn.
  float stretch = 1;   // Of linear scaling or YaRN.
  std::optional<Yarn> yarn;
  std::vector<float> divisors;       // Of each pair's frequency; or empty.
  std::vector<float> long_divisors;  // Take their place in a sequence above the original length; or empty.
  uint32_t original_tokens = 0;      // Only with `yarn` or `long_divisors`.
  float gain = 1;                    // On top of YaRN's own.
};

double yarn_gain(double stretch, double weight = 1);

// The scaling of Llama 3.1: slow pairs are divided by `factor`, fast ones stay, and those between blend.
struct Llama3Scaling {
  std::vector<float> divisors(const Rope& rope) const;

  double factor;
  double low_frequency_factor = 1;
  double high_frequency_factor = 4;
  double original_tokens;
};

}  // namespace aprhost::model
