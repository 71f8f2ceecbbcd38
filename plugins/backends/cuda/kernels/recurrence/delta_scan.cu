// The part of gated_delta's WY form that passes the state from piece to piece, and the norm and gate after
// it. A few warps keep a strip of one head's state, transposed, as the sums of the tensor cores, each a part
// of its depths. In that form it is also a left factor, so it never leaves the registers. What the next piece
// need not wait for is left to other warps: one for each strip writes the results, and some copy the tiles.
#include "plugins/backends/cuda/kernels/recurrence/delta_tiles.cuh"
#include "plugins/backends/shared/gain.hpp"

namespace aprhost::cuda {
namespace {

// Some rows of a tile.
struct TilePiece {
  uint32_t first;
  uint32_t end;

  __device__ __forceinline__ bool has(uint32_t row) const { return row - first < end - first; }
};

// Each column of V and of the state is scaled, for a whole run, by the power of two that brings the largest
// of its values and of its first state below 2^7. A row adds at most the square of its value to the sum of
// the state's squares, so nothing passes the range of f16 within kMostTiledRows.
//
// With kEarly, the copies start while the state is multiplied, and the same warps then write the results.
template <uint32_t kDepth, uint32_t kStripCount, uint32_t kParts, uint32_t kStages, uint32_t kCopiers = 4,
          bool kEarly = false>
class DeltaScan {
 public:
  static constexpr uint32_t kStrips = kStripCount;
  static constexpr uint32_t kWarps = kCopiers + kStrips * kParts + (kEarly ? 0 : kStrips);

  struct Stage {
    TileKeys<kDepth> keys;
    TileFactors factors;
    TileStrip strips[kStrips];
  };
  struct Shared {
    Stage stages[kStages];
    // Each part's share of the two halves of K S, and then of Q S.
    float4 shares[kStrips][4][kParts][kLanes];
  };

  __device__ __forceinline__ explicit DeltaScan(const DeltaTiles& tiles) : tiles_(tiles) {}

  __device__ __forceinline__ void run() {
    const Runs& runs = tiles_.delta.runs;
    const uint32_t first = runs.first_rows[blockIdx.z];
    const uint32_t end = first + runs.rows[first].run_rows;
    const uint32_t start_state = runs.rows[first].start_state;
    if (keeps_ && start_state != APRH_NO_STATE)
      each_of_state(start_state, [](float& held, const float& stored, uint32_t) { held = stored; });
    ptx::await_inputs();

    const uint32_t end_tile = parts(end, kDeltaTileRows);
    for (uint32_t i = 0; copies_ && i + 1 < kStages; ++i) request(first / kDeltaTileRows + i, end_tile);
    if (keeps_) find_peaks(first, end);
    __syncthreads();
    if (keeps_ || writes_) choose_gains();
    uint32_t in_place_row = end;
    for (uint32_t row = first; row < end;) {
      const uint32_t tile = row / kDeltaTileRows;
      const bool needs_copies = copies_ && (row == first || row % kDeltaTileRows == 0);
      Stage& stage = shared().stages[tile % kStages];
      if (needs_copies) ptx::await_copies_but<kStages - 2>();
      __syncthreads();
      const TilePiece piece = {row % kDeltaTileRows, stage.factors.piece_ends[row % kDeltaTileRows]};
      if (keeps_) multiply_state(stage.keys);
      if (kEarly && needs_copies) request(tile + kStages - 1, end_tile);
      __syncthreads();
      const uint32_t slot = stage.factors.end_states[piece.end - 1];
      row = tile * kDeltaTileRows + piece.end;
      if (keeps_) {
        advance_state(stage, piece);
        if (slot != APRH_NO_STATE) save_state(slot);
        continue;
      }
      if (writes_) write_results(stage, tile, piece);
      if (!kEarly && needs_copies) request(tile + kStages - 1, end_tile);
      if (!copies_ || slot == APRH_NO_STATE) continue;
      if (slot == start_state) {
        in_place_row = row - 1;
      } else {
        save_windows(row - 1);
      }
    }
    if (in_place_row != end) save_windows(in_place_row);
  }

 private:
  static constexpr uint32_t kWarpDepth = kDepth / kParts;
  static constexpr uint32_t kSteps = kWarpDepth / 16;
  static constexpr uint32_t kCopierThreads = kCopiers * kLanes;

  __device__ __forceinline__ static Shared& shared() {
    return *reinterpret_cast<Shared*>(ptx::shared_memory());
  }

