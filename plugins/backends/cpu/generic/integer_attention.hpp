// Attention of many queries to one chunk, on 16-bit integers, which multiply twice as fast as floats.
//
// The float kernel takes each query for which they would lose too much, and each that sees only a part of the
// chunk. So a result depends on nothing but its query and the positions that it sees.
#pragma once

#include "plugins/backends/cpu/generic/integer_chunk.hpp"

namespace aprhost::cpu::generic {

using AttentionKernel = void (*)(const Chunk&);

// Rounding adds noise to a sum, whose variance is that of an element times the square of the other factor's
// length. An element's is 1/12, or 1/6 with dither. These are the most noise allowed.
constexpr float kMostScoreNoise = 0x1p-8F;  // In any score. It is what f16 keys can do to a score of 8.
// In a mix, as a part of its length: what rounding its factors adds, and what the scores carry into it.
constexpr float kMostMixNoise = 0x1p-10F;
constexpr float kMostCarriedNoise = 0x1p-9F;

// The positions of a repeated token can have one small share and one value, so that their roundings would
// add up. The multiples of the golden ratio spread them evenly.
struct ShareDither {
  alignas(kLineBytes) float values[kChunkPositions];
};
constexpr ShareDither kShareDither = [] {
  ShareDither dither = {};
  for (uint32_t i = 0; i < kChunkPositions; ++i) dither.values[i] = ((i * 0x9E3779B9U >> 24) - 127.5F) / 256;
  return dither;
}();

template <class V>
class IntegerAttention {
 public:
  IntegerAttention(const Chunk& chunk, AttentionKernel floats)
      : chunk_(chunk),
        floats_(floats),
        integers_(chunk),
        mixes_(reinterpret_cast<float*>(chunk.room + integers_.depth * IntegerChunk<V>::kBytes)),
        float_queries_(mixes_ + kRows * integers_.depth) {}

  // Every query sees the whole chunk.
  void run() {
    if (!integers_.convert()) return floats_(chunk_);
    const size_t depth = integers_.depth;
    for (size_t query = 0; query < chunk_.query_count;) {
      size_t count = 0;
      for (; count < kRows && query < chunk_.query_count; ++query) {
        if (scale_query(query, count)) {
          ++count;
        } else {
          leave_to_floats(query);
        }
      }
      if (count == 0) break;
      // Each loop's rows are independent, so the processor overlaps them.
      for (size_t row = 0; row < count; ++row)
        round_row<V>(mixes_ + row * depth, rows_[row].unit, nullptr, depth / 2, pairs_of(row));
      multiply_integers<V>(tile_, integers_.keys, scores_[0], kChunkPositions);
      for (size_t row = 0; row < count; ++row) find_peak(row);
      for (size_t row = 0; row < count; ++row) {
        prefetch_next_chunk(rows_[row].query);
        exponentiate(row);
      }
      for (size_t row = 0; row < count; ++row)
        round_row<V>(scores_[row], rows_[row].unit, kShareDither.values, kChunkPositions / 2, pairs_of(row));
      multiply_integers<V>(tile_, integers_.values, mixes_, depth);
      for (size_t row = 0; row < count; ++row) {
        if (!write_mix(row)) leave_to_floats(rows_[row].query);
      }
    }
    attend_with_floats();
  }

 private:
  static constexpr size_t kRows = IntegerRows<V>::kCount;
  static constexpr size_t kFloatRows = kTileRows<V>;
  // A stride is at most twice the depth.
  static_assert(IntegerChunk<V>::kBytes + kRows * sizeof(float) + 2 * kFloatRows * 2 * sizeof(float) <=
                kRoomBytes);

  // A query of the tile.
  struct Row {
    size_t query;
    float unit;    // Of its scores, and then of its shares.
    float offset;  // Of its scores: what the keys' means add.
    float peak;    // In that unit, without the offset.
    // Of the noise in each score. Then of what that carries into the mix, in the unit of the shares.
    float variance;
  };

  uint32_t* pairs_of(size_t row) { return tile_.pairs + row * IntegerRows<V>::kStride; }
  float* partial_of(size_t query) const { return chunk_.partials + query * chunk_.stride; }

