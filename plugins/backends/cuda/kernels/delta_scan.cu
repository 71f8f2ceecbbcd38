// The part of gated_delta's WY form that passes the state from piece to piece, and the norm and gate after
// it. Four warps keep a strip of one head's state, transposed, as the sums of the tensor cores, each a
// quarter of its depths. In that form it is also a left factor, so it never leaves the registers. Four
// more warps help with all that the next piece need not wait for: the copies and the results.
#include "plugins/backends/cuda/kernels/delta_tiles.cuh"

namespace aprhost::cuda {
namespace {

constexpr uint32_t kStripWarps = 4;
constexpr uint32_t kScanHelpers = 4;  // Warps.

// Some rows of a tile.
struct Piece {
  uint32_t first;
  uint32_t end;

  __device__ __forceinline__ bool has(uint32_t row) const { return row - first < end - first; }
};

// For the warp with depths from d on, sums[j] of the state's first 32 hold depths d + j, d + 4 + j, and so
// on. Then all reads of K and Q take 16 bytes.
template <uint32_t kDepth, uint32_t kStripCount, uint32_t kStages>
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
      each_of_state(start_state, [](float& held, const float& stored) { held = stored; });
    ptx::await_inputs();

    const uint32_t end_tile = parts(end, kDeltaTileRows);
    for (uint32_t i = 0; is_helper_ && i + 1 < kStages; ++i) request(first / kDeltaTileRows + i, end_tile);
    uint32_t in_place_row = end;
    for (uint32_t row = first; row < end;) {
      const uint32_t tile = row / kDeltaTileRows;
      const bool is_new_tile = row == first || row % kDeltaTileRows == 0;
      Stage& stage = shared().stages[tile % kStages];
      if (is_helper_ && is_new_tile) ptx::await_copies_but<kStages - 2>();
      __syncthreads();
      const Piece piece = {row % kDeltaTileRows, stage.factors.piece_ends[row % kDeltaTileRows]};
      const uint32_t slot = stage.factors.end_states[piece.end - 1];
      row = tile * kDeltaTileRows + piece.end;
      if (is_helper_) {
        finish_results();
        if (is_new_tile) request(tile + kStages - 1, end_tile);
      } else {
        multiply_state(stage.keys, 0);
      }
      __syncthreads();
      if (is_helper_) {
        if (strip_ < kStrips) start_results(stage, tile, piece);
        if (slot != APRH_NO_STATE && slot == start_state) in_place_row = row - 1;
        if (slot != APRH_NO_STATE && slot != start_state) save_windows(row - 1);
      } else {
        advance_state(stage, piece);
        if (slot != APRH_NO_STATE)
          each_of_state(slot, [](const float& held, float& stored) { stored = held; });
      }
    }
    __syncthreads();
    if (!is_helper_) return;
    finish_results();
    if (in_place_row != end) save_windows(in_place_row);
  }