  // Of the lane's sum i, in one half of a tile.
  __device__ __forceinline__ uint32_t row_of_sum(uint32_t half, uint32_t i) const {
    return 8 * half + 2 * t_ + i % 2;
  }
  __device__ __forceinline__ uint32_t column_of_sum(uint32_t i) const {
    return (blockIdx.x * kStrips + strip_) * kStripColumns + g_ + i / 2 * 8;
  }

  template <class Move>
  __device__ __forceinline__ void each_of_state(uint32_t slot, Move move) {
    const Delta& delta = tiles_.delta;
    // Computed anew, or every address would be kept in a register for the whole run.
    const uint32_t first = part_ * kWarpDepth + ptx::pinned_thread_index() % 4 * 2;
    float* stored = state_of(delta, slot, head_) + size_t{first} * delta.value_size + column_of_sum(0);
#pragma unroll
    for (uint32_t n = 0; n < 4 * kSteps; ++n) {
      const uint32_t depth = n / 2 * 8 + n % 2;
      float4& sums = state_[n / 2];
      float* row = stored + size_t{depth} * delta.value_size;
      const bool has_depth = first + depth < delta.key_size;
      if (has_depth && column_of_sum(0) < delta.value_size) move(n % 2 == 0 ? sums.x : sums.y, row[0], 0);
      if (has_depth && column_of_sum(2) < delta.value_size) move(n % 2 == 0 ? sums.z : sums.w, row[8], 1);
    }
  }

  __device__ __forceinline__ void save_state(uint32_t slot) {
    each_of_state(slot,
                  [&](const float& held, float& stored, uint32_t side) { stored = held * losses_[side]; });
  }

  // The strip's lanes share out the tiles. Only the first and the last may have rows of other runs.
  __device__ __forceinline__ void find_peaks(uint32_t first, uint32_t end) const {
    const auto strip_in = [&](uint32_t tile) -> TileStrip& {
      return tiles_.strips[(size_t{tile} * tiles_.delta.head_count + head_) * tiles_.strip_count +
                           blockIdx.x * kStrips + strip_];
    };
    const uint32_t edges[2] = {first / kDeltaTileRows, (end - 1) / kDeltaTileRows};
    float peaks[2] = {};
#pragma unroll
    for (uint32_t n = 0; n < 4; ++n) {
      const float4 quad = strip_in(edges[n / 2]).at(g_ + n % 2 * 8, t_);
      const float values[4] = {quad.x, quad.y, quad.z, quad.w};
#pragma unroll
      for (uint32_t i = 0; i < 4; ++i) {
        const bool is_own = TilePiece{first, end}.has(edges[n / 2] * kDeltaTileRows + row_of_sum(i / 2, i));
        peaks[n % 2] = finite_peak(peaks[n % 2], is_own ? values[i] : 0);
      }
    }
#pragma unroll 8
    for (uint32_t tile = edges[0] + 1 + 4 * part_ + t_; tile < edges[1]; tile += 4 * kParts) {
      peaks[0] = fmaxf(peaks[0], strip_in(tile).peaks[g_]);
      peaks[1] = fmaxf(peaks[1], strip_in(tile).peaks[g_ + 8]);
    }
#pragma unroll
    for (const float4& sums : state_) {
      peaks[0] = finite_peak(finite_peak(peaks[0], sums.x), sums.y);
      peaks[1] = finite_peak(finite_peak(peaks[1], sums.z), sums.w);
    }
    shared().shares[strip_][0][part_][lane_index()] = {largest_of_lanes<4>(peaks[0]),
                                                       largest_of_lanes<4>(peaks[1]), 0, 0};
  }

  __device__ __forceinline__ void choose_gains() {
#pragma unroll
    for (uint32_t side = 0; side < 2; ++side) {
      float peak = 0;
#pragma unroll
      for (const auto& shares : shared().shares[strip_][0])
        peak = fmaxf(peak, side == 0 ? shares[lane_index()].x : shares[lane_index()].y);
      gains_[side] = __uint_as_float(backends::gain_bits(__float_as_uint(peak))) * 0x1p-8F;
      losses_[side] = 1 / gains_[side];
    }
#pragma unroll
    for (float4& sums : state_)
      sums = {sums.x * gains_[0], sums.y * gains_[0], sums.z * gains_[1], sums.w * gains_[1]};
  }

  // The blocks of a run share out the convolution's columns.
  __device__ __forceinline__ void save_windows(uint32_t row) const {
    const Delta& delta = tiles_.delta;
    if (delta.convolution.weights == nullptr) return;
#pragma unroll 1
    for (uint32_t column = (blockIdx.y * gridDim.x + blockIdx.x) * kCopierThreads + threadIdx.x;
         column < delta.convolution.width; column += gridDim.x * gridDim.y * kCopierThreads) {
      save_window(delta.convolution, delta.runs.rows, row, column);
    }
  }