  // Returns whether the scores will be close enough.
  bool scale_query(size_t query, size_t row) {
    const float* from = chunk_.queries + query * chunk_.stride;
    const float* means = integers_.key_means;
    const float* sizes = integers_.key_sizes;
    const size_t size = chunk_.head_size;
    const size_t depth = integers_.depth;
    float* scaled = mixes_ + row * depth;
    Floats<V> offsets = {};
    RowSize<V> row_size;
    for (size_t i = 0; i < depth; i += V::kLanes) {
      Floats<V> x = load<V>(from + i);
      if (i + V::kLanes > size) [[unlikely]]
        x = first_lanes<V>(x, size - least<V>(i, size), 0);
      offsets = V::fma(x, load<V>(means + i), offsets);
      x *= load<V>(sizes + i);
      row_size.add(x);
      store<V>(scaled + i, x);
    }
    const float unit = row_size.unit();
    const float own = unit * integers_.largest_key_length;
    const float keys = row_size.length() * integers_.largest_key_unit;
    const float variance = (own * own + keys * keys) * (1.0F / 12);
    rows_[row] = {.query = query, .unit = unit, .offset = sum_of_lanes<V>(offsets), .variance = variance};
    return variance <= kMostScoreNoise * kMostScoreNoise;
  }

  void find_peak(size_t row) {
    Row& r = rows_[row];
    float* scores = scores_[row];
    if (chunk_.cap != 0) {
      for (size_t i = 0; i < kChunkPositions; i += V::kLanes)
        store<V>(scores + i, soft_cap<V>(load<V>(scores + i) * r.unit + r.offset, chunk_.cap));
      r.unit = 1;
      r.offset = 0;
    }
    Floats<V> peaks[2] = {load<V>(scores), load<V>(scores + V::kLanes)};
#pragma GCC unroll 32
    for (size_t v = 2; v < kChunkPositions / V::kLanes; ++v)
      peaks[v % 2] = V::max(peaks[v % 2], load<V>(scores + v * V::kLanes));
    r.peak = largest_lane<V>(V::max(peaks[0], peaks[1]));
  }

  // 2^x for x up to zero, within 4e-6 of its value. It never falls under 2^-42: such a share is under 2^-7 of
  // the least integer whatever the size of its value, and its square is still a normal number.
  [[gnu::always_inline]] static Floats<V> power_of_two(Floats<V> x) {
    static_assert(IntegerChunk<V>::kLeastValueSize == 0x1p-20F);
    const Floats<V> rounder = V::splat(kRounder);
    x = V::max(V::splat(-42), x);
    const Floats<V> shifted = x + rounder;
    const Floats<V> r = x - (shifted - rounder);
    Floats<V> p = V::fma(r, V::splat(9.5828530e-3F), V::splat(5.5906425e-2F));
    p = V::fma(p, r, V::splat(0.24024099F));
    p = V::fma(p, r, V::splat(0.69312419F));
    p = V::fma(p, r, V::splat(1));
    return reinterpret_cast<Floats<V>>(reinterpret_cast<Words<V>>(p) +
                                       (reinterpret_cast<Words<V>>(shifted) << 23));
  }

  // Turns a row's scores into shares, times the size of each one's value.
  void exponentiate(size_t row) {
    Row& r = rows_[row];
    float* scores = scores_[row];
    const Floats<V> gain = V::splat(r.unit * 1.44269504F);
    const Floats<V> peak = V::splat(r.peak);
    Floats<V> totals = {};
    RowSize<V> row_size;
#pragma GCC unroll 4
    for (size_t i = 0; i < kChunkPositions; i += V::kLanes) {
      Floats<V> shares = power_of_two((load<V>(scores + i) - peak) * gain);
      totals += shares;
      shares *= load<V>(integers_.value_sizes + i);
      row_size.add(shares);
      store<V>(scores + i, shares);
    }
    float* summary = partial_of(r.query + 1) - 2;
    summary[0] = r.peak * r.unit + r.offset;
    summary[1] = sum_of_lanes<V>(totals);
    r.unit = row_size.unit();
    const float length = kCrosses<V> ? row_size.length() / r.unit : kRowLength;
    r.variance *= length * length * integers_.squared_value_length;
  }

