// Attention to a float32 cache. Each factor goes through the tensor cores as the sum of two TF32, so nothing
// is rounded to f16.
//
// A block takes up to 64 queries, a page at a time. For the scores each of its eight warps takes eight slots,
// and for the mix every eighth step of the columns. So each key and value goes straight to the one lane that
// needs it. In a tile of 16 queries, lane 4g + t follows queries g and g + 8, its two sides.
#include "plugins/backends/cuda/kernels/attention/block_queries.cuh"

namespace aprhost::cuda {
namespace {

constexpr uint32_t kPageWarps = kPageSlots / 8;

// The first operand of a product, 16 x 8, with each value as the sum of two TF32. That keeps 20 bits of it,
// and the range of float32.
class SplitFactor {
 public:
  // Lane 4g + t gives depths 2t and 2t + 1 of row g, and then of row g + 8, just as it holds a result.
  __device__ __forceinline__ explicit SplitFactor(float4 x)
      : high_{high(x.x), high(x.z), high(x.y), high(x.w)}, low_{low(x.x), low(x.z), low(x.y), low(x.w)} {}

  // The lane gives the same depths of column g of the second operand.
  __device__ __forceinline__ void multiply_add(float (&sums)[4], float even, float odd) const {
    ptx::mma_tf32(sums, low_, {high(even), high(odd)});
    ptx::mma_tf32(sums, high_, {low(even), low(odd)});
    ptx::mma_tf32(sums, high_, {high(even), high(odd)});
  }

 private:
  // The tensor cores ignore the bits that `low` holds.
  __device__ __forceinline__ static uint32_t high(float x) { return __float_as_uint(x); }
  __device__ __forceinline__ static uint32_t low(float x) {
    return __float_as_uint(x - __uint_as_float(__float_as_uint(x) & 0xFFFFE000));
  }

  uint4 high_;
  uint4 low_;
};

// The queries follow it, as float4[column / 8][tile][lane], in the order of SplitFactor.
template <uint32_t kTiles>
struct FloatShared {
  float4 shares[kPageWarps][kTiles][kLanes];
  float4 peaks[kTiles][2][8][kPageWarps / 4];  // [tile][side][g], of each warp.

  __device__ __forceinline__ float4* queries() { return reinterpret_cast<float4*>(this + 1); }
};

// For kTiles of queries, and heads of up to 256 kSteps columns.
template <uint32_t kTiles, uint32_t kSteps>
class FloatSums {
 public:
  __device__ __forceinline__ explicit FloatSums(const BlockQueries& queries)
      : queries_(queries),
        attention_(queries.attention),
        shared_(*reinterpret_cast<FloatShared<kTiles>*>(ptx::shared_memory())),
        size_(attention_.keys.padded_size()),
        warp_(ptx::warp_index()) {
#pragma unroll
    for (float& peak : peaks_) peak = kNoPeak;
  }

  // For the whole block. Of each 16 columns a lane takes 4t to 4t + 3, as it does of a key.
  __device__ __forceinline__ void stage() const {
    const uint32_t tile = warp_ % kTiles;
    const float* upper = queries_.input(query_of(2 * tile));
    const float* lower = queries_.input(query_of(2 * tile + 1));
#pragma unroll 2
    for (uint32_t first = warp_ / kTiles * 16; first < size_; first += kPageWarps / kTiles * 16) {
      const float4 a = read_quad(upper, first + lane_index() % 4 * 4);
      const float4 b = read_quad(lower, first + lane_index() % 4 * 4);
      float4* to = shared_.queries() + (first / 8 * kTiles + tile) * kLanes + lane_index();
      to[0] = {a.x, a.y, b.x, b.y};
      to[kTiles * kLanes] = {a.z, a.w, b.z, b.w};
    }
    __syncthreads();
  }