  template <class Item>
  __device__ __forceinline__ static void start_copies(Item& to, const void* from) {
    constexpr uint32_t kCount = sizeof(Item) / 16;
#pragma unroll
    for (uint32_t i = 0; i < kCount; i += kCopierThreads) {
      if (i + kCopierThreads <= kCount || i + threadIdx.x < kCount) {
        ptx::start_copy(reinterpret_cast<uint4*>(&to) + threadIdx.x + i,
                        static_cast<const uint4*>(from) + threadIdx.x + i);
      }
    }
  }

  // Starts the copies of a tile, as one group.
  __device__ __forceinline__ void request(uint32_t tile, uint32_t end_tile) const {
    if (tile < end_tile) {
      const Delta& delta = tiles_.delta;
      Stage& stage = shared().stages[tile % kStages];
      const uint32_t of_head = tile * delta.head_count + head_;
      start_copies(stage.keys, static_cast<const TileKeys<kDepth>*>(tiles_.keys) +
                                   (tile * delta.key_head_count + key_head_));
      start_copies(stage.factors, tiles_.factors + of_head);
      start_copies(stage.strips, tiles_.strips + size_t{of_head} * tiles_.strip_count + blockIdx.x * kStrips);
    }
    ptx::commit_copies();
  }

  // The part's shares.
  __device__ __forceinline__ void multiply_state(const TileKeys<kDepth>& keys) const {
    SplitSums sums[4];
#pragma unroll
    for (uint32_t step = 0; step < kSteps; ++step) {
      uint4 rights[4];
#pragma unroll
      for (uint32_t n = 0; n < 4; ++n)
        rights[n] = keys.transposed_right(8 * n, part_ * kWarpDepth + 16 * step);
      const SplitLeft state = split_left(state_[2 * step], state_[2 * step + 1]);
#pragma unroll
      for (uint32_t n = 0; n < 4; ++n) sums[n].add(state, rights[n]);
    }
#pragma unroll
    for (uint32_t n = 0; n < 4; ++n) shared().shares[strip_][n][part_][lane_index()] = sums[n].total();
  }

  __device__ __forceinline__ float4 sum_of_shares(uint32_t n) const {
    float4 sum = shared().shares[strip_][n][0][lane_index()];
#pragma unroll
    for (uint32_t part = 1; part < kParts; ++part) {
      const float4 share = shared().shares[strip_][n][part][lane_index()];
      sum = {sum.x + share.x, sum.y + share.y, sum.z + share.z, sum.w + share.w};
    }
    return sum;
  }

  // Rows outside the piece become zeros, also if they hold NaNs.
  __device__ __forceinline__ SplitLeft clip(float4 early, float4 late, TilePiece piece) const {
    const auto inside = [&](float4 sums, uint32_t half) -> float4 {
      const bool even = piece.has(row_of_sum(half, 0));
      const bool odd = piece.has(row_of_sum(half, 1));
      return {even ? sums.x : 0, odd ? sums.y : 0, even ? sums.z : 0, odd ? sums.w : 0};
    };
    return split_left(inside(early, 0), inside(late, 1));
  }

  // R
  __device__ __forceinline__ SplitLeft find_missing(Stage& stage, TilePiece piece) const {
    const auto decays = load<float4>(&stage.factors.decays[4 * t_]);
    const float4 upper = stage.strips[strip_].at(g_, t_);
    const float4 lower = stage.strips[strip_].at(g_ + 8, t_);
    const auto missing = [&](float4 values, float even, float odd, float4 recalled) -> float4 {
      return {fmaf(-even, recalled.x, values.x * gains_[0]), fmaf(-odd, recalled.y, values.y * gains_[0]),
              fmaf(-even, recalled.z, values.z * gains_[1]), fmaf(-odd, recalled.w, values.w * gains_[1])};
    };
    return clip(missing({upper.x, upper.y, lower.x, lower.y}, decays.x, decays.y, sum_of_shares(0)),
                missing({upper.z, upper.w, lower.z, lower.w}, decays.z, decays.w, sum_of_shares(1)), piece);
  }

