// Where each type's bits go in a panel. This is most of the time that a model takes to load, and mapped
// weights pass through it in every step.
#pragma once

#include "plugins/backends/cpu/generic/packer.hpp"

namespace aprhost::cpu::generic {

template <class V>
class Packers {
 public:
  template <Form kForm = kF32>
  static void add_to(Kernels& kernels) {
    kernels.pack[kForm] = pack_all<kForm>;
    if constexpr (kForm + 1 < kFormCount) add_to<static_cast<Form>(kForm + 1)>(kernels);
  }

 private:
  using Word = typename V::Words;
  template <Form kForm>
  using Of = Packer<V, kForm>;

  using Codes = Quad<V>;
  // The words of each row that are read at once. They must stay in the registers.
  static constexpr size_t kRunWords = V::kLanes > 8 ? 16 : 8;

  // From each byte, `bits` bits from bit `shift` on.
  static Word field(Word word, size_t shift, size_t bits) {
    return word >> shift & ((1U << bits) - 1) * 0x01010101U;
  }

  // Subtracts 32 from each byte.
  static Codes centred(Word word) { return {{(word + 0x60606060U) ^ 0x80808080U, 0, 8}}; }

  // Spreads four bits, from bit `shift` on, to the lowest bits of four bytes. The others hold anything.
  static Word spread(Word bits, size_t shift) {
    Word word = bits >> shift & 15U;
    word |= word << 14;
    return word | word << 7;
  }

  // Quad i of a slice, in the layout where each 32 bytes hold 128 values of two bits.
  static Bits<V> two_bits(const WordArray<V, 16>& words, size_t slice, size_t i) {
    return {words[slice / 4 * 8 + i], slice % 4 * 2, 2};
  }

  // The 32-value blocks of nibbles.
  template <class Block, Form kForm>
  static void pack_nibbles(const Of<kForm>& p) {
    const auto low = p.template words<4>(offsetof(Block, low));
    Word high = {};
    if constexpr (kLayouts[kForm].bits == 5) high = p.template word<offsetof(Block, high)>();
    p.put_factors(p.template word<offsetof(Block, scale)>());
    p.put_codes([&](size_t, size_t i) {
      return Codes{{low[i % 4], i / 4 * 4, 4}, {spread(high, 4 * i), 0, 1}};
    });
  }

  // Q4_K and Q5_K.
  template <class Block, Form kForm>
  static void pack_groups_of_32(const Of<kForm>& p) {
    const auto head = p.template words<4>(offsetof(Block, scale));
    p.put_factors(head[0]);
    p.put_groups([&](size_t i) {
      return i % 2 == 0 ? Codes{{head[1 + i / 2], 0, 6}}
                        : Codes{{head[3], i / 2 * 4, 4}, {head[1 + i / 2], 6, 2}};
    });
    WordArray<V, 8> high = {};
    if constexpr (kForm == kQ5K) high = p.template words<8>(offsetof(Block, high));
    WordArray<V, kRunWords> low;
    p.put_codes([&](size_t slice, size_t i) {
      if (slice * 4 % kRunWords == 0 && i == 0)
        low = p.template words<kRunWords>(offsetof(Block, low) + slice * 16);
      return Codes{{low[(slice / 2 * 8 + i) % kRunWords], slice % 2 * 4, 4}, {high[i], slice, 1}};
    });
  }

  static void pack(const Of<kQ40>& p) { pack_nibbles<sdk::BlockQ40>(p); }
  static void pack(const Of<kQ41>& p) { pack_nibbles<sdk::BlockQ41>(p); }
  static void pack(const Of<kQ50>& p) { pack_nibbles<sdk::BlockQ50>(p); }
  static void pack(const Of<kQ51>& p) { pack_nibbles<sdk::BlockQ51>(p); }
  static void pack(const Of<kIq4Nl>& p) { pack_nibbles<sdk::BlockIq4Nl>(p); }
  static void pack(const Of<kQ4K>& p) { pack_groups_of_32<sdk::BlockQ4K>(p); }
  static void pack(const Of<kQ5K>& p) { pack_groups_of_32<sdk::BlockQ5K>(p); }

  static void pack(const Of<kQ80>& p) {
    p.put_factors(p.template word<offsetof(sdk::BlockQ80, scale)>());
    const auto values = p.template words<8>(offsetof(sdk::BlockQ80, values));
    p.put_codes([&](size_t, size_t i) { return Codes{{values[i], 0, 8}}; });
  }

