// Activations as integers, with one scale for each block of the weights.
#pragma once

#include "plugins/backends/cpu/avx2/vectors.hpp"

namespace aprhost::cpu::avx2 {

// vpmaddubsw saturates on weights that span 8 bits, so those are multiplied as 16-bit numbers.
template <Form kForm>
constexpr bool kIsWide = kLayouts[kForm].bits == 8 || kLayouts[kForm].has_table;

// A wide weight is the high byte of its 16 bits. With 12-bit activations a slice's sum still fits in 32.
constexpr int kWideLimit = 2047;
constexpr int kNarrowLimit = 127;

template <Form kForm>
struct Input {
  static constexpr Layout kLayout = kLayouts[kForm];
  static constexpr size_t kSums = kIsWide<kForm>        ? 1
                                  : kLayout.has_minimum ? (kLayout.group_count + 1) / 2
                                                        : kLayout.group_count;

  // What is broadcast at once: four int8, or two int16. The latter are values 0 and 2 of a quad, then 1
  // and 3.
  int32_t words[kLayout.block_values / (kIsWide<kForm> ? 2 : 4)];
  float scale;
  // With an offset: for each group, -offset times the sums of the first and last two values of its quads,
  // which is where the two 16-bit sums of a lane start.
  // With a minimum: each group's sum as an int16, or, for a block of one group, its sum as a float.
  int32_t sums[kSums];
};

// NaNs are the largest. The result is never so small that its inverse overflows.
inline float largest_magnitude(const float* x, size_t count) {
  __m256i bits = _mm256_castps_si256(_mm256_set1_ps(1e-30F));
  for (size_t i = 0; i < count; i += 8) {
    bits =
        _mm256_max_epi32(bits, _mm256_castps_si256(_mm256_loadu_ps(x + i)) & _mm256_set1_epi32(0x7FFFFFFF));
  }
  __m128i half = _mm_max_epi32(_mm256_castsi256_si128(bits), _mm256_extracti128_si256(bits, 1));
  half = _mm_max_epi32(half, _mm_shuffle_epi32(half, 0x4E));
  return _mm_cvtss_f32(_mm_castsi128_ps(_mm_max_epi32(half, _mm_shuffle_epi32(half, 0xB1))));
}

// Sixteen values as int16, with the quads in the order 0, 2, 1, 3.
inline __m256i rounded(const float* x, __m256 gain) {
  return _mm256_packs_epi32(_mm256_cvtps_epi32(_mm256_loadu_ps(x) * gain),
                            _mm256_cvtps_epi32(_mm256_loadu_ps(x + 8) * gain));
}

// Writes a slice's int8 values, and its groups' sums.
template <Form kForm>
void prepare_narrow(const float* x, __m256 gain, size_t slice, Input<kForm>& input) {
  constexpr Layout kLayout = kLayouts[kForm];
  constexpr size_t kGroups = kLayout.group_count * kSliceValues / kLayout.block_values;
  const __m256i bytes = _mm256_permutevar8x32_epi32(
      _mm256_packs_epi16(rounded(x, gain), rounded(x + 16, gain)), _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(input.words + slice * kSliceQuads), bytes);

  __m256i pairs = _mm256_maddubs_epi16(_mm256_set1_epi8(kLayout.has_minimum ? 1 : kLayout.offset), bytes);
  pairs = _mm256_add_epi16(pairs, _mm256_shuffle_epi32(pairs, 0x4E));
  pairs = _mm256_add_epi16(pairs, _mm256_shuffle_epi32(pairs, 0xB1));
  __m128i groups[2] = {_mm256_castsi256_si128(pairs), _mm256_extracti128_si256(pairs, 1)};
  if constexpr (kGroups == 1) groups[0] = _mm_add_epi16(groups[0], groups[1]);
  for (size_t g = 0; g < kGroups; ++g) {
    if constexpr (kLayout.has_minimum) {
      const auto sum = static_cast<int16_t>(_mm_cvtsi128_si32(_mm_madd_epi16(groups[g], _mm_set1_epi16(1))));
      if constexpr (kLayout.group_count == 1) {
        input.sums[0] = __builtin_bit_cast(int32_t, static_cast<float>(sum));
      } else {
        __builtin_memcpy(reinterpret_cast<char*>(input.sums) + (slice * kGroups + g) * sizeof sum, &sum,
                         sizeof sum);
      }
    } else {
      input.sums[slice * kGroups + g] = _mm_cvtsi128_si32(_mm_sub_epi16(_mm_setzero_si128(), groups[g]));
    }
  }
}

template <Form kForm>
void prepare(const float* x, size_t depth, std::byte* out) {
  constexpr size_t kValues = kLayouts[kForm].block_values;
  constexpr float kLimit = kIsWide<kForm> ? kWideLimit : kNarrowLimit;
  auto* input = reinterpret_cast<Input<kForm>*>(out);
  for (const float* end = x + depth; x != end; x += kValues, ++input) {
    const float largest = largest_magnitude(x, kValues);
    const __m256 gain = _mm256_set1_ps(kLimit / largest);
    if constexpr (kIsWide<kForm>) {
      input->scale = largest * (1 / (kLimit * 256));
      const __m256i order =
          _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 4, 5, 2, 3, 6, 7, 8, 9, 12, 13, 10, 11, 14, 15));
      for (size_t i = 0; i < kValues; i += 16) {
        _mm256_storeu_si256(reinterpret_cast<__m256i*>(input->words + i / 2),
                            _mm256_shuffle_epi8(_mm256_permute4x64_epi64(rounded(x + i, gain), 0xD8), order));
      }
    } else {
      input->scale = largest * (1 / kLimit);
      for (size_t slice = 0; slice < kValues / kSliceValues; ++slice) {
        prepare_narrow(x + slice * kSliceValues, gain, slice, *input);
      }
    }
  }
}

}  // namespace aprhost::cpu::avx2
