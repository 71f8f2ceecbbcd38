// Attention of many queries to one chunk. Every factor is split into two bf16, so keys and values stay exact,
// and queries and shares keep 15 bits. Here a pair is elements i and i + 16 of a slice, which needs no
// shuffle across lanes.
#include "plugins/backends/cpu/generic/attention.hpp"

#include "plugins/backends/cpu/amx/bf16.hpp"

namespace aprhost::cpu::amx {
namespace {

constexpr size_t kHalfSlice = kSliceValues / 2;
constexpr size_t kChunkSlices = kChunkPositions / kSliceValues;
constexpr size_t kSliceBytes = 2 * kLineBytes;  // Of a row, in both parts.
// One more line keeps the rows out of each other's cache sets.
constexpr size_t kScoreStride = kChunkPositions + Amx::kLanes;

// One slice of two panels: [panel][part].
using Slice = Tile[2][2];

size_t slices_up_to(size_t count) { return (count + kSliceValues - 1) / kSliceValues; }

class Attention {
 public:
  explicit Attention(const Chunk& chunk)
      : chunk_(chunk),
        head_slices_(slices_up_to(chunk.head_size)),
        keys_(reinterpret_cast<Slice*>(chunk.room)),
        values_(keys_ + kChunkSlices * head_slices_),
        queries_(reinterpret_cast<Words*>(values_ + kChunkSlices * head_slices_)) {}

  // Returns whether the values that any query sees are all finite. With kCleans, the others become zeros.
  template <bool kCleans>
  bool convert() const {
    const size_t begin = chunk_.starts[0];
    const size_t end = chunk_.ends[chunk_.query_count - 1];
    const size_t size = chunk_.head_size;
    Floats total = {};
    for (size_t slice = begin / kSliceValues; slice < slices_up_to(end); ++slice) {
      const size_t position = slice * kSliceValues;
      const uint16_t* page = page_of(position);
      const size_t slot = position % kPagePositions;
      for (size_t part = 0; part < head_slices_; ++part) {
        for (size_t panel = 0; panel < 2; ++panel) {
          const size_t element = part * kSliceValues;
          convert_slice<false>(page + (slot + panel * kPanelRows) * size + element * kPanelRows, 0,
                               size - element, keys_[slice * head_slices_ + part][panel]);
          const size_t column = element + panel * kPanelRows;
          total += convert_slice<kCleans>(
              values_at(position, column), begin > position ? begin - position : 0,
              column < size ? end - position : 0, values_[part * kChunkSlices + slice][panel]);
        }
      }
    }
    return __builtin_isfinite(generic::sum_of_lanes<Amx>(total)) != 0;
  }

  template <bool kIsTall>
  void attend(size_t query, size_t count) const {
    // The shares take the place of the scores.
    alignas(kLineBytes) float scores[kPassRows][kScoreStride];
    const size_t first = chunk_.starts[query] / kSliceValues;
    const size_t end = slices_up_to(chunk_.ends[query + count - 1]);
    for (size_t i = 0; i < count; ++i) split_query(query + i, queries_ + i * head_slices_ * 2);
    publish(queries_);
    for (size_t slice = first; slice < end; ++slice) {
      multiply<kIsTall>({reinterpret_cast<const std::byte*>(queries_), head_slices_ * kSliceBytes,
                         keys_[slice * head_slices_][0], head_slices_},
                        {scores[0] + slice * kSliceValues, kScoreStride});
    }
    for (size_t i = 0; i < count; ++i) share(query + i, first, end, scores[i]);
    publish(scores);
    for (size_t part = 0; part < head_slices_; ++part) {
      alignas(kLineBytes) float mixes[kPassRows][kSliceValues];
      multiply<kIsTall>({reinterpret_cast<const std::byte*>(scores[0] + first * kSliceValues),
                         sizeof scores[0], values_[part * kChunkSlices + first][0], end - first},
                        {mixes[0], kSliceValues});
      const size_t element = part * kSliceValues;
      for (size_t i = 0; i < count; ++i) {
        float* out = chunk_.partials + (query + i) * chunk_.stride + element;
        generic::store<Amx>(out, generic::load<Amx>(mixes[i]));
        if (element + kHalfSlice < chunk_.head_size)
          generic::store<Amx>(out + kHalfSlice, generic::load<Amx>(mixes[i] + kHalfSlice));
      }
    }
  }

