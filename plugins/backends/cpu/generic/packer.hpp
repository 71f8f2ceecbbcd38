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

template <class Number, size_t kCount>
struct VectorOf {
  // NOLINTNEXTLINE(modernize-use-using): there GCC would drop the attribute.
  typedef Number Type __attribute__((vector_size(kCount * sizeof(Number))));
};

// In each byte of a word, `count` bits from bit `from` on.
template <class V>
struct Bits {
  typename V::Words word;
  size_t from;
  int count;
};

// Four values of each row, whose high bits may lie elsewhere than their low ones.
template <class V>
struct Quad {
  Bits<V> low;
  Bits<V> high = {};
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

  // Each slice has its part, in order, since a burst of prefetches would stall the processor.
  [[gnu::always_inline]] void prefetch(size_t slice) const {
    const size_t end = (slice + 1) * kLanes / kSlices;
#pragma GCC unroll 16
    for (size_t row = slice * kLanes / kSlices; row < end; ++row) {
#pragma GCC unroll 4
      for (size_t i = 0; i < kSourceBytes[kForm]; i += kLineBytes)
        __builtin_prefetch(reinterpret_cast<const void*>(ahead_ + i));
      ahead_ = opaque(ahead_ + stride_);
    }
  }

  // `kCount` is 4, 8 or 16.
  template <size_t kCount>
  WordArray<V, kCount> words(size_t offset) const {
    // A vector is loaded as pieces of rows, which are dealt out in fours until each four is of another row.
    constexpr size_t kPieceFours = (kCount < kLanes ? kCount : kLanes) / 4;
    WordArray<V, kCount> out;
#pragma GCC unroll 4
    for (size_t first = 0; first < kCount; first += 4 * kPieceFours) {
      const std::byte* start = opaque(rows_) + offset + 4 * first;
#pragma GCC unroll 4
      for (size_t r = 0; r < 4; ++r, start = opaque(start + stride_)) {
        WordArray<V, kPieceFours> pieces;
#pragma GCC unroll 4
        for (size_t i = 0; i < kPieceFours; ++i)
          pieces.words[i] = gather<4 * kPieceFours, kLanes>(start + i * kLanes / kPieceFours * stride_);
        if constexpr (kPieceFours >= 2) pieces = dealt(pieces);
        if constexpr (kPieceFours >= 4) pieces = dealt(pieces);
#pragma GCC unroll 4
        for (size_t i = 0; i < kPieceFours; ++i) out.words[first + 4 * i + r] = pieces[i];
      }
    }
#pragma GCC unroll 4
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
    const auto halves = __builtin_convertvector(word, Vector<uint16_t, kLanes>);
    __builtin_memcpy(block_ + offset + 2 * first_row_, &halves, sizeof halves);
  }

  // The scale is in the low half, and any minimum in the high one. The 256-value blocks subtract their
  // minimum, and the packed form adds it.
  void put_factors(Word word) const {
    put_halves(0, word);
    if constexpr (kLayout.has_minimum)
      put_halves(kMinimumOffset, word >> 16 ^ (kLayout.group_count > 1 ? 0x8000U : 0));
  }

  // quad(i) gives quad i of the groups' s and m.
  template <class MakeQuad>
  void put_groups(MakeQuad quad) const {
    put_planes<&Layout::groups>(kLayout.groups_offset, quad);
  }

  // quad(slice, i) gives quad i of a slice.
  template <class MakeQuad>
  void put_codes(MakeQuad quad) const {
#pragma GCC unroll 8
    for (size_t slice = 0; slice < kSlices; ++slice) {
      prefetch(slice);
      put_planes<&Layout::slice>(kLayout.slices_offset + slice * kLayout.slice.bytes,
                                 [&](size_t i) { return quad(slice, i); });
    }
  }

 private:
  template <class Number, size_t kCount>
  using Vector = typename VectorOf<Number, kCount>::Type;
  static constexpr Layout kLayout = kLayouts[kForm];
  static constexpr size_t kLanes = V::kLanes;
  static constexpr size_t kSlices = kLayout.block_values / kSliceValues;

  // These say, for each lane of a shuffle, from where in two vectors it comes.
  static constexpr size_t in_order(size_t lane) { return lane; }
  template <size_t kFirst>
  static constexpr size_t every_other_four(size_t lane) {
    return (lane / 4 * 2 + kFirst) * 4 + lane % 4;
  }
  // Within each 16 bytes, which hold `kPerFour` lanes: those of one half of each vector in turn.
  template <size_t kPerFour, size_t kHalf>
  static constexpr size_t interleaved(size_t lane) {
    return lane % 2 * (kLanes / 4 * kPerFour) + lane / kPerFour * kPerFour +
           (kHalf * kPerFour + lane % kPerFour) / 2;
  }

