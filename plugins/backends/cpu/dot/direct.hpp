// One row of activations times the commonest types, from the file's blocks. They are moved into lanes as for
// packing, but multiplied from the registers. The float operations are those of tile.hpp, in the same order.
#pragma once

#include "plugins/backends/cpu/direct.hpp"
#include "plugins/backends/cpu/dot/inputs.hpp"
#include "plugins/backends/cpu/generic/packer.hpp"

namespace aprhost::cpu::dot {

template <class V>
class Direct {
 public:
  static DirectKernels kernels() {
    DirectKernels kernels = {};
    kernels.multiply[kQ4K] = multiply<kQ4K>;
    kernels.multiply[kQ5K] = multiply<kQ5K>;
    kernels.multiply[kQ6K] = multiply<kQ6K>;
    return kernels;
  }

 private:
  static_assert(V::kLanes == kPanelRows && kOrigin<V> == 0);
  using Word = Words<V>;
  template <Form kForm>
  using Rows = generic::Packer<V, kForm>;

  static constexpr uint32_t kBytes = 0x01010101U;

  // Walks through the next panel in the order of its bytes, since memory gives less to 16 short streams.
  template <Form kForm>
  class Ahead {
   public:
    explicit Ahead(const Packing& rows)
        : next_(reinterpret_cast<uintptr_t>(rows.rows) + rows.ahead),
          row_end_(next_ + rows.block_count * kSourceBytes[kForm]),
          stride_(rows.stride),
          gap_(rows.stride - rows.block_count * kSourceBytes[kForm]) {}

    // As much as one slice of all the rows takes.
    [[gnu::always_inline]] void fetch() {
      constexpr size_t kStep = kSourceBytes[kForm] * kPanelRows * kSliceValues / kLayouts[kForm].block_values;
#pragma GCC unroll 8
      for (size_t i = 0; i < kStep; i += kLineBytes)
        __builtin_prefetch(reinterpret_cast<const void*>(next_ + i));
      next_ += kStep;
      const bool has_ended = next_ >= row_end_;
      next_ += has_ended ? gap_ : 0;
      row_end_ += has_ended ? stride_ : 0;
    }

   private:
    uintptr_t next_;
    uintptr_t row_end_;
    size_t stride_;
    size_t gap_;
  };

  static Floats<V> floats(Ints<V> numbers) { return __builtin_convertvector(numbers, Floats<V>); }
  static Floats<V> signed_byte(Word word, size_t index) {
    return floats(reinterpret_cast<Ints<V>>(word << (24 - 8 * index)) >> 24);
  }
  static Floats<V> low_half(Word word) {
    const auto halves = __builtin_convertvector(word, typename generic::VectorOf<uint16_t, V::kLanes>::Type);
    return V::load_f16(&halves);
  }
  // The low nibbles of one word and the high nibbles of another.
  static Word nibbles(Word low, Word high) { return high ^ ((high ^ low) & 15 * kBytes); }

  // Q4_K and Q5_K.
  template <Form kForm>
  static Floats<V> block_sum(const Rows<kForm>& rows, const Input<kForm>& input, Ahead<kForm>& ahead) {
    constexpr size_t kLowOffset = kSourceBytes[kForm] - sizeof(sdk::BlockQ4K::low);
    const auto head = rows.template words<4>(0);
    const Floats<V> scale = low_half(head[0]);
    const Floats<V> minimum = low_half(head[0] >> 16 ^ 0x8000U);
    generic::WordArray<V, 8> high = {};
    if constexpr (kForm == kQ5K) high = rows.template words<8>(offsetof(sdk::BlockQ5K, high));
    Floats<V> sum = {};
#pragma GCC unroll 2
    for (size_t half = 0; half < 2; ++half) {
      const auto six_bits = [&](size_t i) {
        return half == 0 ? head[1 + i] & 63 * kBytes
                         : nibbles(head[3] >> 4 * i, head[1 + i] >> 2 & 48 * kBytes);
      };
      const Word scales = six_bits(0);
      const Word minimums = six_bits(1);
      const auto low = rows.template words<16>(kLowOffset + 64 * half);
#pragma GCC unroll 4
      for (size_t i = 0; i < 4; ++i) {
        const size_t group = 4 * half + i;
        ahead.fetch();
        // High nibbles need no shift, since dividing the scale by 16 is exact.
        const bool stays_high = kForm == kQ4K && i % 2 != 0;
        Ints<V> total = {};
#pragma GCC unroll 8
        for (size_t quad = 0; quad < kSliceQuads; ++quad) {
          const Word word = low[i / 2 * 8 + quad];
          Word codes = word & (stays_high ? 240 : 15) * kBytes;
          if constexpr (kForm == kQ5K)
            codes =
                nibbles(word >> i % 2 * 4,
                        (group < 4 ? high[quad] << (4 - group) : high[quad] >> (group - 4)) & 16 * kBytes);
          total = V::dot(total, codes, input.values + group * kSliceValues + quad / 4 * 16, quad % 4);
        }
        sum = V::fma(floats(total), (stays_high ? scale * (1.0F / 16) : scale) * signed_byte(scales, i), sum);
        sum = V::fma(minimum * signed_byte(minimums, i),
                     V::splat(generic::load<V, float>(input.sums + group)), sum);
      }
    }
    return sum;
  }

  static Floats<V> block_sum(const Rows<kQ6K>& rows, const Input<kQ6K>& input, Ahead<kQ6K>& ahead) {
    using Block = sdk::BlockQ6K;
    const Floats<V> scale = low_half(rows.template word<offsetof(Block, scale), 2>());
    const auto scales = rows.template words<4>(offsetof(Block, groups));
    Floats<V> sum = {};
#pragma GCC unroll 2
    for (size_t half = 0; half < 2; ++half) {
      const auto low = rows.template words<16>(offsetof(Block, low) + 64 * half);
      const auto high = rows.template words<8>(offsetof(Block, high) + 32 * half);
#pragma GCC unroll 8
      for (size_t i = 0; i < 8; ++i) {
        const size_t group = 8 * half + i;
        const size_t slice = i / 2;
        if (i % 2 == 0) ahead.fetch();
        Ints<V> total = Ints<V>{} + input.sums[group];
#pragma GCC unroll 4
        for (size_t quad = 0; quad < 4; ++quad) {
          const size_t index = i % 2 * 4 + quad;
          const Word pairs = high[index] >> slice % 2 * 2 & 0x33 * kBytes;  // Of this slice and one other.
          const Word word = low[slice % 2 * 8 + index];
          const Word codes = slice < 2 ? nibbles(word, pairs << 4) : nibbles(word >> 4, pairs);
          total = V::dot(total, codes, input.values + group * 16, quad);
        }
        sum = V::fma(floats(total), scale * signed_byte(scales[group / 4], group % 4), sum);
      }
    }
    return sum;
  }

  template <Form kForm>
  [[gnu::flatten]] static void multiply(const Packing& rows, const std::byte* input, float* out) {
    Floats<V> total = {};
    Ahead<kForm> ahead(rows);
    for (size_t block = 0; block < rows.block_count; ++block) {
      const Input<kForm>& x = reinterpret_cast<const Input<kForm>*>(input)[block];
      total = V::fma(block_sum(Rows<kForm>(rows, block, 0), x, ahead), V::splat(x.scale), total);
    }
    generic::store<V>(out, total);
  }
};

}  // namespace aprhost::cpu::dot
