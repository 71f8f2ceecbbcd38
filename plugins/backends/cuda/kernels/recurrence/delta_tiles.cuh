// gated_delta in the WY form: what its kernels pass to each other.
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

#include "plugins/backends/cuda/kernels/recurrence/recurrence.cuh"
#include "plugins/backends/cuda/kernels/recurrence/split_halves.cuh"

namespace aprhost::cuda {

constexpr uint32_t kDeltaTileRows = 16;
constexpr uint32_t kStripColumns = 16;  // Of V, and of the state.

// Lane 4g + t takes rows 2t, 2t + 1, 2t + 8 and 2t + 9 of a tile, which this order makes adjacent.
constexpr uint32_t place_of_row(uint32_t row) { return row % 8 / 2 * 4 + row / 8 * 2 + row % 2; }

// For a tile and a head of keys: the normalised rows of K, which are finite, and then those of Q.
template <uint32_t kDepth>
using TileKeys = SplitMatrix<2 * kDeltaTileRows, kDepth>;

// For a tile and a head.
struct TileFactors {
  // The solver and then the mixer. Both are zero above the diagonal and between pieces, and at most 1.
  SplitMatrix<2 * kDeltaTileRows, kDeltaTileRows> matrices;
  float decays[kDeltaTileRows];  // From before its piece until after a row. By place_of_row.
  uint32_t piece_ends[kDeltaTileRows];
  uint32_t end_states[kDeltaTileRows];
};

// The larger of `peak` and a magnitude that is finite.
__device__ __forceinline__ float finite_peak(float peak, float value) {
  return is_finite_value(value) ? fmaxf(peak, fabsf(value)) : peak;
}

// For a tile, some columns of V.
struct TileStrip {
  // The rows of lane 4g + t. Neither the writers, by column, nor the readers, by lane, conflict.
  __device__ __forceinline__ float4& at(uint32_t column, uint32_t t) { return quads[t][column ^ 2 * t]; }

  float4 quads[4][kStripColumns];
  float peaks[kStripColumns];  // The finite_peak of each column.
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

}  // namespace aprhost::cuda