  // Returns whether it is close enough. It is not where the values that count are much smaller than others of
  // their channels, or cancel.
  bool write_mix(size_t row) const {
    const float* mix = mixes_ + row * integers_.depth;
    const Floats<V> unit = V::splat(rows_[row].unit);
    float* out = partial_of(rows_[row].query);
    Floats<V> squares = {};
    for (size_t i = 0, width = chunk_.stride - kPanelRows; i < width; i += V::kLanes) {
      const Floats<V> x = load<V>(mix + i);
      squares = V::fma(x, x, squares);
      store<V>(out + i, x * unit);
    }
    constexpr float kVariance = kColumnLength * kColumnLength / 6 + kRowLength * kRowLength / 12;
    constexpr float kGain = kVariance / (kMostMixNoise * kMostMixNoise);
    const float squared_length = sum_of_lanes<V>(squares);
    return squared_length > kGain * (integers_.squared_value_units + kLeastSquares) &&
           squared_length > rows_[row].variance / (kMostCarriedNoise * kMostCarriedNoise);
  }

  // Each query fetches its part, into the second cache.
  void prefetch_next_chunk(size_t query) {
    const size_t page_lines =
        (chunk_.head_size + chunk_.stride - kPanelRows) * kPagePositions * 2 / kLineBytes;
    const size_t end = page_lines * (query + 1) / chunk_.query_count;
    for (; fetched_lines_ < end; ++fetched_lines_) {
      for (const std::byte* page : chunk_.next_pages)
        __builtin_prefetch(page + fetched_lines_ * kLineBytes, 0, 2);
    }
  }

  // They are gathered, since that kernel is slow with one query at a time.
  void leave_to_floats(size_t query) {
    __builtin_memcpy(float_queries_ + left_count_ * chunk_.stride, chunk_.queries + query * chunk_.stride,
                     chunk_.stride * sizeof(float));
    left_[left_count_++] = query;
    if (left_count_ == kFloatRows) attend_with_floats();
  }

  void attend_with_floats() {
    Chunk left = chunk_;
    left.queries = float_queries_;
    left.query_count = left_count_;
    left.partials = float_queries_ + kFloatRows * chunk_.stride;
    floats_(left);
    for (size_t i = 0; i < left_count_; ++i)
      __builtin_memcpy(partial_of(left_[i]), left.partials + i * chunk_.stride,
                       chunk_.stride * sizeof(float));
    left_count_ = 0;
  }

  const Chunk& chunk_;
  AttentionKernel floats_;
  IntegerChunk<V> integers_;
  float* mixes_;          // [row][depth]. Before that, the scaled queries.
  float* float_queries_;  // Those that are left to floats, and then their partials.
  size_t left_[kFloatRows];
  size_t left_count_ = 0;
  size_t fetched_lines_ = 0;  // Of each of the next pages.
  Row rows_[kRows];
  alignas(kLineBytes) float scores_[kRows][kChunkPositions];
  IntegerRows<V> tile_ = {};  // The queries, and then the shares.
};

template <class V>
Chunk some_queries(Chunk chunk, size_t first, size_t end) {
  chunk.queries += first * chunk.stride;
  chunk.starts += first;
  chunk.ends += first;
  chunk.query_count = end - first;
  chunk.partials += first * chunk.stride;
  return chunk;
}

// The float kernel is that of `kKernels`, so that it is compiled only once.
template <class V, Kernels (*kKernels)()>
void attend_with_integers(const Chunk& chunk) {
  const AttentionKernel floats = kKernels().attend;
  if (chunk.head_size > kMostIntegerDepth) return floats(chunk);
  size_t first = 0;
  while (first < chunk.query_count && chunk.ends[first] != kChunkPositions) ++first;
  size_t end = first;
  while (end < chunk.query_count && chunk.starts[end] == 0) ++end;
  floats(some_queries<V>(chunk, 0, first));
  if (first != end) {
    const Chunk whole = some_queries<V>(chunk, first, end);
    IntegerAttention<V> attention(whole, floats);
    attention.run();
  }
  floats(some_queries<V>(chunk, end, chunk.query_count));
}

}  // namespace aprhost::cpu::generic
