// One lane's part of a packed chunk. layout.hpp says where each bit lies.
#pragma once

#include "plugins/backends/cuda/kernels/common.cuh"

namespace aprhost::cuda {

template <Form kForm>
struct FormTag {
  static constexpr Form kValue = kForm;
};

// Calls `body` with the tag of a form that is known only at run time.
template <class Body>
__device__ __forceinline__ void with_form(Form form, Body body) {
  switch (form) {
    case Form::kF32: return body(FormTag<Form::kF32>());
    case Form::kF16: return body(FormTag<Form::kF16>());
    case Form::kBf16: return body(FormTag<Form::kBf16>());
    case Form::kQ40: return body(FormTag<Form::kQ40>());
    case Form::kQ41: return body(FormTag<Form::kQ41>());
    case Form::kQ50: return body(FormTag<Form::kQ50>());
    case Form::kQ51: return body(FormTag<Form::kQ51>());
    case Form::kQ80: return body(FormTag<Form::kQ80>());
    case Form::kQ2K: return body(FormTag<Form::kQ2K>());
    case Form::kQ3K: return body(FormTag<Form::kQ3K>());
    case Form::kQ4K: return body(FormTag<Form::kQ4K>());
    case Form::kQ5K: return body(FormTag<Form::kQ5K>());
    case Form::kQ6K: return body(FormTag<Form::kQ6K>());
    case Form::kIq4Nl: return body(FormTag<Form::kIq4Nl>());
    default: return body(FormTag<Form::kIq4Xs>());
  }
}

__device__ __forceinline__ const std::byte* chunk_of(const Matrix& matrix, uint32_t tile, uint32_t chunk) {
  return matrix.tiles + (size_t{tile} * matrix.chunk_count + chunk) * matrix.chunk_bytes;
}

// The quads of both sides in one of a chunk's eight half steps.
template <Form kForm>
__device__ __forceinline__ void load_floats(const std::byte* chunk, uint32_t lane, uint32_t half_step,
                                            float4 (&sides)[2]) {
  if constexpr (kForm == Form::kF32) {
    sides[0] = load<float4>(chunk + word_offset(32, lane, 8 * half_step));
    sides[1] = load<float4>(chunk + word_offset(32, lane, 8 * half_step + 4));
  } else {
    const auto widen = [](uint32_t first, uint32_t second) -> float4 {
      if constexpr (kForm == Form::kF16) {
        return {ptx::widen_half(first), ptx::widen_half(first >> 16), ptx::widen_half(second),
                ptx::widen_half(second >> 16)};
      } else {
        return {__uint_as_float(first << 16), __uint_as_float(first & 0xFFFF0000),
                __uint_as_float(second << 16), __uint_as_float(second & 0xFFFF0000)};
      }
    };
    const auto words = load<uint4>(chunk + word_offset(16, lane, 4 * half_step));
    sides[0] = widen(words.x, words.y);
    sides[1] = widen(words.z, words.w);
  }
}

// Four codes of 0 to 15 become their sdk::kIq4Levels.
__device__ __forceinline__ uint32_t iq4_levels(uint32_t codes) {
  const uint32_t nibbles = __byte_perm(codes | codes >> 4, 0, 0x4420);
  const uint32_t negative = __byte_perm(0xBFAD9881, 0xF6EADDCF, nibbles & 0x7777);
  const uint32_t positive = __byte_perm(0x26190D01, 0x71594535, nibbles & 0x7777);
  return __byte_perm(negative, positive, 0x3210 | (nibbles & 0x8888) >> 1);
}

// A weight is scale * Layout::unit * code + minimum.
struct Factors {
  float scale;
  float minimum;
};

// `lane` is the one whose part is read. Unless every index is a constant after unrolling, the arrays leave
// the registers.
template <Form kForm>
class QuantizedChunk {
 public:
  __device__ __forceinline__ QuantizedChunk(const std::byte* chunk, uint32_t lane) {
    constexpr Layout kLayout = layout_of(kForm);
#pragma unroll
    for (uint32_t word = 0; word < 2 * kLowBits; word += 4) {
      load_words<4>(chunk + word_offset(kLowBits, lane, word), low_ + word);
    }
    load_words<2 * kHighBits>(chunk + kLayout.high_offset() + word_offset(kHighBits, lane, 0), high_);
    load_words<4>(chunk + kLayout.groups_offset() + lane / 4 * 16, groups_);
    load_words<kLayout.extra_words()>(chunk + kLayout.extra_offset() + lane / 4 * 4 * kLayout.extra_words(),
                                      extra_);
  }

  // Four signed bytes.
  __device__ __forceinline__ uint32_t codes(uint32_t step, uint32_t half, uint32_t side) const {
    constexpr Layout kLayout = layout_of(kForm);
    const uint32_t bytes = stored_codes(quad_index(step, half, side), kLayout.code_shift());
    return kLayout.has_table ? iq4_levels(bytes) : bytes;
  }

