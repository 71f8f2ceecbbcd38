// The part of gated_delta's WY form that passes the state from piece to piece, and the norm and gate after
// it. Four warps keep a strip of one head's state, transposed, as the sums of the tensor cores, each a
// quarter of its depths. In that form it is also a left factor, so it never leaves the registers. Four
// more warps help with all that the next piece need not wait for: the copies and the results.
#include "plugins/backends/cuda/kernels/delta_tiles.cuh"
#include "plugins/backends/shared/gain.hpp"

namespace aprhost::cuda {
namespace {

constexpr uint32_t kStripWarps = 4;
constexpr uint32_t kScanHelpers = 4;  // Warps.

// Some rows of a tile.
struct TilePiece {
  uint32_t first;
  uint32_t end;

  __device__ __forceinline__ bool has(uint32_t row) const { return row - first < end - first; }
};

// Each column of V and of the state is scaled, for a whole run, by the power of two that brings the largest
// of its values and of its first state below 2^7. A row adds at most the square of its value to the sum of
// the state's squares, so nothing passes the range of f16 within kMostTiledRows.
template <uint32_t kDepth, uint32_t kStripCount, uint32_t kStages, uint32_t kAhead = 0>
class DeltaScan {
 public:
  static constexpr uint32_t kStrips = kStripCount;
  static constexpr uint32_t kWarps = kStrips * kStripWarps + kScanHelpers;

  struct Stage {
    TileKeys<kDepth> keys;
    TileFactors factors;
    TileStrip strips[kStrips];
  };
  struct Shared {
    Stage stages[kStages];
    // Each warp's share of the two halves of K S, and then of Q S.
    float4 shares[kStrips][4][kStripWarps][kLanes];
  };

  __device__ __forceinline__ explicit DeltaScan(const DeltaTiles& tiles) : tiles_(tiles) {}

  __device__ __forceinline__ void run() {
    const Runs& runs = tiles_.delta.runs;
    const uint32_t first = runs.first_rows[blockIdx.z];
    const uint32_t end = first + runs.rows[first].run_rows;
    const uint32_t start_state = runs.rows[first].start_state;
    if (!is_helper_ && start_state != APRH_NO_STATE)
      each_of_state(start_state, [](float& held, const float& stored, uint32_t) { held = stored; });
    ptx::await_inputs();

    const uint32_t end_tile = parts(end, kDeltaTileRows);
    for (uint32_t i = 0; is_helper_ && i + 1 < kStages; ++i) request(first / kDeltaTileRows + i, end_tile);
    if (!is_helper_) find_peaks(first, end);
    __syncthreads();
    if (strip_ < kStrips) choose_gains();
    uint32_t in_place_row = end;
    for (uint32_t row = first; row < end;) {
      const uint32_t tile = row / kDeltaTileRows;
      const bool is_new_tile = row == first || row % kDeltaTileRows == 0;
      Stage& stage = shared().stages[tile % kStages];
      if (is_helper_ && is_new_tile) ptx::await_copies_but<kStages - 2>();
      __syncthreads();
      const TilePiece piece = {row % kDeltaTileRows, stage.factors.piece_ends[row % kDeltaTileRows]};
      const uint32_t slot = stage.factors.end_states[piece.end - 1];
      row = tile * kDeltaTileRows + piece.end;
      if (is_helper_) {
        finish_results();
        if (is_new_tile) request(tile + kStages - 1, end_tile);
      } else {
        split_state();
        publish_shares(0, multiply_state(stage.keys, 0));
      }
      __syncthreads();
      if (is_helper_) {
        if (strip_ < kStrips) start_results(stage, tile, piece);
        if (slot != APRH_NO_STATE && slot == start_state) in_place_row = row - 1;
        if (slot != APRH_NO_STATE && slot != start_state) save_windows(row - 1);
      } else {
        advance_state(stage, piece);
        if (slot != APRH_NO_STATE)
          each_of_state(
              slot, [&](const float& held, float& stored, uint32_t side) { stored = held * losses_[side]; });
      }
    }
    __syncthreads();
    if (!is_helper_) return;
    finish_results();
    if (in_place_row != end) save_windows(in_place_row);
  }

