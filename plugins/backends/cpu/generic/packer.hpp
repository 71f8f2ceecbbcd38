// Moves one block from rows to lanes, for as many rows as a vector has lanes: lane r of a word holds four
// bytes of row r. Of the vector class it needs only `Words` and `kLanes`.
#pragma once

#include <utility>

#include "plugins/backends/cpu/kernels.hpp"
#include "plugins/backends/cpu/source_blocks.hpp"

namespace aprhost::cpu::generic {

template <class V, size_t kCount>
struct WordArray {
  typename V::Words operator[](size_t index) const { return words[index]; }

  typename V::Words words[kCount];
};

template <class V, Form kForm>
class Packer {
 public:
  using Word = typename V::Words;

  Packer(const Packing& p, size_t block, size_t first_row)
      : rows_(p.rows + first_row * p.stride + block * kSourceBytes[kForm]),
        stride_(p.stride),
        ahead_(reinterpret_cast<uintptr_t>(rows_) + p.ahead),
        block_(p.out + block * kLayout.block_bytes),
        first_row_(first_row) {}

  // Each slice has its part, since a burst of prefetches would stall the processor.
  [[gnu::always_inline]] void prefetch(size_t slice) const {
#pragma GCC unroll 16
    for (size_t row = slice * kLanes / kSlices; row < (slice + 1) * kLanes / kSlices; ++row) {
#pragma GCC unroll 4
      for (size_t i = 0; i < kSourceBytes[kForm]; i += kLineBytes)
        __builtin_prefetch(reinterpret_cast<const void*>(ahead_ + row * stride_ + i));
    }
  }

  // From each byte, `bits` bits from bit `from` on, moved to bit `to`.
  static Word field(Word word, size_t from, size_t bits, size_t to = 0) {
    return (from >= to ? word >> (from - to) : word << (to - from)) &
           (((1U << bits) - 1) << to) * 0x01010101U;
  }

  // `kCount` is 4 or a multiple of 8.
  template <size_t kCount>
  WordArray<V, kCount> words(size_t offset) const {
    WordArray<V, kCount> out;
    if constexpr (kCount == 4 || kLanes == 4) {
#pragma GCC unroll 8
      for (size_t i = 0; i < kCount; i += 4) {
#pragma GCC unroll 4
        for (size_t r = 0; r < 4; ++r) out.words[i + r] = gather<Four, kLanes>(r, offset + 4 * i);
      }
    } else {
#pragma GCC unroll 4
      for (size_t i = 0; i < kCount; i += 8) {
#pragma GCC unroll 4
        for (size_t r = 0; r < 4; ++r) {
          const Word a = gather<Eight, kLanes>(r, offset + 4 * i);
          const Word b = gather<Eight, kLanes>(r + kLanes / 2, offset + 4 * i);
          out.words[i + r] = shuffle<every_other_four<0>>(a, b);
          out.words[i + r + 4] = shuffle<every_other_four<1>>(a, b);
        }
      }
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < kCount; i += 4) transpose_fours(out.words + i);
    return out;
  }

  // The `kBytes` at `kOffset`, in the low bits. The others hold anything.
  template <size_t kOffset, size_t kBytes = 4>
  Word word() const {
    // It is read among 16 bytes, which must lie in the block.
    constexpr size_t kExcess = kOffset + 16 > kSourceBytes[kForm] ? kOffset + 16 - kSourceBytes[kForm] : 0;
    constexpr size_t kBefore = (kExcess + kBytes - 1) / kBytes * kBytes;
    return words<4>(kOffset - kBefore)[kBefore / 4] >> (kBefore % 4 * 8);
  }

  void put_line(size_t offset, Word word) const {
    __builtin_memcpy(block_ + offset + 4 * first_row_, &word, sizeof word);
  }

  // The low halves of the lanes, as 16 bits a row.
  void put_halves(size_t offset, Word word) const {
    typedef uint16_t Halves
        __attribute__((vector_size(sizeof word / 2)));  // NOLINT(modernize-use-using): GCC
    const Halves halves = __builtin_convertvector(word, Halves);
    __builtin_memcpy(block_ + offset + 2 * first_row_, &halves, sizeof halves);
  }

  // The scale is in the low half, and any minimum in the high one. The 256-value blocks subtract their
  // minimum, and the packed form adds it.
  void put_factors(Word word) const {
    put_halves(0, word);
    if constexpr (kLayout.has_minimum)
      put_halves(kMinimumOffset, word >> 16 ^ (kLayout.group_count > 1 ? 0x8000U : 0));
  }