  // scores[tile][i] belongs to side i / 2 and slot 2t + i % 2 of the warp's.
  __device__ __forceinline__ void score(const float* keys, float (&scores)[kTiles][4]) const {
    constexpr uint32_t kChains = 4 / kTiles;
    float sums[kChains][kTiles][4] = {};
    keys += (lane_index() % 4 * kPageSlots + 8 * warp_ + lane_index() / 4) * 4;
    const float4* queries = shared_.queries() + lane_index();
#pragma unroll(kTiles == 1 ? 4 : 2)
    for (uint32_t first = 0; first < size_; first += kStepValues) {
      const float4 quads[2] = {load<float4>(keys + first * kPageSlots),
                               load<float4>(keys + (first + 16) * kPageSlots)};
#pragma unroll
      for (uint32_t i = 0; i < 4 * kTiles; ++i) {
        const uint32_t eighth = i / kTiles;
        const float4 key = quads[eighth / 2];
        SplitFactor(queries[(first / 8 * kTiles + i) * kLanes])
            .multiply_add(sums[eighth % kChains][i % kTiles], eighth % 2 == 0 ? key.x : key.z,
                          eighth % 2 == 0 ? key.y : key.w);
      }
    }
#pragma unroll
    for (uint32_t i = 0; i < 4 * kTiles; ++i) {
      float sum = sums[0][i / 4][i % 4];
#pragma unroll
      for (uint32_t chain = 1; chain < kChains; ++chain) sum += sums[chain][i / 4][i % 4];
      scores[i / 4][i % 4] = sum * attention_.scale;
    }
    if (attention_.cap == 0) return;
#pragma unroll
    for (uint32_t i = 0; i < 4 * kTiles; ++i)
      scores[i / 4][i % 4] = softcap(scores[i / 4][i % 4], attention_.cap);
  }

  // For a border. A share of zero would not hide a NaN among the values from the queries that do not see it,
  // so it moves to the scores of its slot. One query alone sees all or nothing of a slot.
  __device__ __forceinline__ void mask(const float* values, uint32_t start,
                                       float (&scores)[kTiles][4]) const {
    float poison = 0;
    if (queries_.earliest.end != queries_.latest.end) {
      values += (8 * warp_ + lane_index() / 4) * size_;
#pragma unroll 4
      for (uint32_t column = lane_index() % 4 * 4; column < size_; column += 16) {
        const auto quad = load<float4>(values + column);
        poison += (quad.x * 0 + quad.y * 0) + (quad.z * 0 + quad.w * 0);
      }
    }
    poison = sum_of_lanes<4>(poison);
#pragma unroll
    for (uint32_t i = 0; i < 2; ++i) {
      const uint32_t slot = lane_index() % 4 * 2 + i;
      const float own = __shfl_sync(kAllLanes, poison, 4 * slot);
#pragma unroll
      for (uint32_t side = 0; side < 2 * kTiles; ++side) {
        float& score = scores[side / 2][side % 2 * 2 + i];
        const Range seen = seen_from(attention_, queries_.position(query_of(side)));
        score = seen.has(start + 8 * warp_ + slot) ? score + own : -INFINITY;
      }
    }
  }

  // For the whole block: turns the scores into shares, and shrinks the earlier sums to match.
  __device__ __forceinline__ void soften(const float (&scores)[kTiles][4]) {
#pragma unroll
    for (uint32_t side = 0; side < 2 * kTiles; ++side) {
      const float* own = scores[side / 2] + side % 2 * 2;
      const float peak = largest_of_lanes<4>(fmaxf(fmaxf(own[0], own[1]), peaks_[side]));
      if (lane_index() % 4 == 0)
        reinterpret_cast<float*>(shared_.peaks[side / 2][side % 2][lane_index() / 4])[warp_] = peak;
    }
    __syncthreads();
#pragma unroll
    for (uint32_t side = 0; side < 2 * kTiles; ++side) {
      const auto largest = [](float4 x) { return fmaxf(fmaxf(x.x, x.y), fmaxf(x.z, x.w)); };
      const float4* all = shared_.peaks[side / 2][side % 2][lane_index() / 4];
      const float peak = fmaxf(largest(all[0]), largest(all[1]));
      const float shrink = share_of(peaks_[side], peak);
      peaks_[side] = peak;
      totals_[side] *= shrink;
#pragma unroll
      for (uint32_t i = 0; i < 8 * kSteps; ++i)
        mixes_[i / 8][side / 2][i / 2 % 4][side % 2 * 2 + i % 2] *= shrink;
    }
#pragma unroll
    for (uint32_t tile = 0; tile < kTiles; ++tile) {
      const auto share = [&](uint32_t i) { return share_of(scores[tile][i], peaks_[2 * tile + i / 2]); };
      shared_.shares[warp_][tile][lane_index()] = {share(0), share(1), share(2), share(3)};
    }
    __syncthreads();
  }