 private:
  static constexpr uint32_t kWarpDepth = kDepth / kStripWarps;
  static constexpr uint32_t kSteps = kWarpDepth / 16;
  static constexpr uint32_t kHelperThreads = kScanHelpers * kLanes;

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

  // The strip's lanes share out the tiles. Only the first and the last may have rows of other runs.
  __device__ __forceinline__ void find_peaks(uint32_t first, uint32_t end) const {
    const auto strip_in = [&](uint32_t tile) -> TileStrip& {
      return tiles_.strips[(size_t{tile} * tiles_.delta.head_count + head_) * tiles_.strip_count +
                           blockIdx.x * kStrips + strip_];
    };
    const uint32_t last_tile = (end - 1) / kDeltaTileRows;
    const uint32_t edge = part_ % 2 == 0 ? first / kDeltaTileRows : last_tile;
    const float4 edges[2] = {strip_in(edge).at(g_, t_), strip_in(edge).at(g_ + 8, t_)};
    float peaks[2] = {};
#pragma unroll 8
    for (uint32_t tile = first / kDeltaTileRows + 1 + 4 * part_ + t_; tile < last_tile;
         tile += 4 * kStripWarps) {
      peaks[0] = fmaxf(peaks[0], strip_in(tile).peaks[g_]);
      peaks[1] = fmaxf(peaks[1], strip_in(tile).peaks[g_ + 8]);
    }
#pragma unroll
    for (uint32_t side = 0; side < 2; ++side) {
      const float values[4] = {edges[side].x, edges[side].y, edges[side].z, edges[side].w};
#pragma unroll
      for (uint32_t i = 0; i < 4; ++i) {
        if (TilePiece{first, end}.has(edge * kDeltaTileRows + row_of_sum(i / 2, i)))
          peaks[side] = finite_peak(peaks[side], values[i]);
      }
#pragma unroll
      for (const float4& sums : state_)
        peaks[side] =
            finite_peak(finite_peak(peaks[side], side == 0 ? sums.x : sums.z), side == 0 ? sums.y : sums.w);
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
    for (uint32_t column = (blockIdx.y * gridDim.x + blockIdx.x) * kHelperThreads + threadIdx.x;
         column < delta.convolution.width; column += gridDim.x * gridDim.y * kHelperThreads) {
      save_window(delta.convolution, delta.runs.rows, row, column);
    }
  }

  template <class Item>
  __device__ __forceinline__ static void start_copies(Item& to, const void* from) {
    constexpr uint32_t kCount = sizeof(Item) / 16;
#pragma unroll
    for (uint32_t i = 0; i < kCount; i += kHelperThreads) {
      if (i + kHelperThreads <= kCount || i + threadIdx.x < kCount) {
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
    if (kAhead != 0 && tile + kAhead < end_tile) {
      const Delta& delta = tiles_.delta;
      const uint32_t of_head = (tile + kAhead) * delta.head_count + head_;
      if (warp_ == 1 && blockIdx.x == 0)
        ptx::prefetch_to_l2(static_cast<const TileKeys<kDepth>*>(tiles_.keys) +
                                ((tile + kAhead) * delta.key_head_count + key_head_),
                            sizeof(TileKeys<kDepth>));
      if (warp_ == 2 && blockIdx.x == 0) ptx::prefetch_to_l2(tiles_.factors + of_head, sizeof(TileFactors));
      if (warp_ == 3 && blockIdx.x == 0)
        ptx::prefetch_to_l2(tiles_.strips + size_t{of_head} * tiles_.strip_count,
                            sizeof(TileStrip) * tiles_.strip_count);
    }
  }

  __device__ __forceinline__ void split_state() {
#pragma unroll
    for (uint32_t step = 0; step < kSteps; ++step)
      split_[step] = split_left(state_[2 * step], state_[2 * step + 1]);
  }

  struct Shares {
    SplitSums halves[2];  // Of a tile.
  };

  // The warp's share of the state's product with K, or with Q if `which` is 1.
  __device__ __forceinline__ Shares multiply_state(const TileKeys<kDepth>& keys, uint32_t which) const {
    uint4 rights[kSteps][2];
#pragma unroll
    for (uint32_t n = 0; n < 2 * kSteps; ++n)
      rights[n / 2][n % 2] =
          keys.transposed_right(which * kDeltaTileRows + n % 2 * 8, part_ * kWarpDepth + n / 2 * 16);
    Shares shares;
#pragma unroll
    for (uint32_t n = 0; n < 2 * kSteps; ++n) shares.halves[n % 2].add(split_[n / 2], rights[n / 2][n % 2]);
    return shares;
  }

  __device__ __forceinline__ void publish_shares(uint32_t which, const Shares& shares) const {
#pragma unroll
    for (uint32_t half = 0; half < 2; ++half)
      shared().shares[strip_][2 * which + half][part_][lane_index()] = shares.halves[half].total();
  }

  __device__ __forceinline__ float4 sum_of_shares(uint32_t n) const {
    const auto& shares = shared().shares[strip_][n];
    const float4 a = shares[0][lane_index()];
    const float4 b = shares[1][lane_index()];
    const float4 c = shares[2][lane_index()];
    const float4 d = shares[3][lane_index()];
    return {(a.x + b.x) + (c.x + d.x), (a.y + b.y) + (c.y + d.y), (a.z + b.z) + (c.z + d.z),
            (a.w + b.w) + (c.w + d.w)};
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

  // Each of the strip's warps finds all of solver R. Q S fills the time in which that waits for its steps.
  // The tensor cores round toward zero, so the state itself is summed apart from them.
  __device__ __forceinline__ void advance_state(Stage& stage, TilePiece piece) {
    const SplitLeft missing = find_missing(stage, piece);
    const float decay = stage.factors.decays[place_of_row(piece.end - 1)];
    const uint4 solver[2] = {stage.factors.matrices.transposed_right(0, 0),
                             stage.factors.matrices.transposed_right(8, 0)};
    const Shares answers = multiply_state(stage.keys, 1);
    SplitSums solved[2];
    solved[0].add(missing, solver[0]);
    solved[1].add(missing, solver[1]);
    const SplitLeft changes = clip(solved[0].total(), solved[1].total(), piece);
#pragma unroll
    for (uint32_t n = 0; n < 2 * kSteps; ++n) {
      SplitSums sums;
      sums.add(changes, stage.keys.right(0, part_ * kWarpDepth + 8 * n));
      const float4 more = sums.total();
      float4& held = state_[n];
      held = {fmaf(held.x, decay, more.x), fmaf(held.y, decay, more.y), fmaf(held.z, decay, more.z),
              fmaf(held.w, decay, more.w)};
    }
    publish_shares(1, answers);
  }

  // A helper takes the results of one half of a tile. Their term with Q S is there after the next barrier.
  __device__ __forceinline__ void start_results(Stage& stage, uint32_t tile, TilePiece piece) {
    SplitSums sums;
    sums.add(find_missing(stage, piece),
             stage.factors.matrices.transposed_right(kDeltaTileRows + 8 * part_, 0));
    results_ = {sums.total(), load<float2>(&stage.factors.decays[4 * t_ + 2 * part_]), tile, piece};
  }

  __device__ __forceinline__ void finish_results() const {
    if (results_.piece.end == 0) return;
    const Delta& delta = tiles_.delta;
    const float4 answers = sum_of_shares(2 + part_);
    const auto [mixed, decays, tile, piece] = results_;
    const float values[4] = {fmaf(decays.x, answers.x, mixed.x), fmaf(decays.y, answers.y, mixed.y),
                             fmaf(decays.x, answers.z, mixed.z), fmaf(decays.y, answers.w, mixed.w)};
#pragma unroll
    for (uint32_t i = 0; i < 2; ++i) {
      const uint32_t row = row_of_sum(part_, i);
      float* out = delta.out + result_index(delta, tile * kDeltaTileRows + row, head_, column_of_sum(0));
      if (piece.has(row) && column_of_sum(0) < delta.value_size)
        out[0] = values[i] * delta.scale * losses_[0];
      if (piece.has(row) && column_of_sum(2) < delta.value_size)
        out[8] = values[2 + i] * delta.scale * losses_[1];
    }
  }

  const DeltaTiles& tiles_;
  const uint32_t head_ = blockIdx.y;
  const uint32_t key_head_ = head_ % tiles_.delta.key_head_count;
  const uint32_t warp_ = ptx::warp_index();
  const bool is_helper_ = warp_ < kScanHelpers;
  // A part is a quarter of the depths, or for a helper a half of the rows. A helper may have no strip.
  const uint32_t strip_ = is_helper_ ? warp_ / 2 : (warp_ - kScanHelpers) / kStripWarps;
  const uint32_t part_ = warp_ % (is_helper_ ? 2 : kStripWarps);
  const uint32_t g_ = lane_index() / 4;
  const uint32_t t_ = lane_index() % 4;
  float gains_[2] = {};   // Of the lane's two columns.
  float losses_[2] = {};  // Their inverses.
  float4 state_[2 * kSteps] = {};
  SplitLeft split_[kSteps] = {};
  struct {
    float4 mixed;
    float2 decays;
    uint32_t tile;
    TilePiece piece;
  } results_ = {};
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

// With few heads, narrow blocks reach more multiprocessors. Wide ones read K and Q half as often.
using NarrowScan = DeltaScan<kUsualDepth, 1, 3>;
using WideScan = DeltaScan<kUsualDepth, 2, 2>;
using DeepScan = DeltaScan<kMaxStateDepth, 1, 2>;

template <class Scan>
bool scan_fits(const Queue& queue) {
  return sizeof(typename Scan::Shared) <= queue.most_shared_bytes;
}

template <class Scan>
bool load_scan(const Queue& queue) {
  if (scan_fits<Scan>(queue)) allow_shared_bytes(delta_scan_kernel<Scan>, sizeof(typename Scan::Shared));
  return scan_fits<Scan>(queue);
}

template <class Scan>
void launch_scan(Queue& queue, const DeltaTiles& tiles) {
  // Blocks that start early pile up on the first multiprocessors to fall idle, and then take twice as long.
  queue.follows_kernel = false;
  launch(queue, delta_scan_kernel<Scan>,
         dim3(tiles.strip_count / Scan::kStrips, tiles.delta.head_count, tiles.delta.runs.count),
         Scan::kWarps, sizeof(typename Scan::Shared), tiles);
}

// Whole blocks of either width.
uint32_t strips_of(const Delta& delta) { return 2 * parts(delta.value_size, 2 * kStripColumns); }

}  // namespace

bool load_delta_tiles(const Queue& queue, const Delta& delta) {
  if (delta.key_size > kUsualDepth) return load_scan<DeepScan>(queue);
  load_scan<NarrowScan>(queue);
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
    const bool is_narrow =
        scan_fits<NarrowScan>(queue) && tiles.strip_count * delta.head_count <= queue.multiprocessor_count;
    (is_narrow ? launch_scan<NarrowScan> : launch_scan<WideScan>)(queue, tiles);
  }
  if (delta.gate != nullptr) {
    launch(queue, delta_gate_kernel, dim3(delta.runs.row_count, parts(delta.head_count, kGateWarps)),
           kGateWarps, 0, delta);
  }
}

}  // namespace aprhost::cuda
