// The part of gated_delta's WY form that passes the state from piece to piece, and the norm and gate after
// it. Four warps keep a strip of one head's state, transposed, as the sums of the tensor cores, each a
// quarter of its depths. In that form it is also a left factor, so it never leaves the registers.
#include "plugins/backends/cuda/kernels/delta_tiles.cuh"

namespace aprhost::cuda {
namespace {

constexpr uint32_t kStripWarps = 4;

// For the warp with depths from d on, sums[j] of the state's first 32 hold depths d + j, d + 4 + j, and so
// on. Then all reads of K and Q take 16 bytes.
template <uint32_t kDepth, uint32_t kStrips, uint32_t kStages>
class DeltaScan {
 public:
  static constexpr uint32_t kThreads = kStrips * kStripWarps * kLanes;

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
    if (start_state != APRH_NO_STATE)
      each_of_state(start_state, [](float& held, const float& stored) { held = stored; });
    ptx::await_inputs();

    const uint32_t first_tile = first / kDeltaTileRows;
    const uint32_t tile_count = parts(end, kDeltaTileRows) - first_tile;
    for (uint32_t i = 0; i + 1 < kStages; ++i) request(first_tile, i, tile_count);
    uint32_t row = first;
    uint32_t in_place_row = end;
    for (uint32_t i = 0; i < tile_count; ++i) {
      ptx::await_copies_but<kStages - 2>();
      __syncthreads();
      Stage& stage = shared().stages[i % kStages];
      const uint32_t base = (first_tile + i) * kDeltaTileRows;
      request(first_tile, i + kStages - 1, tile_count);
      for (;;) {
        const uint32_t piece_end = stage.factors.piece_ends[row - base];
        const uint32_t slot = stage.factors.end_states[piece_end - 1];
        take_piece(stage, base, row - base, piece_end);
        row = base + piece_end;
        if (slot != APRH_NO_STATE) {
          each_of_state(slot, [](const float& held, float& stored) { stored = held; });
          if (slot == start_state) {
            in_place_row = row - 1;
          } else {
            save_windows(row - 1);
          }
        }
        if (piece_end == kDeltaTileRows || row == end) break;
        __syncthreads();
      }
    }
    if (in_place_row != end) save_windows(in_place_row);
  }

 private:
  static constexpr uint32_t kWarpDepth = kDepth / kStripWarps;
  static constexpr uint32_t kBlocks = kWarpDepth / 32;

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
    const uint32_t first = quarter_ * kWarpDepth + ptx::pinned_thread_index() % 4 * 8;
    float* stored = state_of(delta, slot, head_) + size_t{first} * delta.value_size;
#pragma unroll
    for (uint32_t n = 0; n < kBlocks * 16; ++n) {
      const uint32_t i = n % 4;
      const uint32_t depth = n / 16 * 32 + i % 2 * 4 + n / 4 % 4;
      if (first + depth < delta.key_size && column_of_sum(i) < delta.value_size)
        move(state_[n / 16][n / 4 % 4][i], stored[depth * delta.value_size + column_of_sum(i)]);
    }
  }

  // The blocks of a run share out the convolution's columns.
  __device__ __forceinline__ void save_windows(uint32_t row) const {
    const Delta& delta = tiles_.delta;
    if (delta.convolution.weights == nullptr) return;
    for (uint32_t column = (blockIdx.y * gridDim.x + blockIdx.x) * kThreads + threadIdx.x;
         column < delta.convolution.width; column += gridDim.x * gridDim.y * kThreads) {
      save_window(delta.convolution, delta.runs.rows, row, column);
    }
  }

  template <class Item>
  __device__ __forceinline__ static void start_copies(Item& to, const void* from) {
    constexpr uint32_t kCount = sizeof(Item) / 16;
#pragma unroll
    for (uint32_t i = 0; i < kCount; i += kThreads) {
      if (i + kThreads <= kCount || i + threadIdx.x < kCount) {
        ptx::start_copy(reinterpret_cast<uint4*>(&to) + threadIdx.x + i,
                        static_cast<const uint4*>(from) + threadIdx.x + i);
      }
    }
  }

