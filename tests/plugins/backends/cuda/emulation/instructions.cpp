// The f16 and tensor core instructions. Lane 4g + t holds the fragments that the PTX manual gives it for
// mma.m16n8k16 and mma.m16n8k32.
#include "tests/plugins/backends/cuda/emulation/grid.hpp"

namespace aprhost::cuda::ptx {
namespace {

using emulation::kWarpLanes;
using emulation::Operands;

// Register i of a lane holds row g + 8 (i % 2) of A, or column g of B, at kPacked depths from
// kPacked (t + 4 (i / 2)) on for A and from kPacked (t + 4 i) on for B.
template <class Factor, class Sum, unsigned kPacked, unsigned kDepth, class Unpack>
void multiply(Operands (&lanes)[kWarpLanes], Unpack unpack) {
  Factor a[16][kDepth];
  Factor b[8][kDepth];
  for (unsigned lane = 0; lane < kWarpLanes; ++lane) {
    for (unsigned part = 0; part < kDepth / kPacked / 4; ++part) {
      for (unsigned i = 0; i < kPacked; ++i) {
        const unsigned depth = kPacked * (lane % 4 + 4 * part) + i;
        a[lane / 4][depth] = unpack(lanes[lane].a[2 * part], i);
        a[lane / 4 + 8][depth] = unpack(lanes[lane].a[2 * part + 1], i);
        b[lane / 4][depth] = unpack(lanes[lane].b[part], i);
      }
    }
  }
  for (unsigned lane = 0; lane < kWarpLanes; ++lane) {
    for (unsigned i = 0; i < 4; ++i) {
      const Factor* row = a[lane / 4 + i / 2 * 8];
      const Factor* column = b[lane % 4 * 2 + i % 2];
      // A device does not say in which order it adds. This one makes vectors.
      Sum sums[4] = {};
      if constexpr (std::is_integral_v<Sum>) {
        for (unsigned k = 0; k < kDepth; ++k) sums[0] += row[k] * column[k];
      } else {
        for (unsigned k = 0; k < kDepth; k += 4) {
          for (unsigned j = 0; j < 4; ++j) sums[j] += row[k + j] * column[k + j];
        }
      }
      const Sum total = std::bit_cast<Sum>(lanes[lane].c[i]) + ((sums[0] + sums[2]) + (sums[1] + sums[3]));
      lanes[lane].c[i] = std::bit_cast<uint32_t>(total);
    }
  }
}

template <unsigned kDepth>
void multiply_bytes(Operands (&lanes)[kWarpLanes]) {
  multiply<int16_t, int32_t, 4, kDepth>(
      lanes, [](uint32_t word, unsigned i) { return static_cast<int32_t>(word << (24 - 8 * i)) >> 24; });
}

// A byte with its top bit flipped is 128 less, so the sums of B make up the difference.
void multiply_unsigned_bytes(Operands (&lanes)[kWarpLanes]) {
  int32_t sums[8] = {};
  for (unsigned lane = 0; lane < kWarpLanes; ++lane) {
    for (uint32_t& word : lanes[lane].a) word ^= 0x80808080;
    for (const uint32_t word : lanes[lane].b)
      sums[lane / 4] = __dp4a(static_cast<int>(word), 0x01010101, sums[lane / 4]);
  }
  multiply_bytes<32>(lanes);
  for (unsigned lane = 0; lane < kWarpLanes; ++lane) {
    for (unsigned i = 0; i < 4; ++i) lanes[lane].c[i] += 128 * sums[lane % 4 * 2 + i % 2];
  }
}

void multiply_halves(Operands (&lanes)[kWarpLanes]) {
  multiply<float, float, 2, 16>(lanes, [](uint32_t word, unsigned i) { return widen_half(word >> 16 * i); });
}

void spread_matrices(Operands (&lanes)[kWarpLanes]) {
  for (unsigned lane = 0; lane < kWarpLanes; ++lane) {
    for (unsigned i = 0; i < 4; ++i) lanes[lane].c[i] = lanes[8 * i + lane / 4].a[lane % 4];
  }
}

void spread_transposed_matrices(Operands (&lanes)[kWarpLanes]) {
  for (unsigned lane = 0; lane < kWarpLanes; ++lane) {
    for (unsigned i = 0; i < 4; ++i) {
      const auto half = [&](unsigned row) {
        return lanes[8 * i + row].a[lane / 8] >> lane / 4 % 2 * 16 & 0xFFFF;
      };
      lanes[lane].c[i] = half(lane % 4 * 2) | half(lane % 4 * 2 + 1) << 16;
    }
  }
}

void multiply_tf32(Operands (&lanes)[kWarpLanes]) {
  multiply<float, float, 1, 8>(lanes,
                               [](uint32_t word, unsigned) { return __uint_as_float(word & 0xFFFFE000); });
}

template <class Sum>
void mma(emulation::Instruction instruction, Sum (&c)[4], uint4 a, uint2 b, int line) {
  Operands& mine = emulation::operands();
  mine = {{a.x, a.y, a.z, a.w}, {b.x, b.y}};
  std::memcpy(mine.c, c, sizeof c);
  emulation::execute(instruction, line);
  std::memcpy(c, mine.c, sizeof c);
}

uint4 spread(emulation::Instruction instruction, const void* row, int line) {
  uint32_t own[4] = {};
  mma(instruction, own, *static_cast<const uint4*>(row), {}, line);
  return {own[0], own[1], own[2], own[3]};
}

}  // namespace

uint4 load_matrices(const void* row, int line) { return spread(spread_matrices, row, line); }

uint4 load_transposed_matrices(const void* row, int line) {
  return spread(spread_transposed_matrices, row, line);
}

uint32_t round_to_halves(float low, float high) {
  return sdk::float_to_f16(low) | uint32_t{sdk::float_to_f16(high)} << 16;
}

// The product is exact in a float. The sum is rounded twice, which only rarely differs from once.
uint32_t fma_halves(uint32_t a, uint32_t b, uint32_t c) {
  return round_to_halves(widen_half(a) * widen_half(b) + widen_half(c),
                         widen_half(a >> 16) * widen_half(b >> 16) + widen_half(c >> 16));
}

void mma_bytes(int32_t (&c)[4], uint32_t a0, uint32_t a1, uint32_t b, int line) {
  mma(multiply_bytes<16>, c, {a0, a1}, {b}, line);
}

void mma_bytes(int32_t (&c)[4], uint4 a, uint2 b, int line) { mma(multiply_bytes<32>, c, a, b, line); }

void mma_tf32(float (&c)[4], uint4 a, uint2 b, int line) { mma(multiply_tf32, c, a, b, line); }

void mma_unsigned_bytes(int32_t (&c)[4], uint4 a, uint2 b, int line) {
  mma(multiply_unsigned_bytes, c, a, b, line);
}

void mma_halves(float (&c)[4], uint4 a, uint2 b, int line) { mma(multiply_halves, c, a, b, line); }

}  // namespace aprhost::cuda::ptx