  template <size_t (*kSource)(size_t), class Lanes, size_t... kLane>
  static auto shuffle(Lanes a, Lanes b, std::index_sequence<kLane...>) {
    return __builtin_shufflevector(a, b, kSource(kLane)...);
  }
  template <size_t (*kSource)(size_t), class Number = uint32_t>
  static Word shuffle(Word a, Word b) {
    constexpr size_t kCount = sizeof(Word) / sizeof(Number);
    using Lanes = Vector<Number, kCount>;
    return reinterpret_cast<Word>(shuffle<kSource>(reinterpret_cast<Lanes>(a), reinterpret_cast<Lanes>(b),
                                                   std::make_index_sequence<kCount>()));
  }

  // Left alone, the compiler keeps an address for each row and each use, far more than there are registers.
  template <class Address>
  static Address opaque(Address address) {
    asm volatile("" : "+r"(address));
    return address;
  }

  // `kWidth` lanes: a piece from every fourth row.
  template <size_t kPieceLanes, size_t kWidth>
  Vector<uint32_t, kWidth> gather(const std::byte* start) const {
    if constexpr (kPieceLanes == kWidth) {
      Vector<uint32_t, kWidth> piece;
      __builtin_memcpy(&piece, start, sizeof piece);
      return piece;
    } else {
      return shuffle<in_order>(gather<kPieceLanes, kWidth / 2>(start),
                               gather<kPieceLanes, kWidth / 2>(start + 2 * kWidth / kPieceLanes * stride_),
                               std::make_index_sequence<kWidth>());
    }
  }

  // All the even fours of lanes, and then all the odd ones.
  template <size_t kCount>
  static WordArray<V, kCount> dealt(const WordArray<V, kCount>& in) {
    WordArray<V, kCount> out;
#pragma GCC unroll 2
    for (size_t i = 0; i < kCount / 2; ++i) {
      out.words[i] = shuffle<every_other_four<0>>(in[2 * i], in[2 * i + 1]);
      out.words[i + kCount / 2] = shuffle<every_other_four<1>>(in[2 * i], in[2 * i + 1]);
    }
    return out;
  }

  static void transpose_fours(Word* words) {
    const Word a = shuffle<interleaved<4, 0>>(words[0], words[1]);
    const Word b = shuffle<interleaved<4, 0>>(words[2], words[3]);
    const Word c = shuffle<interleaved<4, 1>>(words[0], words[1]);
    const Word d = shuffle<interleaved<4, 1>>(words[2], words[3]);
    words[0] = shuffle<interleaved<2, 0>, uint64_t>(a, b);
    words[1] = shuffle<interleaved<2, 1>, uint64_t>(a, b);
    words[2] = shuffle<interleaved<2, 0>, uint64_t>(c, d);
    words[3] = shuffle<interleaved<2, 1>, uint64_t>(c, d);
  }

  // Every bit of a line is some field's, so the first to arrive needs no mask.
  struct Line {
    // Takes what a field has of `bits`, which are those of a value from bit `first` on.
    [[gnu::always_inline]] void add(Field field, Bits<V> bits, int first) {
      const int begin = field.to > first ? field.to : first;
      const int end = field.to + field.bits < first + bits.count ? field.to + field.bits : first + bits.count;
      if (begin >= end) return;
      const int place = field.from + begin - field.to;
      const int down = static_cast<int>(bits.from) + begin - first - place;
      const Word moved = down >= 0 ? bits.word >> down : bits.word << -down;
      const uint32_t mask = (((1U << (end - begin)) - 1) << place) * 0x01010101U;
      word = is_empty ? moved : word ^ ((word ^ moved) & mask);
      is_empty = false;
    }

    Word word;
    bool is_empty;
  };

  template <Planes Layout::*kWhich, class MakeQuad>
  void put_planes(size_t offset, MakeQuad quad) const {
    constexpr const Planes& kPlanes = kLayouts[kForm].*kWhich;
    constexpr size_t kLines = kPlanes.bytes / kLineBytes;
    Line lines[kLines];
#pragma GCC unroll 8
    for (Line& line : lines) line = {Word{}, true};
#pragma GCC unroll 8
    for (size_t i = 0; i < kPlanes.quad_count; ++i) {
      const Quad<V> codes = quad(i);
#pragma GCC unroll 3
      for (const Field field : kPlanes.fields[i]) {
        lines[field.line].add(field, codes.low, 0);
        lines[field.line].add(field, codes.high, codes.low.count);
      }
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < kLines; ++i) put_line(offset + i * kLineBytes, lines[i].word);
  }

  const std::byte* rows_;
  size_t stride_;
  mutable uintptr_t ahead_;
  std::byte* block_;
  size_t first_row_;
};

}  // namespace aprhost::cpu::generic