  static void pack(const Of<kQ2K>& p) {
    using Block = sdk::BlockQ2K;
    p.put_factors(p.template word<offsetof(Block, scale)>());
    const auto groups = p.template words<4>(offsetof(Block, groups));
    p.put_groups([&](size_t i) { return Codes{{groups[i % 4], i / 4 * 4, 4}}; });
    const auto low = p.template words<16>(offsetof(Block, low));
    p.put_codes([&](size_t slice, size_t i) { return Codes{two_bits(low, slice, i)}; });
  }

  static void pack(const Of<kQ3K>& p) {
    using Block = sdk::BlockQ3K;
    p.put_factors(p.template word<offsetof(Block, scale), 2>());
    const auto tail = p.template words<4>(offsetof(Block, groups) - 4);
    p.put_groups([&](size_t i) {
      return centred(field(tail[1 + i % 2], i / 2 * 4, 4) | field(tail[3], i * 2, 2) << 4);
    });
    const auto low = p.template words<16>(offsetof(Block, low));
    const auto high = p.template words<8>(offsetof(Block, high));
    p.put_codes([&](size_t slice, size_t i) { return Codes{two_bits(low, slice, i), {high[i], slice, 1}}; });
  }

  static void pack(const Of<kQ6K>& p) {
    using Block = sdk::BlockQ6K;
    p.put_factors(p.template word<offsetof(Block, scale), 2>());
    const auto groups = p.template words<4>(offsetof(Block, groups));
    p.put_groups([&](size_t i) { return Codes{{groups[i], 0, 8}}; });
    WordArray<V, 16> low;
    WordArray<V, 8> high;
    p.put_codes([&](size_t slice, size_t i) {
      if (slice % 4 == 0 && i == 0) {
        low = p.template words<16>(offsetof(Block, low) + slice * 16);
        high = p.template words<8>(offsetof(Block, high) + slice * 8);
      }
      return Codes{{low[slice % 2 * 8 + i], slice % 4 / 2 * 4, 4}, {high[i], slice % 4 * 2, 2}};
    });
  }

  static void pack(const Of<kIq4Xs>& p) {
    using Block = sdk::BlockIq4Xs;
    const auto head = p.template words<4>(offsetof(Block, scale));
    p.put_factors(head[0]);
    p.put_groups([&](size_t i) {
      Word quad = {};
#pragma GCC unroll 4
      for (size_t g = 4 * i; g < 4 * i + 4; ++g)
        quad |= ((head[1] >> (4 * g) & 15U) | (head[0] >> (16 + 2 * g) & 3U) << 4) << (g % 4 * 8);
      return centred(quad);
    });
    WordArray<V, kRunWords> low;
    p.put_codes([&](size_t slice, size_t i) {
      if (slice * 4 % kRunWords == 0 && i == 0)
        low = p.template words<kRunWords>(offsetof(Block, low) + slice * 16);
      return Codes{{low[(slice * 4 + i % 4) % kRunWords], i / 4 * 4, 4}};
    });
  }

  // A word is one f32, or the pair of bf16 that stays together, or a pair of f16 that does not.
  template <Form kForm>
  requires(kForm <= kBf16) static void pack(const Of<kForm>& p) {
    p.prefetch(0);
    for (size_t first = 0; first < kSourceBytes[kForm] / 4; first += kRunWords) {
      const auto words = p.template words<kRunWords>(4 * first);
#pragma GCC unroll 16
      for (size_t i = 0; i < kRunWords; ++i) {
        const size_t line = (first + i) * kLineBytes;
        if constexpr (kForm == kF16) {
          p.put_halves(line, words[i]);
          p.put_halves(line + kLineBytes / 2, words[i] >> 16);
        } else {
          p.put_line(line, words[i]);
        }
      }
    }
  }

  template <Form kForm>
  [[gnu::flatten]] static void pack_all(const Packing& given) {
    const Packing p = given;  // The stores could change the original, for all that the compiler knows.
    for (size_t block = 0; block < p.block_count; ++block) {
#pragma GCC unroll 1
      for (size_t row = 0; row < kPanelRows; row += V::kLanes) pack(Of<kForm>(p, block, row));
    }
  }
};

}  // namespace aprhost::cpu::generic