  // Of each step a lane takes columns 4g to 4g + 3, one for each of four products.
  __device__ __forceinline__ void mix(const float* values, uint32_t start, bool is_border) {
    const bool hides_nans = is_border && queries_.earliest.end != queries_.latest.end;
    const Range seen = {queries_.earliest.first, queries_.latest.end};
    const auto read = [&](uint32_t slot, uint32_t step) {
      const uint32_t column = first_column(step) + lane_index() / 4 * 4;
      float4 x = column < size_ && seen.has(start + slot) ? load<float4>(values + slot * size_ + column)
                                                          : float4{0, 0, 0, 0};
      const auto number = [](float value) { return value == value ? value : 0; };
      if (hides_nans) x = {number(x.x), number(x.y), number(x.z), number(x.w)};
      return x;
    };
#pragma unroll(kTiles == 1 && kSteps <= 2 ? 4 : 1)
    for (uint32_t octet = 0; octet < kPageWarps; ++octet) {
      float4 evens[kSteps];
      float4 odds[kSteps];
#pragma unroll
      for (uint32_t step = 0; step < kSteps; ++step) {
        evens[step] = read(8 * octet + lane_index() % 4 * 2, step);
        odds[step] = read(8 * octet + lane_index() % 4 * 2 + 1, step);
      }
#pragma unroll
      for (uint32_t tile = 0; tile < kTiles; ++tile) {
        const float4 shares = shared_.shares[octet][tile][lane_index()];
        totals_[2 * tile] += shares.x + shares.y;
        totals_[2 * tile + 1] += shares.z + shares.w;
        const SplitFactor factor(shares);
#pragma unroll
        for (uint32_t step = 0; step < kSteps; ++step) {
          if (first_column(step) >= size_) continue;
          factor.multiply_add(mixes_[step][tile][0], evens[step].x, odds[step].x);
          factor.multiply_add(mixes_[step][tile][1], evens[step].y, odds[step].y);
          factor.multiply_add(mixes_[step][tile][2], evens[step].z, odds[step].z);
          factor.multiply_add(mixes_[step][tile][3], evens[step].w, odds[step].w);
        }
      }
    }
  }

  // To the results, or to the partials if there are several splits.
  __device__ __forceinline__ void store() const {
#pragma unroll
    for (uint32_t side = 0; side < 2 * kTiles; ++side) {
      const float total = sum_of_lanes<4>(totals_[side]);
      const uint32_t query = query_of(side);
      if (query >= queries_.end) continue;
      const float scale = queries_.split_count == 1 ? result_scale(attention_, total) : 1;
#pragma unroll
      for (uint32_t step = 0; step < kSteps; ++step) {
        const uint32_t column = first_column(step) + lane_index() % 4 * 8;
        if (column >= size_) continue;
        const auto quad = [&](uint32_t i) {
          const auto& sums = mixes_[step][side / 2];
          i += side % 2 * 2;
          return float4{sums[0][i] * scale, sums[1][i] * scale, sums[2][i] * scale, sums[3][i] * scale};
        };
        if (queries_.split_count == 1) {
          store_columns(attention_, queries_.result(query), column, quad(0));
          store_columns(attention_, queries_.result(query), column + 4, quad(1));
          continue;
        }
        Partial& partial = queries_.partial(query, column / kChunkValues);
        *reinterpret_cast<float4*>(partial.mixes + column % kChunkValues) = quad(0);
        *reinterpret_cast<float4*>(partial.mixes + column % kChunkValues + 4) = quad(1);
        if (column % kChunkValues == 0) partial.weight = {peaks_[side], total};
      }
    }
  }

 private:
  // Sides are counted through the tiles.
  __device__ __forceinline__ uint32_t query_of(uint32_t side) const {
    return queries_.first + 8 * side + lane_index() / 4;
  }
  __device__ __forceinline__ uint32_t first_column(uint32_t step) const {
    return (step * kPageWarps + warp_) * kStepValues;
  }

