// gated_delta in the WY form: what its kernels pass to each other, and their matrix products.
//
// The batch is cut into tiles of 16 rows, and each tile into pieces. A piece starts with a run, after a row
// that saves its state, and at a row that is not finite, which so reaches no row before it. With S the state
// before a piece, and a row of K, Q and V for each of its rows:
//
//   R = V - decays * K S
//   results = decays * Q S + mixer R
//   S = the last of decays * S + K' (solver R)
//
// Only S passes from piece to piece. All the rest is prepared for all tiles at once.
#pragma once

#include "plugins/backends/cuda/kernels/recurrence.cuh"

namespace aprhost::cuda {

constexpr uint32_t kDeltaTileRows = 16;
constexpr uint32_t kStripColumns = 16;  // Of V, and of the state.

// Lane 4g + t takes rows 2t, 2t + 1, 2t + 8 and 2t + 9 of a tile, which this order makes adjacent.
constexpr uint32_t place_of_row(uint32_t row) { return row % 8 / 2 * 4 + row / 8 * 2 + row % 2; }

// For a tile and a head of keys: the normalised rows of K, which are finite, and then those of Q.
template <uint32_t kDepth>
struct alignas(16) TileKeys {
  float rows[2 * kDeltaTileRows][kDepth + 4];  // The padding avoids bank conflicts.
};

// For a tile and a head. The last index of each array of floats is a place_of_row.
struct alignas(16) TileFactors {
  // Both are zero above the diagonal and between pieces.
  float solver[kDeltaTileRows][kDeltaTileRows];
  float mixer[kDeltaTileRows][kDeltaTileRows];
  float decays[kDeltaTileRows];  // From before its piece until after a row.
  uint32_t piece_ends[kDeltaTileRows];
  uint32_t end_states[kDeltaTileRows];
};

// For a tile, some columns of V.
struct TileStrip {
  // The rows of lane 4g + t. Neither the writers, by column, nor the readers, by lane, conflict.
  __device__ __forceinline__ float4& at(uint32_t column, uint32_t t) { return quads[t][column ^ 2 * t]; }

  float4 quads[4][kStripColumns];
};

struct DeltaTiles {
  Delta delta;
  uint32_t strip_count;  // Of a head.
  TileFactors* factors;  // [tile][head]
  TileStrip* strips;     // [tile][head][strip]
  void* keys;            // TileKeys[tile][head of keys]
};

template <uint32_t kDepth>
void prepare_delta_tiles(Queue& queue, const DeltaTiles& tiles);

// The left factor of a product, 16 x 8, with each value as the sum of two TF32. That keeps 20 bits of it.
class SplitFactor {
 public:
  // Lane 4g + t gives depths 2t and 2t + 1 of row g, and then of row g + 8, just as it holds a result.
  __device__ __forceinline__ SplitFactor(float a, float b, float c, float d)
      : high_{high(a), high(c), high(b), high(d)}, low_{low(a), low(c), low(b), low(d)} {}

  // The lane gives the same depths of column g of the right factor.
  __device__ __forceinline__ void multiply_add(float (&sums)[4], float even, float odd) const {
    ptx::mma_tf32(sums, low_, {high(even), high(odd)});
    ptx::mma_tf32(sums, high_, {low(even), low(odd)});
    ptx::mma_tf32(sums, high_, {high(even), high(odd)});
  }

 private:
  __device__ __forceinline__ static uint32_t high(float x) { return __float_as_uint(x) & 0xFFFFE000; }
  __device__ __forceinline__ static uint32_t low(float x) {
    return __float_as_uint(x - __uint_as_float(high(x)));
  }

  uint4 high_;
  uint4 low_;
};

}  // namespace aprhost::cuda
