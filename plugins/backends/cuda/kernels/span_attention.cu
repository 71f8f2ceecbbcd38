// Attention for prompts.
//
// A warp takes 16 queries that share a key head, from one row or from several of a span, so each key is read
// once for all of them. Keys and values go from the cache straight into registers, and warps never meet.
#include "plugins/backends/cuda/kernels/attention.cuh"

namespace aprhost::cuda {
namespace {

constexpr uint32_t kMostWarps = 4;

constexpr uint32_t tiles_per_span(const Attention& attention) {
  return parts(attention.longest_span * attention.heads_per_key, kQueries);
}

struct Query {
  bool exists;  // One that does not repeats the span's last.
  uint32_t row;
  uint32_t head;
  uint32_t position;
  float scale = 0;  // From a product with a key to its score.
  float peak = 0;
  float total = 0;  // Of this lane's shares.
};

// Rounds both queries to f16, each times its own power of two. The lane takes columns 8t to 8t + 7 of each
// step and leaves them, for itself alone, in operands[step][half][lane].
__device__ __forceinline__ void stage(const Attention& attention, Query (&queries)[2], uint4* operands) {
  const uint32_t size = attention.keys.head_size;
  const uint32_t first = lane_index() % 4 * 8;
  const float* values[2] = {attention.queries + offset_of(attention, queries[0].row, queries[0].head),
                            attention.queries + offset_of(attention, queries[1].row, queries[1].head)};
  uint32_t peak_bits[2] = {};
#pragma unroll 2
  for (uint32_t k = first; k < size; k += kStepValues) {
#pragma unroll
    for (uint32_t i = 0; i < 16; ++i) {
      peak_bits[i / 8] =
          larger(peak_bits[i / 8], magnitude_bits(values[i / 8][at_most(k + i % 8, size - 1)]));
    }
  }
  float gains[2];
#pragma unroll
  for (uint32_t side = 0; side < 2; ++side) {
    gains[side] = __uint_as_float(gain_bits(largest_of_lanes<4>(peak_bits[side])));
    queries[side].scale = attention.scale / gains[side];
  }
  const auto two = [&](uint32_t side, uint32_t k) {
    return ptx::round_to_halves(k < size ? values[side][k] * gains[side] : 0,
                                k + 1 < size ? values[side][k + 1] * gains[side] : 0);
  };
  for (uint32_t i = 0; i < 2 * attention.keys.step_count(); ++i) {
    const uint32_t k = i / 2 * kStepValues + first + i % 2 * 4;
    operands[i * kLanes] = {two(0, k), two(1, k), two(0, k + 2), two(1, k + 2)};
  }
}

// scores[n][i] belongs to side i / 2 and slot 8n + 2t + i % 2.
__device__ __forceinline__ void score(const uint4* operands, const uint4* keys, uint32_t step_count,
                                      float (&scores)[kOctets][4]) {
#pragma unroll 1
  for (uint32_t step = 0; step < step_count; ++step) {
    uint4 b[kOctets];
#pragma unroll
    for (uint32_t n = 0; n < kOctets; ++n) b[n] = keys[(step * kOctets + n) * kLanes];
#pragma unroll
    for (uint32_t n = 0; n < kOctets; ++n) {
      ptx::mma_halves(scores[n], operands[2 * step * kLanes], {b[n].x, b[n].y});
      ptx::mma_halves(scores[n], operands[(2 * step + 1) * kLanes], {b[n].z, b[n].w});
    }
  }
}

// Turns one side's scores into shares. Returns the factor by which its earlier shares shrink.
__device__ __forceinline__ float soften(const Attention& attention, Query& query, uint32_t side,
                                        uint32_t first_position, float (&scores)[kOctets][4]) {
#pragma unroll
  for (uint32_t i = 0; i < 2 * kOctets; ++i) scores[i / 2][2 * side + i % 2] *= query.scale;
  if (attention.cap != 0) {
#pragma unroll
    for (uint32_t i = 0; i < 2 * kOctets; ++i) {
      float& value = scores[i / 2][2 * side + i % 2];
      value = softcap(value, attention.cap);
    }
  }
  const uint32_t oldest = query.position - window_start(attention, query.position);
  float peak = query.peak;
#pragma unroll
  for (uint32_t i = 0; i < 2 * kOctets; ++i) {
    float& value = scores[i / 2][2 * side + i % 2];
    const uint32_t position = first_position + i / 2 * 8 + lane_index() % 4 * 2 + i % 2;
    if (query.position - position > oldest) value = -INFINITY;  // The ages of later positions wrap.
    peak = larger(peak, value);
  }
  peak = largest_of_lanes<4>(peak);
  const float base = peak == -INFINITY ? 0 : peak;
  const float shrink = __expf(query.peak - base);
  query.peak = peak;
  query.total *= shrink;
#pragma unroll
  for (uint32_t i = 0; i < 2 * kOctets; ++i) {
    float& value = scores[i / 2][2 * side + i % 2];
    value = __expf(value - base);
    query.total += value;
  }
  return shrink;
}

// mixes[n][i] belongs to side i / 2 and column 8n + 2t + i % 2. The page starts at `position`.
__device__ __forceinline__ void mix(const float (&shares)[kOctets][4], const uint4* values,
                                    uint32_t step_count, uint32_t position, Range seen,
                                    float (&mixes)[4 * kOutputSteps][4]) {
  uint32_t masks[kOctets];
  mask_slots(position, seen, masks);
  uint4 operands[kOctets / 2];
#pragma unroll
  for (uint32_t n = 0; n < kOctets; n += 2) {
    operands[n / 2] = {ptx::round_to_halves(shares[n][0], shares[n][1]),
                       ptx::round_to_halves(shares[n][2], shares[n][3]),
                       ptx::round_to_halves(shares[n + 1][0], shares[n + 1][1]),
                       ptx::round_to_halves(shares[n + 1][2], shares[n + 1][3])};
  }
#pragma unroll
  for (uint32_t step = 0; step < kOutputSteps; ++step) {
    if (step >= step_count) continue;
    uint4 b[8];
#pragma unroll
    for (uint32_t i = 0; i < 8; ++i) b[i] = values[(8 * step + i) * kLanes];
#pragma unroll
    for (uint32_t i = 0; i < 8; ++i) mix_half(operands, masks, i % 2, b[i], mixes[4 * step + i / 2]);
  }
}

// Returns whether the lane has stored a NaN.
__device__ __forceinline__ bool store(const Attention& attention, const Query& query, uint32_t side,
                                      uint32_t first_column, Range rows,
                                      const float (&mixes)[4 * kOutputSteps][4]) {
  const float total = sum_of_lanes<4>(query.total);
  if (!query.exists || query.position < rows.first || query.position > rows.last) return false;
  store_mixes(attention, query.row, query.head, side, first_column, mixes, query.peak, total);
  uint32_t peak_bits = 0;
#pragma unroll
  for (uint32_t i = 0; i < 8 * kOutputSteps; ++i)
    peak_bits = larger(peak_bits, magnitude_bits(mixes[i / 2][2 * side + i % 2]));
  return peak_bits > kInfinityBits;
}

// Computes the queries at the positions `rows`. Returns whether any lane has stored a NaN.
__device__ __forceinline__ bool attend_positions(const Attention& attention, const Pages& pages,
                                                 const uint4* operands, Range rows, Query (&queries)[2]) {
  const uint32_t first_step = blockIdx.y % slices_per_head(attention) * kOutputSteps;
  const uint32_t step_count = attention.keys.step_count();
#pragma unroll
  for (Query& query : queries) {
    query.peak = -INFINITY;
    query.total = 0;
  }
  float mixes[4 * kOutputSteps][4] = {};
  const Range seen = {window_start(attention, rows.first), rows.last};
  for (uint32_t index = first_page(attention, rows.first); index * kPageSlots <= rows.last;
       index += attention.split_count) {
    const uint32_t next = index + attention.split_count;
    if (next * kPageSlots <= rows.last) pages.fetch(attention, next);
    float scores[kOctets][4] = {};
    score(operands, pages.head(attention.keys, index) + lane_index(), step_count, scores);
#pragma unroll
    for (uint32_t side = 0; side < 2; ++side) {
      const float shrink = soften(attention, queries[side], side, index * kPageSlots, scores);
#pragma unroll
      for (uint32_t i = 0; i < 8 * kOutputSteps; ++i) mixes[i / 2][2 * side + i % 2] *= shrink;
    }
    mix(scores, pages.head(attention.values, index) + first_step * 8 * kLanes + lane_index(),
        step_count - first_step, index * kPageSlots, seen, mixes);
  }
  uint32_t found = 0;
#pragma unroll
  for (uint32_t side = 0; side < 2; ++side) {
    found |= store(attention, queries[side], side, first_step * kStepValues, rows, mixes);
  }
  return largest_of_lanes<kLanes>(found) != 0;
}

// The grid is (tiles of queries, key heads and their slices, splits).
__global__ void __launch_bounds__(kMostWarps* kLanes, 2)
    span_attention_kernel(const __grid_constant__ Attention attention) {
  ptx::await_inputs();
  const uint32_t warp = ptx::warp_index();
  const uint32_t tile = blockIdx.x * (blockDim.x / kLanes) + warp;
  if (tile >= attention.span_count * tiles_per_span(attention)) return;
  const Span span = attention.spans[tile / tiles_per_span(attention)];
  const uint32_t group = attention.heads_per_key;
  const uint32_t first_query = tile % tiles_per_span(attention) * kQueries;
  const uint32_t last_query = span.row_count * group - 1;
  const Row& first_row = attention.rows[span.first_row];
  const Range all = {first_row.position + first_query / group,
                     first_row.position + at_most(first_query + kQueries - 1, last_query) / group};
  if (first_query > last_query || first_page(attention, all.first) * kPageSlots > all.last) return;
  const Pages pages = {attention.tables + first_row.tables[attention.keys.kind],
                       blockIdx.y / slices_per_head(attention)};
  pages.fetch(attention, first_page(attention, all.first));

  Query queries[2];
#pragma unroll
  for (uint32_t side = 0; side < 2; ++side) {
    const uint32_t wanted = first_query + 8 * side + lane_index() / 4;
    const uint32_t index = at_most(wanted, last_query);
    queries[side] = {wanted == index, span.first_row + index / group, pages.key_head * group + index % group,
                     first_row.position + index / group};
  }
  uint4* operands = reinterpret_cast<uint4*>(ptx::shared_memory()) +
                    warp * attention.keys.step_count() * 2 * kLanes + lane_index();
  stage(attention, queries, operands);

  // A share of zero does not hide a NaN among the values that only other rows see, so then each row starts
  // again by itself.
  for (Range rows = all; rows.first <= all.last;) {
    const bool starts_again =
        attend_positions(attention, pages, operands, rows, queries) && rows.first != rows.last;
    if (!starts_again) rows.first = rows.last + 1;
    rows.last = rows.first;
  }
}

}  // namespace

uint32_t span_attention_warps(const Attention& attention) {
  return attention.span_count * tiles_per_span(attention) * attention.keys.head_count *
         slices_per_head(attention);
}

void attend_spans(Queue& queue, const Attention& attention) {
  const uint32_t steps = attention.keys.step_count();
  // The tiles of a block share their pages through one L1 cache.
  const uint32_t warps = attention.longest_span == kSpanRows && steps <= 8 ? kMostWarps : 1;
  const dim3 grid(parts(attention.span_count * tiles_per_span(attention), warps),
                  attention.keys.head_count * slices_per_head(attention), attention.split_count);
  launch(queue, span_attention_kernel, grid, warps, warps * steps * 2 * kLanes * sizeof(uint4), attention);
}

}  // namespace aprhost::cuda