  __device__ __forceinline__ float4 read_quad(const float* query, uint32_t column) const {
    const uint32_t size = attention_.keys.head_size;
    if (size == size_) return load<float4>(query + column);
    const auto at = [&](uint32_t i) { return column + i < size ? query[column + i] : 0; };
    return {at(0), at(1), at(2), at(3)};
  }

  const BlockQueries& queries_;
  const Attention& attention_;
  FloatShared<kTiles>& shared_;
  uint32_t size_;  // Of a padded head.
  uint32_t warp_;
  float mixes_[kSteps][kTiles][4][4] =
      {};  // [n][i] is of side i / 2 and column 8t + 4 (i % 2) + n of the step.
  float peaks_[2 * kTiles];
  float totals_[2 * kTiles] = {};  // Of this lane's shares.
};

template <uint32_t kTiles, uint32_t kSteps>
__global__ void __maxnreg__(kTiles* kSteps == 1 ? kCompanionRegisters : 255)
    float_attention_kernel(const __grid_constant__ Attention attention) {
  ptx::admit_next_kernel();
  const BlockQueries queries(attention, 16 * kTiles, kPageSlots);
  if (!queries.has_work()) return ptx::await_earlier_kernels();
  const uint32_t stride = queries.split_count * kPageSlots;
  const auto prefetch = [&](const Cache& cache, size_t page) {
    const uint32_t count = cache.head_values() / kPageWarps;
    ptx::prefetch_to_l2(cache.floats() + page + ptx::warp_index() * count, count * sizeof(float));
  };
  uint32_t start = queries.first_start(kPageSlots);
  size_t page = float_page_of(queries, start);
  prefetch(attention.keys, page);
  prefetch(attention.values, page);
  FloatSums<kTiles, kSteps> sums(queries);
  ptx::await_earlier_kernels();

  sums.stage();
#pragma unroll 1
  for (; start < queries.latest.end; start += stride) {
    const bool goes_on = start + stride < queries.latest.end;
    const size_t next = goes_on ? float_page_of(queries, start + stride) : 0;
    const float* values = attention.values.floats() + page;
    const bool is_border = queries.is_border(start, kPageSlots);
    float scores[kTiles][4];
    sums.score(attention.keys.floats() + page, scores);
    if (goes_on) prefetch(attention.keys, next);
    if (is_border) sums.mask(values, start, scores);
    sums.soften(scores);
    sums.mix(values, start, is_border);
    if (goes_on) prefetch(attention.values, next);
    page = next;
  }
  sums.store();
  if (queries.split_count > 1) queries.join();
}

// The sums of a lane are at most 64, and fewer for the few queries of a token.
template <class Use>
void with_float_kernel(uint32_t head_size, bool has_few_queries, Use use) {
  const auto pick = [&](auto tiles, auto steps) {
    use(float_attention_kernel<tiles.value, steps.value>, 16 * tiles.value,
        sizeof(FloatShared<tiles.value>) +
            16 * tiles.value * parts(head_size, kStepValues) * kStepValues * sizeof(float));
  };
  if (head_size > 512) return pick(Constant<1>(), Constant<4>());
  if (has_few_queries && head_size > 256) return pick(Constant<1>(), Constant<2>());
  if (has_few_queries) return pick(Constant<1>(), Constant<1>());
  if (head_size > 256) return pick(Constant<2>(), Constant<2>());
  pick(Constant<4>(), Constant<1>());
}

}  // namespace

bool load_float_attention(const Queue& queue, uint32_t head_size) {
  cudaFuncAttributes attributes = {};
  for (const bool has_few_queries : {false, true}) {
    with_float_kernel(head_size, has_few_queries, [&](auto kernel, uint32_t, size_t) {
      check(cudaFuncGetAttributes(&attributes, kernel), "load its kernels");
      load_attention_kernel(queue, kernel);
    });
  }
  return attributes.ptxVersion >= 80;
}

void attend_floats(Queue& queue, const Attention& attention, const AttentionLimits& limits) {
  with_float_kernel(attention.keys.head_size, attention.longest_span * attention.heads_per_key <= 16,
                    [&](auto kernel, uint32_t block_queries, size_t shared_bytes) {
                      launch_over_pages(queue, kernel, attention, limits, block_queries, shared_bytes);
                    });
}

}  // namespace aprhost::cuda
