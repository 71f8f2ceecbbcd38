// Attention for generation, where there is little work and it has to end soon.
//
// A block takes up to 16 queries of one row that share a key head. For the scores each of its warps takes
// eight slots of a page, and for the mix 16 columns. So a page is one round of loads, which starts with the
// queries'.
#include "plugins/backends/cuda/kernels/attention.cuh"

namespace aprhost::cuda {
namespace {

constexpr uint32_t kWarps = kOctets;
constexpr uint32_t kEarlySteps = 4;  // Of a key, which are loaded a page ahead.

// The queries follow it, as first operands: uint4[step][half][lane].
struct Shared {
  uint4 shares[kOctets / 2][kLanes];
  float4 peaks[kQueries][kWarps / 4];
  float scales[kQueries];  // From a product with a key to its score.

  __device__ __forceinline__ uint4* queries() { return reinterpret_cast<uint4*>(this + 1); }
};

constexpr uint32_t tiles_per_row(const Attention& attention) {
  return parts(attention.heads_per_key, kQueries);
}

// Sixteen threads round a query to f16, times its own power of two.
__device__ __forceinline__ void stage(const Attention& attention, const float* values, Shared& shared) {
  const uint32_t size = attention.keys.head_size;
  const uint32_t query = threadIdx.x / 16;
  const uint32_t first = threadIdx.x % 16 * 8;
  uint32_t peak_bits = 0;
#pragma unroll 1
  for (uint32_t k = first; k < size; k += 16 * 8) {
#pragma unroll
    for (uint32_t i = 0; i < 8; ++i)
      peak_bits = larger(peak_bits, magnitude_bits(values[at_most(k + i, size - 1)]));
  }
  const float gain = __uint_as_float(gain_bits(largest_of_lanes<16>(peak_bits)));
  if (first == 0) shared.scales[query] = attention.scale / gain;
#pragma unroll 1
  for (uint32_t k = first; k < attention.keys.step_count() * kStepValues; k += 16 * 8) {
    float scaled[8];
#pragma unroll
    for (uint32_t i = 0; i < 8; ++i) scaled[i] = k + i < size ? values[k + i] * gain : 0;
#pragma unroll
    for (uint32_t i = 0; i < 4; ++i) {
      uint4* operand =
          shared.queries() + (k / kStepValues * 2 + i / 2) * kLanes + query % 8 * 4 + threadIdx.x % 4;
      reinterpret_cast<uint32_t*>(operand)[i % 2 * 2 + query / 8] =
          ptx::round_to_halves(scaled[2 * i], scaled[2 * i + 1]);
    }
  }
}

// A lane's part of a page. Steps that the head does not have repeat its last.
struct Page {
  const uint4* all_keys;
  uint4 keys[kEarlySteps];
  uint4 values[4];  // [octet of columns][half of the page]