 private:
  static constexpr uint32_t kWarpDepth = kDepth / kStripWarps;
  static constexpr uint32_t kBlocks = kWarpDepth / 32;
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
    const uint32_t first = part_ * kWarpDepth + ptx::pinned_thread_index() % 4 * 8;
    float* stored = state_of(delta, slot, head_) + size_t{first} * delta.value_size + column_of_sum(0);
#pragma unroll
    for (uint32_t n = 0; n < kBlocks * 8; ++n) {
      const uint32_t depth = n / 8 * 32 + n % 8;
      float(&sums)[4] = state_[n / 8][n % 4];
      float* row = stored + size_t{depth} * delta.value_size;
      const bool has_depth = first + depth < delta.key_size;
      if (has_depth && column_of_sum(0) < delta.value_size) move(sums[n / 4 % 2], row[0]);
      if (has_depth && column_of_sum(2) < delta.value_size) move(sums[2 + n / 4 % 2], row[8]);
    }
  }

  // The blocks of a run share out the convolution's columns.
  __device__ __forceinline__ void save_windows(uint32_t row) const {
    const Delta& delta = tiles_.delta;
    if (delta.convolution.weights == nullptr) return;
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
  }

  using Sums = float[2][2][4];  // For each half of a tile, in two parts that need not wait for each other.

  // The warp's share of the state's product with K, or with Q if `which` is 1.
  __device__ __forceinline__ void find_shares(const TileKeys<kDepth>& keys, uint32_t which,
                                              Sums& sums) const {
#pragma unroll
    for (uint32_t block = 0; block < kBlocks; ++block) {
      const auto factor = [&](uint32_t j) {
        return SplitFactor(state_[block][j][0], state_[block][j][1], state_[block][j][2],
                           state_[block][j][3]);
      };
      const SplitFactor factors[4] = {factor(0), factor(1), factor(2), factor(3)};
#pragma unroll
      for (uint32_t half = 0; half < 2; ++half) {
        const float* first =
            &keys.rows[which * kDeltaTileRows + 8 * half + g_][part_ * kWarpDepth + 32 * block + 8 * t_];
        const auto even = load<float4>(first);
        const auto odd = load<float4>(first + 4);
        factors[0].multiply_add(sums[half][0], even.x, odd.x);
        factors[1].multiply_add(sums[half][1], even.y, odd.y);
        factors[2].multiply_add(sums[half][0], even.z, odd.z);
        factors[3].multiply_add(sums[half][1], even.w, odd.w);
      }
    }
  }

  __device__ __forceinline__ static float4 total(const float (&a)[4], const float (&b)[4]) {
    return {a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]};
  }

  __device__ __forceinline__ void publish_shares(uint32_t which, const Sums& sums) const {
#pragma unroll
    for (uint32_t half = 0; half < 2; ++half)
      shared().shares[strip_][2 * which + half][part_][lane_index()] = total(sums[half][0], sums[half][1]);
  }

  __device__ __forceinline__ void multiply_state(const TileKeys<kDepth>& keys, uint32_t which) const {
    Sums sums = {};
    find_shares(keys, which, sums);
    publish_shares(which, sums);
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
  __device__ __forceinline__ SplitFactor clip(float4 sums, uint32_t half, Piece piece) const {
    const bool even = piece.has(row_of_sum(half, 0));
    const bool odd = piece.has(row_of_sum(half, 1));
    return {even ? sums.x : 0, odd ? sums.y : 0, even ? sums.z : 0, odd ? sums.w : 0};
  }

  // One half of R.
  __device__ __forceinline__ SplitFactor find_missing(Stage& stage, uint32_t half, Piece piece) const {
    const auto decays = load<float4>(&stage.factors.decays[4 * t_]);
    const float4 upper = stage.strips[strip_].at(g_, t_);
    const float4 lower = stage.strips[strip_].at(g_ + 8, t_);
    const float4 values =
        half == 0 ? float4{upper.x, upper.y, lower.x, lower.y} : float4{upper.z, upper.w, lower.z, lower.w};
    const float even = half == 0 ? decays.x : decays.z;
    const float odd = half == 0 ? decays.y : decays.w;
    const float4 recalled = sum_of_shares(half);
    return clip({fmaf(-even, recalled.x, values.x), fmaf(-odd, recalled.y, values.y),
                 fmaf(-even, recalled.z, values.z), fmaf(-odd, recalled.w, values.w)},
                half, piece);
  }

  // Each of the strip's warps finds all of solver R. Q S fills the time in which that waits for its steps.
  // The tensor cores round toward zero, so the state itself is summed apart from them.
  __device__ __forceinline__ void advance_state(Stage& stage, Piece piece) {
    const SplitFactor early = find_missing(stage, 0, piece);
    const SplitFactor late = find_missing(stage, 1, piece);
    const auto top = load<float2>(&stage.factors.solver[g_][4 * t_]);
    const auto bottom = load<float4>(&stage.factors.solver[g_ + 8][4 * t_]);
    const float decay = stage.factors.decays[place_of_row(piece.end - 1)];
    Sums answers = {};
    find_shares(stage.keys, 1, answers);
    float solved[3][4] = {};
    early.multiply_add(solved[0], top.x, top.y);
    early.multiply_add(solved[1], bottom.x, bottom.y);
    late.multiply_add(solved[2], bottom.z, bottom.w);
    const SplitFactor changes[2] = {clip({solved[0][0], solved[0][1], solved[0][2], solved[0][3]}, 0, piece),
                                    clip(total(solved[1], solved[2]), 1, piece)};
#pragma unroll
    for (uint32_t block = 0; block < kBlocks; ++block) {
      float sums[4][4] = {};
#pragma unroll
      for (uint32_t half = 0; half < 2; ++half) {
        const uint32_t depth = part_ * kWarpDepth + 32 * block + 4 * g_;
        const auto even = load<float4>(&stage.keys.rows[row_of_sum(half, 0)][depth]);
        const auto odd = load<float4>(&stage.keys.rows[row_of_sum(half, 1)][depth]);
        changes[half].multiply_add(sums[0], even.x, odd.x);
        changes[half].multiply_add(sums[1], even.y, odd.y);
        changes[half].multiply_add(sums[2], even.z, odd.z);
        changes[half].multiply_add(sums[3], even.w, odd.w);
      }
#pragma unroll
      for (uint32_t n = 0; n < 16; ++n)
        state_[block][n / 4][n % 4] = fmaf(state_[block][n / 4][n % 4], decay, sums[n / 4][n % 4]);
    }
    publish_shares(1, answers);
  }

  // A helper takes the results of one half of a tile. Their term with Q S is there after the next barrier.
  __device__ __forceinline__ void start_results(Stage& stage, uint32_t tile, Piece piece) {
    const auto mixer = load<float4>(&stage.factors.mixer[8 * part_ + g_][4 * t_]);
    float sums[2][4] = {};
    find_missing(stage, 0, piece).multiply_add(sums[0], mixer.x, mixer.y);
    find_missing(stage, 1, piece).multiply_add(sums[1], mixer.z, mixer.w);
    results_ = {total(sums[0], sums[1]), load<float2>(&stage.factors.decays[4 * t_ + 2 * part_]), tile,
                piece};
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
      if (piece.has(row) && column_of_sum(0) < delta.value_size) out[0] = values[i];
      if (piece.has(row) && column_of_sum(2) < delta.value_size) out[8] = values[2 + i];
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
  float state_[kBlocks][4][4] = {};
  struct {
    float4 mixed;
    float2 decays;
    uint32_t tile;
    Piece piece;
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
  const float gain = gain_of_lanes<kLanes>(values, delta.value_size, delta.norm_epsilon);
#pragma unroll
  for (uint32_t i = 0; i < kCount; ++i) {
    if (has_column(i)) delta.out[first + i * kLanes] = values[i] * gain * factors[i];
  }
}

// With few heads, narrow blocks reach more multiprocessors. Wide ones read K and Q half as often.
using NarrowScan = DeltaScan<128, 1, 3>;
using WideScan = DeltaScan<128, 2, 3>;
using DeepScan = DeltaScan<kMaxStateDepth, 1, 2>;

template <class Scan>
bool load_scan() {
  cudaFuncAttributes attributes = {};
  check(cudaFuncGetAttributes(&attributes, delta_scan_kernel<Scan>), "load its kernels");
  if (attributes.ptxVersion < 80) return false;
  check(cudaFuncSetAttribute(delta_scan_kernel<Scan>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             sizeof(typename Scan::Shared)),
        "reserve shared memory");
  return true;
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

bool load_delta_tiles() { return load_scan<NarrowScan>() && load_scan<WideScan>() && load_scan<DeepScan>(); }

size_t delta_scratch_bytes(const Delta& delta, uint32_t row_count) {
  const size_t key_bytes = delta.key_size <= 128 ? sizeof(TileKeys<128>) : sizeof(TileKeys<kMaxStateDepth>);
  const size_t head_bytes = sizeof(TileFactors) + strips_of(delta) * sizeof(TileStrip);
  return parts(row_count, kDeltaTileRows) *
         (delta.key_head_count * key_bytes + delta.head_count * head_bytes);
}

void delta_by_tiles(Queue& queue, const Delta& delta, std::byte* scratch) {
  const size_t count = size_t{parts(delta.runs.row_count, kDeltaTileRows)} * delta.head_count;
  DeltaTiles tiles = {delta, strips_of(delta), reinterpret_cast<TileFactors*>(scratch)};
  tiles.strips = reinterpret_cast<TileStrip*>(tiles.factors + count);
  tiles.keys = tiles.strips + count * tiles.strip_count;
  if (delta.key_size > 128) {
    prepare_delta_tiles<kMaxStateDepth>(queue, tiles);
    launch_scan<DeepScan>(queue, tiles);
  } else {
    prepare_delta_tiles<128>(queue, tiles);
    const bool is_narrow = tiles.strip_count * delta.head_count <= queue.multiprocessor_count;
    (is_narrow ? launch_scan<NarrowScan> : launch_scan<WideScan>)(queue, tiles);
  }
  if (delta.gate != nullptr) {
    launch(queue, delta_gate_kernel, dim3(delta.runs.row_count, parts(delta.head_count, kGateWarps)),
           kGateWarps, 0, delta);
  }
}

}  // namespace aprhost::cuda
