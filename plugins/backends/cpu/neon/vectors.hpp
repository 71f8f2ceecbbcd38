// The vector class for dot/.
#pragma once

#include "plugins/backends/cpu/armv8/vectors.hpp"

namespace aprhost::cpu::neon {

struct Neon : armv8::Vectors<Neon> {
  // Arm's cores take two turns on half their pipes for a conversion.
  static constexpr bool kConvertsSlowly = true;
  // 16 integer sums, a line of weights, and four quads of each row.
  static constexpr size_t kTileRows = 4;

  [[gnu::always_inline]] static Ints dot(Ints sums, Words weights, const int8_t* x, size_t quad) {
    const int8x16_t bytes = vreinterpretq_s8_u32(weights);
    const auto quads = generic::load<Neon, int8x16_t>(x);
    switch (quad) {
      case 0: sums = vdotq_laneq_s32(sums, bytes, quads, 0); break;
      case 1: sums = vdotq_laneq_s32(sums, bytes, quads, 1); break;
      case 2: sums = vdotq_laneq_s32(sums, bytes, quads, 2); break;
      default: sums = vdotq_laneq_s32(sums, bytes, quads, 3);
    }
    // Keeps the products in order. Left alone, the compiler copies the sums between registers.
    asm volatile("" : "+w"(sums));
    return sums;
  }
};

}  // namespace aprhost::cpu::neon