  // A quad's codes from bit `to` of each byte on.
  __device__ __forceinline__ uint32_t stored_codes(uint32_t quad, uint32_t to) const {
    uint32_t bytes = field<kLowBits>(low_, quad, to);
    if constexpr (kHighBits != 0) bytes |= field<kHighBits>(high_, quad, to + kLowBits);
    return bytes;
  }
  // Makes signed codes unsigned, by adding half their range.
  __device__ __forceinline__ void flip_signs() {
    constexpr uint32_t kBits = kHighBits != 0 ? kHighBits : kLowBits;
    constexpr uint32_t kSigns = 0xFFFFFFFF / ((1U << kBits) - 1) << (kBits - 1);
#pragma unroll
    for (uint32_t word = 0; word < 2 * kBits; ++word) (kHighBits != 0 ? high_ : low_)[word] ^= kSigns;
  }
  // Of a form with four low bits: those of both sides, which share their bytes.
  __device__ __forceinline__ uint32_t whole_bytes(uint32_t step, uint32_t half) const {
    return low_[2 * step + half];
  }
  // These have 16 bits for each side.
  __device__ __forceinline__ uint32_t group_word(uint32_t step) const { return groups_[step]; }
  __device__ __forceinline__ uint32_t extra_word(uint32_t index) const { return extra_[index]; }

  __device__ __forceinline__ Factors factors(uint32_t step, uint32_t half, uint32_t side) const {
    return unpack(groups_[step], extra_ + (layout_of(kForm).groups == Groups::kScale ? step : 0), half, side);
  }

  // Those of step t alone, for lane 4g + t, as [half][side].
  static __device__ __forceinline__ void own_factors(const std::byte* chunk, uint32_t lane,
                                                     Factors (&out)[2][2]) {
    constexpr Layout kLayout = layout_of(kForm);
    constexpr bool kByStep = kLayout.groups == Groups::kScale;
    constexpr uint32_t kWords = at_most(kLayout.extra_words(), kByStep ? 1 : 2);
    const auto groups = load<uint32_t>(chunk + kLayout.groups_offset() + 4 * lane);
    uint32_t extras[2] = {};
    load_words<kWords>(chunk + kLayout.extra_offset() + 4 * kWords * (kByStep ? lane : lane / 4), extras);
#pragma unroll
    for (uint32_t i = 0; i < 4; ++i) out[i / 2][i % 2] = unpack(groups, extras, i / 2, i % 2);
  }

 private:
  static constexpr uint32_t kLowBits = layout_of(kForm).low_bits;
  static constexpr uint32_t kHighBits = layout_of(kForm).high_bits;

  static __device__ __forceinline__ Factors unpack(uint32_t groups, const uint32_t* extras, uint32_t half,
                                                   uint32_t side) {
    constexpr Layout kLayout = layout_of(kForm);
    const uint32_t group = groups >> 16 * side;
    const auto extra = [&](uint32_t word) { return ptx::widen_half(extras[word] >> 16 * side); };
    if constexpr (kLayout.groups == Groups::kScale) {
      return {ptx::widen_half(group), kLayout.has_minimum ? extra(0) : 0};
    } else if constexpr (kLayout.groups == Groups::kNibblesOf16) {
      return {extra(0) * byte_float(groups & 0x0F0F0F0F, 2 * side + half),
              -extra(1) * byte_float(groups >> 4 & 0x0F0F0F0F, 2 * side + half)};
    } else if constexpr (kLayout.has_minimum) {
      return {extra(0) * byte_float(groups, 2 * side), -extra(1) * byte_float(groups, 2 * side + 1)};
    } else {
      const uint32_t byte = 2 * side + (kLayout.has_groups_of_16() ? half : 0);
      return {extra(0) * byte_float(groups ^ 0x80808080, byte, 128), 0};
    }
  }

  // One byte of a word less `offset`, without the slow conversion unit.
  static __device__ __forceinline__ float byte_float(uint32_t word, uint32_t byte, float offset = 0) {
    return __uint_as_float(__byte_perm(word, 0x4B000000, 0x7440 | byte)) - (0x1p23F + offset);
  }

  template <uint32_t kCount>
  static __device__ __forceinline__ void load_words([[maybe_unused]] const std::byte* address,
                                                    [[maybe_unused]] uint32_t* words) {
    if constexpr (kCount == 4) {
      const auto vector = load<uint4>(address);
      words[0] = vector.x;
      words[1] = vector.y;
      words[2] = vector.z;
      words[3] = vector.w;
    } else if constexpr (kCount == 2) {
      const auto vector = load<uint2>(address);
      words[0] = vector.x;
      words[1] = vector.y;
    } else if constexpr (kCount == 1) {
      words[0] = load<uint32_t>(address);
    }
  }

  // A quad's bits of one plane, moved to bit `to` of each byte.
  template <uint32_t kBits>
  static __device__ __forceinline__ uint32_t field(const uint32_t* words, uint32_t quad, uint32_t to) {
    const uint32_t word = words[quad * kBits / 8];
    const uint32_t from = quad * kBits % 8;
    return (from > to ? word >> (from - to) : word << (to - from)) & (((1U << kBits) - 1) << to) * 0x01010101;
  }

  uint32_t low_[2 * kLowBits];
  uint32_t high_[4] = {};
  uint32_t groups_[kChunkSteps];
  uint32_t extra_[4] = {};
};

}  // namespace aprhost::cuda
