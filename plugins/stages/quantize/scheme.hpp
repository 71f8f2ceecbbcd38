// What the search for scales is asked and what it answers. Data only: each instruction set includes it.
#pragma once

#include <cstdint>

namespace aprhost::quantize {

// The search takes this many values at a time: one block of a K type, or eight of the others.
constexpr int kSpanValues = 256;

enum class Levels {
  kSigned,  // scale * q
  kOffset,  // scale * q + offset
  kIq4,     // scale * kIq4Levels[q]
};

// `count` evenly spaced numbers.
struct Sweep {
  float first;
  float step;
  int count;
};

struct Scheme {
  Levels levels;
  int group_values;  // That share a scale: 16 or 32.
  int lowest;        // The range of the levels.
  int highest;
  // The range of a group's scale and offset as multiples of the block's. Zeros if each group has its own f16.
  int lowest_multiple;
  int highest_multiple;
  // The trials: how far beyond the outermost level they put the group's outermost value, in levels.
  Sweep overshoot;
};

struct Codes {
  uint8_t values[kSpanValues];  // The index of each value's level.
  // Of each group: numbers that f16 holds exactly (or too large for it), or else whole multiples.
  float scales[16];
  float offsets[16];
  // What the multiples are of. The offsets' unit is subtracted.
  float scale_unit;
  float offset_unit;
};

// `values` are kSpanValues finite numbers below kMaxMagnitude. `importance` is null, or says how many times
// the error of each counts, at least once. Every version gives the same result.
using Search = void(const Scheme& scheme, const float* values, const float* importance, Codes& codes);
constexpr float kMaxMagnitude = 1e12F;

namespace baseline {
Search search;
}
namespace avx2 {
Search search;
}

}  // namespace aprhost::quantize