  // quad(i) gives quad i of the groups' s and m. Bits above their width are ignored.
  template <class Quad>
  void put_groups(Quad quad) const {
    put_planes<&Layout::groups>(kLayout.groups_offset, quad);
  }

  // quad(slice, i) gives quad i of a slice, likewise.
  template <class Quad>
  void put_codes(Quad quad) const {
#pragma GCC unroll 8
    for (size_t slice = 0; slice < kSlices; ++slice) {
      prefetch(slice);
      put_planes<&Layout::slice>(kLayout.slices_offset + slice * kLayout.slice.bytes,
                                 [&](size_t i) { return quad(slice, i); });
    }
  }

 private:
  using Four = uint32_t __attribute__((vector_size(16)));
  using Eight = uint32_t __attribute__((vector_size(32)));
  static constexpr Layout kLayout = kLayouts[kForm];
  static constexpr size_t kLanes = V::kLanes;
  static constexpr size_t kSlices = kLayout.block_values / kSliceValues;

  // These say, for each lane of a shuffle, from where in two vectors it comes.
  static constexpr size_t in_order(size_t lane) { return lane; }
  template <size_t kFirst>
  static constexpr size_t every_other_four(size_t lane) {
    return (lane / 4 * 2 + kFirst) * 4 + lane % 4;
  }
  // Within each four lanes, runs of `kRun` from one half of each vector in turn.
  template <size_t kRun, size_t kHalf>
  static constexpr size_t interleaved(size_t lane) {
    return lane / kRun % 2 * kLanes + lane / 4 * 4 + kHalf * 2 + (kRun == 1 ? lane % 4 / 2 : lane % 2);
  }

  template <size_t (*kSource)(size_t), class Vector, size_t... kLane>
  static auto shuffle(Vector a, Vector b, std::index_sequence<kLane...>) {
    return __builtin_shufflevector(a, b, kSource(kLane)...);
  }
  template <size_t (*kSource)(size_t)>
  static Word shuffle(Word a, Word b) {
    return shuffle<kSource>(a, b, std::make_index_sequence<kLanes>());
  }

  // `kWidth` lanes: a piece from every fourth row.
  template <class Piece, size_t kWidth>
  auto gather(size_t row, size_t offset) const {
    if constexpr (sizeof(Piece) == 4 * kWidth) {
      Piece piece;
      __builtin_memcpy(&piece, rows_ + row * stride_ + offset, sizeof piece);
      return piece;
    } else {
      return shuffle<in_order>(gather<Piece, kWidth / 2>(row, offset),
                               gather<Piece, kWidth / 2>(row + 8 * kWidth / sizeof(Piece), offset),
                               std::make_index_sequence<kWidth>());
    }
  }

  static void transpose_fours(Word* words) {
    const Word a = shuffle<interleaved<1, 0>>(words[0], words[1]);
    const Word b = shuffle<interleaved<1, 0>>(words[2], words[3]);
    const Word c = shuffle<interleaved<1, 1>>(words[0], words[1]);
    const Word d = shuffle<interleaved<1, 1>>(words[2], words[3]);
    words[0] = shuffle<interleaved<2, 0>>(a, b);
    words[1] = shuffle<interleaved<2, 1>>(a, b);
    words[2] = shuffle<interleaved<2, 0>>(c, d);
    words[3] = shuffle<interleaved<2, 1>>(c, d);
  }

  template <Planes Layout::*kWhich, class Quad>
  void put_planes(size_t offset, Quad quad) const {
    constexpr const Planes& kPlanes = kLayouts[kForm].*kWhich;
    constexpr size_t kLines = kPlanes.bytes / kLineBytes;
    Word lines[kLines] = {};
#pragma GCC unroll 8
    for (size_t i = 0; i < kPlanes.quad_count; ++i) {
      const Word codes = quad(i);
#pragma GCC unroll 3
      for (const Field part : kPlanes.fields[i])
        lines[part.line] |= field(codes, part.to, part.bits, part.from);
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < kLines; ++i) put_line(offset + i * kLineBytes, lines[i]);
  }

  const std::byte* rows_;
  size_t stride_;
  uintptr_t ahead_;
  std::byte* block_;
  size_t first_row_;
};

}  // namespace aprhost::cpu::generic