  // Starts the copies of the run's tile `index`, as one group.
  __device__ __forceinline__ void request(uint32_t first_tile, uint32_t index, uint32_t tile_count) const {
    if (index < tile_count) {
      const Delta& delta = tiles_.delta;
      Stage& stage = shared().stages[index % kStages];
      const size_t tile = first_tile + index;
      const size_t of_head = tile * delta.head_count + head_;
      start_copies(stage.keys, static_cast<const TileKeys<kDepth>*>(tiles_.keys) +
                                   tile * delta.key_head_count + key_head_);
      start_copies(stage.factors, tiles_.factors + of_head);
      start_copies(stage.strips, tiles_.strips + of_head * tiles_.strip_count + blockIdx.x * kStrips);
    }
    ptx::commit_copies();
  }

  // The warp's share of the state's products with the four times eight rows of K and Q.
  __device__ __forceinline__ void multiply_state(const TileKeys<kDepth>& keys) const {
    float sums[4][4] = {};
#pragma unroll
    for (uint32_t block = 0; block < kBlocks; ++block) {
      const auto factor = [&](uint32_t j) {
        return SplitFactor(state_[block][j][0], state_[block][j][1], state_[block][j][2],
                           state_[block][j][3]);
      };
      const SplitFactor factors[4] = {factor(0), factor(1), factor(2), factor(3)};
#pragma unroll
      for (uint32_t n = 0; n < 4; ++n) {
        const float* first = &keys.rows[8 * n + g_][quarter_ * kWarpDepth + 32 * block + 8 * t_];
        const auto even = load<float4>(first);
        const auto odd = load<float4>(first + 4);
        factors[0].multiply_add(sums[n], even.x, odd.x);
        factors[1].multiply_add(sums[n], even.y, odd.y);
        factors[2].multiply_add(sums[n], even.z, odd.z);
        factors[3].multiply_add(sums[n], even.w, odd.w);
      }
    }
#pragma unroll
    for (uint32_t n = 0; n < 4; ++n)
      shared().shares[strip_][n][quarter_][lane_index()] = {sums[n][0], sums[n][1], sums[n][2], sums[n][3]};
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
  __device__ __forceinline__ float4 clip(float4 sums, uint32_t half, uint32_t first, uint32_t end) const {
    const bool even = row_of_sum(half, 0) - first < end - first;
    const bool odd = row_of_sum(half, 1) - first < end - first;
    return {even ? sums.x : 0, odd ? sums.y : 0, even ? sums.z : 0, odd ? sums.w : 0};
  }

  __device__ __forceinline__ static SplitFactor factor_of(float4 x) { return {x.x, x.y, x.z, x.w}; }

  // Each of the strip's warps finds all the changes of the piece, by halves of the tile.
  __device__ __forceinline__ void find_changes(Stage& stage, uint32_t first, uint32_t end,
                                               float4 (&changes)[2]) const {
    const auto decays = load<float4>(&stage.factors.decays[4 * t_]);
    const float4 upper = stage.strips[strip_].at(g_, t_);
    const float4 lower = stage.strips[strip_].at(g_ + 8, t_);
    const auto missing = [&](uint32_t half, float4 values, float even, float odd) {
      const float4 recalled = sum_of_shares(half);
      return factor_of(clip({fmaf(-even, recalled.x, values.x), fmaf(-odd, recalled.y, values.y),
                             fmaf(-even, recalled.z, values.z), fmaf(-odd, recalled.w, values.w)},
                            half, first, end));
    };
    const SplitFactor early = missing(0, {upper.x, upper.y, lower.x, lower.y}, decays.x, decays.y);
    const SplitFactor late = missing(1, {upper.z, upper.w, lower.z, lower.w}, decays.z, decays.w);
    const auto top = load<float2>(&stage.factors.solver[g_][4 * t_]);
    const auto bottom = load<float4>(&stage.factors.solver[g_ + 8][4 * t_]);
    float sums[3][4] = {};
    early.multiply_add(sums[0], top.x, top.y);
    early.multiply_add(sums[1], bottom.x, bottom.y);
    late.multiply_add(sums[2], bottom.z, bottom.w);
    changes[0] = clip({sums[0][0], sums[0][1], sums[0][2], sums[0][3]}, 0, first, end);
    changes[1] = clip(
        {sums[1][0] + sums[2][0], sums[1][1] + sums[2][1], sums[1][2] + sums[2][2], sums[1][3] + sums[2][3]},
        1, first, end);
  }

  // The tensor cores round toward zero, so the state itself is summed apart from them.
  __device__ __forceinline__ void update_state(const Stage& stage, const float4 (&changes)[2], float decay) {
    const auto tails = load<float4>(&stage.factors.tails[4 * t_]);
    const SplitFactor factors[2] = {
        {changes[0].x * tails.x, changes[0].y * tails.y, changes[0].z * tails.x, changes[0].w * tails.y},
        {changes[1].x * tails.z, changes[1].y * tails.w, changes[1].z * tails.z, changes[1].w * tails.w}};
#pragma unroll
    for (uint32_t block = 0; block < kBlocks; ++block) {
      float sums[4][4] = {};
#pragma unroll
      for (uint32_t half = 0; half < 2; ++half) {
        const uint32_t depth = quarter_ * kWarpDepth + 32 * block + 4 * g_;
        const auto even = load<float4>(&stage.keys.rows[row_of_sum(half, 0)][depth]);
        const auto odd = load<float4>(&stage.keys.rows[row_of_sum(half, 1)][depth]);
        factors[half].multiply_add(sums[0], even.x, odd.x);
        factors[half].multiply_add(sums[1], even.y, odd.y);
        factors[half].multiply_add(sums[2], even.z, odd.z);
        factors[half].multiply_add(sums[3], even.w, odd.w);
      }
#pragma unroll
      for (uint32_t n = 0; n < 16; ++n)
        state_[block][n / 4][n % 4] = fmaf(state_[block][n / 4][n % 4], decay, sums[n / 4][n % 4]);
    }
  }

  // Each warp writes one row of each pair, in one half of the tile.
  __device__ __forceinline__ void write_results(const Stage& stage, const float4 (&changes)[2], uint32_t base,
                                                uint32_t first, uint32_t end) const {
    const uint32_t half = quarter_ / 2;
    const bool is_odd = quarter_ % 2 != 0;
    const auto overlaps = load<float4>(&stage.factors.overlaps[8 * half + g_][4 * t_]);
    float sums[2][4] = {};
    factor_of(changes[0]).multiply_add(sums[0], overlaps.x, overlaps.y);
    factor_of(changes[1]).multiply_add(sums[1], overlaps.z, overlaps.w);
    const float4 answers = sum_of_shares(2 + half);
    const uint32_t row = row_of_sum(half, is_odd);
    const float decay = stage.factors.decays[place_of_row(row)];
    const float upper = fmaf(decay, is_odd ? answers.y : answers.x,
                             is_odd ? sums[0][1] + sums[1][1] : sums[0][0] + sums[1][0]);
    const float lower = fmaf(decay, is_odd ? answers.w : answers.z,
                             is_odd ? sums[0][3] + sums[1][3] : sums[0][2] + sums[1][2]);
    const Delta& delta = tiles_.delta;
    float* out = delta.out + result_index(delta, base + row, head_, column_of_sum(0));
    const bool is_inside = row - first < end - first;
    if (is_inside && column_of_sum(0) < delta.value_size) out[0] = upper;
    if (is_inside && column_of_sum(2) < delta.value_size) out[8] = lower;
  }

  __device__ __forceinline__ void take_piece(Stage& stage, uint32_t base, uint32_t first, uint32_t end) {
    multiply_state(stage.keys);
    __syncthreads();
    float4 changes[2];
    find_changes(stage, first, end, changes);
    update_state(stage, changes, stage.factors.decays[place_of_row(end - 1)]);
    write_results(stage, changes, base, first, end);
  }

  const DeltaTiles& tiles_;
  const uint32_t head_ = blockIdx.y;
  const uint32_t key_head_ = head_ % tiles_.delta.key_head_count;
  const uint32_t strip_ = ptx::warp_index() / kStripWarps;
  const uint32_t quarter_ = ptx::warp_index() % kStripWarps;
  const uint32_t g_ = lane_index() / 4;
  const uint32_t t_ = lane_index() % 4;
  float state_[kBlocks][4][4] = {};
};

// The grid is (strips, heads, runs).
template <class Scan>
__global__ void __launch_bounds__(Scan::kThreads, 1)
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
using DeepScan = DeltaScan<kMaxStateDepth, 2, 2>;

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
  const uint32_t warps = Scan::kThreads / kLanes;
  launch(queue, delta_scan_kernel<Scan>,
         dim3(tiles.strip_count * kStripWarps / warps, tiles.delta.head_count, tiles.delta.runs.count), warps,
         sizeof(typename Scan::Shared), tiles);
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