  __device__ __forceinline__ void load(const Attention& attention, const uint4* key_head,
                                       const uint4* value_head, uint32_t first_step, uint32_t warp) {
    const uint32_t last_step = attention.keys.step_count() - 1;
    all_keys = key_head + warp * kLanes + lane_index();
#pragma unroll
    for (uint32_t step = 0; step < kEarlySteps; ++step)
      keys[step] = all_keys[at_most(step, last_step) * kOctets * kLanes];
    value_head += (8 * at_most(first_step + warp / 2, last_step) + warp % 2 * 4) * kLanes + lane_index();
#pragma unroll
    for (uint32_t i = 0; i < 4; ++i) values[i] = value_head[i * kLanes];
  }
};

// scores[i] belongs to side i / 2 and slot 2t + i % 2 of the warp's octet.
__device__ __forceinline__ void score(const Page& page, const uint4* queries, uint32_t step_count,
                                      float (&scores)[4]) {
  float others[4] = {};
  const auto add = [&](uint32_t step, uint4 key) {
    ptx::mma_halves(scores, queries[2 * step * kLanes], {key.x, key.y});
    ptx::mma_halves(others, queries[(2 * step + 1) * kLanes], {key.z, key.w});
  };
#pragma unroll
  for (uint32_t step = 0; step < kEarlySteps; ++step) {
    if (step < step_count) add(step, page.keys[step]);
  }
#pragma unroll 4
  for (uint32_t step = kEarlySteps; step < step_count; ++step)
    add(step, page.all_keys[step * kOctets * kLanes]);
#pragma unroll
  for (uint32_t i = 0; i < 4; ++i) scores[i] += others[i];
}

// The running sums of a lane's two sides. In each array, item i belongs to side i / 2.
struct Sums {
  float peaks[2] = {-INFINITY, -INFINITY};
  float totals[4] = {};
  float mixes[2][4] = {};  // [n][i] is column 8n + 2t + i % 2 of the warp's.
};

// For a whole block: turns the scores into shares, and shrinks the earlier sums to match.
__device__ __forceinline__ void soften(const Attention& attention, uint32_t position, Range seen,
                                       uint32_t warp, float (&scores)[4], Shared& shared, Sums& sums) {
  const uint32_t age = position + 8 * warp + lane_index() % 4 * 2 - seen.first;
#pragma unroll
  for (uint32_t i = 0; i < 4; ++i) {
    scores[i] *= shared.scales[i / 2 * 8 + lane_index() / 4];
    if (attention.cap != 0) scores[i] = softcap(scores[i], attention.cap);
    if (age + i % 2 > seen.last - seen.first) scores[i] = -INFINITY;
  }
#pragma unroll
  for (uint32_t side = 0; side < 2; ++side) {
    const float peak =
        largest_of_lanes<4>(fmaxf(fmaxf(scores[2 * side], scores[2 * side + 1]), sums.peaks[side]));
    if (lane_index() % 4 == 0)
      reinterpret_cast<float*>(shared.peaks[8 * side + lane_index() / 4])[warp] = peak;
  }
  __syncthreads();
  uint32_t shares[2];
#pragma unroll
  for (uint32_t side = 0; side < 2; ++side) {
    const auto largest = [](float4 x) { return fmaxf(fmaxf(x.x, x.y), fmaxf(x.z, x.w)); };
    const float4* peaks = shared.peaks[8 * side + lane_index() / 4];
    const float peak = fmaxf(largest(peaks[0]), largest(peaks[1]));
    const float base = peak == -INFINITY ? 0 : peak;
    const float shrink = __expf(sums.peaks[side] - base);
    sums.peaks[side] = peak;
#pragma unroll
    for (uint32_t i = 2 * side; i < 2 * side + 2; ++i) {
      sums.totals[i] *= shrink;
      sums.mixes[0][i] *= shrink;
      sums.mixes[1][i] *= shrink;
    }
    shares[side] = ptx::round_to_halves(__expf(scores[2 * side] - base), __expf(scores[2 * side + 1] - base));
  }
  reinterpret_cast<uint2*>(&shared.shares[warp / 2][lane_index()])[warp % 2] = {shares[0], shares[1]};
  __syncthreads();
}

__device__ __forceinline__ void mix(const Page& page, uint32_t position, Range seen, const Shared& shared,
                                    Sums& sums) {
  constexpr uint32_t kOnes = 0x3C003C00;
  uint32_t masks[kOctets];
  mask_slots(position, seen, masks);
  uint4 shares[kOctets / 2];
#pragma unroll
  for (uint32_t i = 0; i < kOctets / 2; ++i) {
    shares[i] = shared.shares[i][lane_index()];
    ptx::mma_halves(sums.totals, shares[i], {kOnes, kOnes});
  }
#pragma unroll
  for (uint32_t i = 0; i < 4; ++i)
    mix_half(shares, masks, i / 2, page.values[i % 2 * 2 + i / 2], sums.mixes[i % 2]);
}

// The grid is (rows and their tiles, key heads and their slices, splits).
__global__ void __launch_bounds__(kWarps* kLanes, 2)
    row_attention_kernel(const __grid_constant__ Attention attention) {
  const uint32_t warp = ptx::warp_index();
  const uint32_t row = blockIdx.x / tiles_per_row(attention);
  const uint32_t position = attention.rows[row].position;
  const Range seen = {window_start(attention, position), position};
  const Pages pages = {attention.tables + attention.rows[row].tables[attention.keys.kind],
                       blockIdx.y / slices_per_head(attention)};
  uint32_t index = first_page(attention, position);
  if (index * kPageSlots > position) return ptx::await_inputs();
  const uint4* keys = pages.head(attention.keys, index);
  const uint4* values = pages.head(attention.values, index);
  if (const uint32_t early = index + warp * attention.split_count; warp < 2 && early * kPageSlots <= position)
    pages.fetch(attention, early);
  const uint32_t first_step = blockIdx.y % slices_per_head(attention) * kOutputSteps;
  const uint32_t first_head = pages.key_head * attention.heads_per_key;
  const uint32_t first_query = blockIdx.x % tiles_per_row(attention) * kQueries;
  // Queries that do not exist repeat the last.
  const float* query = attention.queries + offset_of(attention, row,
                                                     first_head + at_most(first_query + threadIdx.x / 16,
                                                                          attention.heads_per_key - 1));
  ptx::await_inputs();

  Shared& shared = *reinterpret_cast<Shared*>(ptx::shared_memory());
  Page next;
  next.load(attention, keys, values, first_step, warp);
  stage(attention, query, shared);
  __syncthreads();
  Sums sums;
#pragma unroll 1
  while (index * kPageSlots <= position) {
    const Page page = next;
    const uint32_t start = index * kPageSlots;
    index += attention.split_count;
    if (index * kPageSlots <= position) {
      next.load(attention, pages.head(attention.keys, index), pages.head(attention.values, index), first_step,
                warp);
      if (warp == 0 && (index + attention.split_count) * kPageSlots <= position)
        pages.fetch(attention, index + attention.split_count);
    }
    float scores[4] = {};
    score(page, shared.queries() + lane_index(), attention.keys.step_count(), scores);
    soften(attention, start, seen, warp, scores, shared, sums);
    mix(page, start, seen, shared, sums);
  }

#pragma unroll
  for (uint32_t side = 0; side < 2; ++side) {
    const uint32_t own = first_query + 8 * side + lane_index() / 4;
    if (own >= attention.heads_per_key) continue;
    store_mixes(attention, row, first_head + own, side, first_step * kStepValues + 16 * warp, sums.mixes,
                sums.peaks[side], sums.totals[2 * side]);
  }
}

}  // namespace

uint32_t row_attention_warps(const Attention& attention) {
  return attention.row_count * tiles_per_row(attention) * attention.keys.head_count *
         slices_per_head(attention) * kWarps;
}

void attend_rows(Queue& queue, const Attention& attention) {
  const dim3 grid(attention.row_count * tiles_per_row(attention),
                  attention.keys.head_count * slices_per_head(attention), attention.split_count);
  launch(queue, row_attention_kernel, grid, kWarps,
         sizeof(Shared) + attention.keys.step_count() * 2 * kLanes * sizeof(uint4), attention);
}

}  // namespace aprhost::cuda