  // Each part finds all of solver R. The tensor cores round toward zero, so the state itself is summed apart
  // from them.
  __device__ __forceinline__ void advance_state(Stage& stage, TilePiece piece) {
    const SplitLeft missing = find_missing(stage, piece);
    const float decay = stage.factors.decays[place_of_row(piece.end - 1)];
    const uint4 solver[2] = {stage.factors.matrices.transposed_right(0, 0),
                             stage.factors.matrices.transposed_right(8, 0)};
    SplitSums solved[2];
    solved[0].add(missing, solver[0]);
    solved[1].add(missing, solver[1]);
    const SplitLeft changes = clip(solved[0].total(), solved[1].total(), piece);
#pragma unroll
    for (uint32_t n = 0; n < 2 * kSteps; ++n) {
      // The branch also keeps the compiler from starting all the products at once, in too many registers.
      if (n == 8 && part_ * kWarpDepth + 8 * n >= tiles_.delta.key_size) break;
      SplitSums sums;
      sums.add(changes, stage.keys.right(0, part_ * kWarpDepth + 8 * n));
      const float4 more = sums.total();
      float4& held = state_[n];
      held = {fmaf(held.x, decay, more.x), fmaf(held.y, decay, more.y), fmaf(held.z, decay, more.z),
              fmaf(held.w, decay, more.w)};
    }
  }

  __device__ __forceinline__ void write_results(Stage& stage, uint32_t tile, TilePiece piece) const {
    const Delta& delta = tiles_.delta;
    const SplitLeft missing = find_missing(stage, piece);
    const auto decays = load<float4>(&stage.factors.decays[4 * t_]);
    float results[2][4];
#pragma unroll
    for (uint32_t half = 0; half < 2; ++half) {
      SplitSums sums;
      sums.add(missing, stage.factors.matrices.transposed_right(kDeltaTileRows + 8 * half, 0));
      const float4 mixed = sums.total();
      const float4 answers = sum_of_shares(2 + half);
      const float even = half == 0 ? decays.x : decays.z;
      const float odd = half == 0 ? decays.y : decays.w;
      results[half][0] = fmaf(even, answers.x, mixed.x);
      results[half][1] = fmaf(odd, answers.y, mixed.y);
      results[half][2] = fmaf(even, answers.z, mixed.z);
      results[half][3] = fmaf(odd, answers.w, mixed.w);
    }
    float* out = delta.out + result_index(delta, tile * kDeltaTileRows, head_, column_of_sum(0));
    const uint32_t stride = stride_of(delta.head_count * delta.value_size);
#pragma unroll
    for (uint32_t n = 0; n < 8; ++n) {
      const uint32_t row = row_of_sum(n / 4, n);
      const uint32_t side = n % 4 / 2;
      const float result = results[n / 4][n % 4] * delta.scale * losses_[side];
      float* place = out + row * stride + 8 * side;
      if (piece.has(row) && column_of_sum(n % 4) < delta.value_size) *place = result;
    }
  }