  // Gives the NaNs that were cleaned away to the queries that see them.
  void restore_nans() const {
    for (size_t query = 0; query < chunk_.query_count; ++query) {
      for (size_t column = 0; column < chunk_.head_size; column += kPanelRows) {
        float* out = chunk_.partials + query * chunk_.stride + column;
        Floats mix = generic::load<Amx>(out);
        for (size_t position = chunk_.starts[query]; position < chunk_.ends[query]; ++position)
          mix += Amx::load_f16(values_at(position, column)) * 0;
        generic::store<Amx>(out, mix);
      }
    }
  }

 private:
  const uint16_t* page_of(size_t position) const {
    return reinterpret_cast<const uint16_t*>(chunk_.pages[position / kPagePositions]);
  }
  const uint16_t* values_at(size_t position, size_t column) const {
    return page_of(position) + (chunk_.head_size + column) * kPagePositions +
           position % kPagePositions * kPanelRows;
  }

  // Takes the lines of an f16 panel from `begin` to `end`, and zeros for the others. Returns their sum.
  template <bool kCleans>
  [[gnu::always_inline]] static Floats convert_slice(const uint16_t* lines, size_t begin, size_t end,
                                                     Tile* parts) {
    const auto line = [&](size_t i) {
      const Floats x = i >= begin && i < end ? Amx::load_f16(lines + i * kPanelRows) : Floats{};
      if constexpr (kCleans) return x * 0 == 0 ? x : Floats{};
      return x;
    };
    Floats total = {};
    for (size_t i = 0; i < kHalfSlice; ++i) {
      const Floats first = line(i);
      const Floats second = line(i + kHalfSlice);
      split_pair(first, second, parts[0].lines[i], parts[1].lines[i]);
      total += first + second;
    }
    return total;
  }

  void split_query(size_t query, Words* out) const {
    const float* x = chunk_.queries + query * chunk_.stride;
    const auto from = [&](size_t i) {
      return i < chunk_.head_size
                 ? generic::first_lanes<Amx>(generic::load<Amx>(x + i), chunk_.head_size - i, 0)
                 : Floats{};
    };
    for (size_t i = 0; i < chunk_.head_size; i += kSliceValues, out += 2)
      split_pair(from(i), from(i + kHalfSlice), out[0], out[1]);
  }

  // Turns the scores of the slices from `first` to `end` into split shares.
  void share(size_t query, size_t first, size_t end, float* scores) const {
    const size_t start = chunk_.starts[query];
    const size_t stop = chunk_.ends[query];
    generic::exponentiate<Amx>(chunk_, query, scores);
    const auto from = [&](size_t i) {
      return i + Amx::kLanes > start && i < stop ? generic::load<Amx>(scores + i) : Floats{};
    };
    for (size_t i = first * kSliceValues; i < end * kSliceValues; i += kSliceValues) {
      Words high;
      Words low;
      split_pair(from(i), from(i + kHalfSlice), high, low);
      generic::store<Amx>(scores + i, from_bits(high));
      generic::store<Amx>(scores + i + kHalfSlice, from_bits(low));
    }
  }

  template <bool kIsTall>
  static void multiply(Pass pass, Sums sums) {
    zero_sums<kIsTall>();
    finish_pass<kIsTall, 2, 2>(pass);
    store_sums<kIsTall>(sums);
  }

  const Chunk& chunk_;
  size_t head_slices_;
  Slice* keys_;     // [slice of the positions][slice of the head]
  Slice* values_;   // [slice of the head][slice of the positions]
  Words* queries_;  // Of one pass: [query][slice of the head][part]
};

}  // namespace

void attend(const Chunk& chunk) {
  const Attention attention(chunk);
  // A share of zero would not hide a NaN from the queries that do not see it.
  const bool is_finite = attention.convert<false>();
  if (!is_finite) attention.convert<true>();
  const TileUse use;
  for (size_t query = 0; query < chunk.query_count; query += kPassRows) {
    const size_t count = generic::least<Amx>(chunk.query_count - query, kPassRows);
    count > kTileRows ? attention.attend<true>(query, count) : attention.attend<false>(query, count);
  }
  if (!is_finite) attention.restore_nans();
}

}  // namespace aprhost::cpu::amx