  const DeltaTiles& tiles_;
  const uint32_t head_ = blockIdx.y;
  const uint32_t key_head_ = head_ % tiles_.delta.key_head_count;
  const uint32_t warp_ = ptx::warp_index();
  const bool copies_ = warp_ < kCopiers;
  const bool keeps_ = !copies_ && warp_ < kCopiers + kStrips * kParts;
  const bool writes_ = kEarly ? warp_ < kStrips : !copies_ && !keeps_;
  const uint32_t strip_ = (warp_ - kCopiers) % kStrips;
  const uint32_t part_ = (warp_ - kCopiers) / kStrips;
  const uint32_t g_ = lane_index() / 4;
  const uint32_t t_ = lane_index() % 4;
  float gains_[2] = {};   // Of the lane's two columns.
  float losses_[2] = {};  // Their inverses.
  float4 state_[2 * kSteps] = {};
};

// The grid is (strips, heads, runs).
template <class Scan>
__global__ void __launch_bounds__(Scan::kWarps* kLanes, 1)
    delta_scan_kernel(const __grid_constant__ DeltaTiles tiles) {
  Scan(tiles).run();
}

constexpr uint32_t kGateWarps = 8;

// The grid is (rows, heads), with a warp for each head.
__global__ void __launch_bounds__(kGateWarps* kLanes) delta_gate_kernel(const __grid_constant__ Delta delta) {
  ptx::await_inputs();
  const uint32_t head = blockIdx.y * kGateWarps + ptx::warp_index();
  if (head >= delta.head_count) return;
  constexpr uint32_t kCount = kDeltaNormSize / kLanes;
  const size_t first = result_index(delta, blockIdx.x, head, lane_index());
  const auto has_column = [&](uint32_t i) { return i * kLanes + lane_index() < delta.value_size; };
  float values[kCount] = {};
  float factors[kCount] = {};
#pragma unroll
  for (uint32_t i = 0; i < kCount; ++i) {
    if (!has_column(i)) continue;
    values[i] = delta.out[first + i * kLanes];
    factors[i] = delta.gate[first + i * kLanes] * delta.norm_scale[i * kLanes + lane_index()];
  }
  const float gain = gain_of_lanes<kLanes>(values, delta.norm_weight, delta.norm_epsilon);
#pragma unroll
  for (uint32_t i = 0; i < kCount; ++i) {
    if (has_column(i)) delta.out[first + i * kLanes] = values[i] * gain * factors[i];
  }
}

// With few heads, narrow blocks reach more multiprocessors. Wide ones do less work in all.
using NarrowScan = DeltaScan<kUsualDepth, 1, 4, 3>;
using MiddleScan = DeltaScan<kUsualDepth, 2, 2, 3>;
using WideScan = DeltaScan<kUsualDepth, 4, 1, 2, 4, true>;
using DeepScan = DeltaScan<kMaxStateDepth, 1, 4, 2>;

template <class Scan>
bool scan_fits(const Queue& queue) {
  return sizeof(typename Scan::Shared) <= queue.most_shared_bytes;
}

template <class Scan>
bool load_scan(const Queue& queue) {
  if (scan_fits<Scan>(queue)) allow_shared_bytes(delta_scan_kernel<Scan>, sizeof(typename Scan::Shared));
  return scan_fits<Scan>(queue);
}

// Of a head.
template <class Scan>
uint32_t scan_blocks(const Delta& delta) {
  return parts(delta.value_size, Scan::kStrips * kStripColumns);
}

// Whether each block of a run would have a multiprocessor to itself.
template <class Scan>
bool scan_spreads(const Queue& queue, const Delta& delta) {
  return scan_fits<Scan>(queue) && scan_blocks<Scan>(delta) * delta.head_count <= queue.multiprocessor_count;
}

template <class Scan>
void launch_scan(Queue& queue, const DeltaTiles& tiles) {
  // Blocks that start early pile up on the first multiprocessors to fall idle, and then take twice as long.
  queue.follows_kernel = false;
  launch(queue, delta_scan_kernel<Scan>,
         dim3(scan_blocks<Scan>(tiles.delta), tiles.delta.head_count, tiles.delta.runs.count), Scan::kWarps,
         sizeof(typename Scan::Shared), tiles);
}

// Whole blocks of any width.
uint32_t strips_of(const Delta& delta) {
  return WideScan::kStrips * parts(delta.value_size, WideScan::kStrips * kStripColumns);
}

}  // namespace

bool load_delta_tiles(const Queue& queue, const Delta& delta) {
  if (delta.key_size > kUsualDepth) return load_scan<DeepScan>(queue);
  load_scan<NarrowScan>(queue);
  load_scan<MiddleScan>(queue);
  return load_scan<WideScan>(queue);
}

size_t delta_scratch_bytes(const Delta& delta, uint32_t row_count) {
  const size_t key_bytes =
      delta.key_size <= kUsualDepth ? sizeof(TileKeys<kUsualDepth>) : sizeof(TileKeys<kMaxStateDepth>);
  const size_t head_bytes = sizeof(TileFactors) + strips_of(delta) * sizeof(TileStrip);
  return parts(row_count, kDeltaTileRows) *
         (delta.key_head_count * key_bytes + delta.head_count * head_bytes);
}

void delta_by_tiles(Queue& queue, const Delta& delta, std::byte* scratch) {
  const size_t count = size_t{parts(delta.runs.row_count, kDeltaTileRows)} * delta.head_count;
  DeltaTiles tiles = {delta, strips_of(delta), reinterpret_cast<TileFactors*>(scratch)};
  tiles.strips = reinterpret_cast<TileStrip*>(tiles.factors + count);
  tiles.keys = tiles.strips + count * tiles.strip_count;
  if (delta.key_size > kUsualDepth) {
    prepare_delta_tiles<kMaxStateDepth>(queue, tiles);
    launch_scan<DeepScan>(queue, tiles);
  } else {
    prepare_delta_tiles<kUsualDepth>(queue, tiles);
    if (scan_spreads<NarrowScan>(queue, delta)) {
      launch_scan<NarrowScan>(queue, tiles);
    } else if (scan_spreads<MiddleScan>(queue, delta)) {
      launch_scan<MiddleScan>(queue, tiles);
    } else {
      launch_scan<WideScan>(queue, tiles);
    }
  }
  if (delta.gate != nullptr) {
    launch(queue, delta_gate_kernel, dim3(delta.runs.row_count, parts(delta.head_count, kGateWarps)),
           kGateWarps, 0, delta);
  }
}

}  // namespace aprhost::cuda
