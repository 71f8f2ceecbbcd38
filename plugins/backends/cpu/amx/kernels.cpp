// Prompts as bf16 products, and the avx512 kernels for all else.
//
// Quantized weights and their activations are both rounded to bf16, which loses less than rounding the
// activations to int8. Weights of 16 bits stay exact, and their activations keep 16 bits. f32 is left to
// avx512.
#include "plugins/backends/cpu/amx/tiles.hpp"
#include "plugins/backends/cpu/dot/walk.hpp"
#include "plugins/backends/cpu/dot/weights.hpp"

namespace aprhost::cpu::amx {
namespace {

using Floats = Amx::Floats;
using Words = Amx::Words;

constexpr uint32_t kHighHalf = 0xFFFF0000U;
constexpr uint32_t kHalfStep = 0x8000U;  // Added before a float is cut to bf16, it rounds to nearest.

Words bits_of(Floats x) { return reinterpret_cast<Words>(x); }
Floats from_bits(Words bits) { return reinterpret_cast<Floats>(bits); }

// Rounding could carry a NaN's payload into its sign, and leave a zero.
Floats without_payload(Floats x) {
  return (bits_of(x) & 0x7FFFFFFFU) > 0x7F800000U ? Amx::splat(__builtin_nanf("")) : x;
}

// In each lane, the bytes of `mask` come from the bytes of `from` that `order` names, and the others from
// `rest`.
Words merge_bytes(Words rest, uint64_t mask, Words from, uint32_t order) {
  constexpr Words kLanes = {0, 4, 8, 12, 0, 4, 8, 12, 0, 4, 8, 12, 0, 4, 8, 12};
  return reinterpret_cast<Words>(_mm512_mask_shuffle_epi8(
      Amx::raw(rest), mask * 0x1111111111111111U, Amx::raw(from), Amx::raw(kLanes * 0x01010101U + order)));
}

// The high halves of two floats, as a pair.
Words pair_of(Words first, Words second) { return merge_bytes(second, 0b0011, first, 0x0302); }

// Writes 16 values as bf16, and returns what that left out.
Floats store_rounded(std::byte* to, Floats x) {
  const Words rounded = bits_of(without_payload(x)) + kHalfStep;
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), _mm512_cvtepi32_epi16(Amx::raw(rounded >> 16)));
  return x - from_bits(rounded & kHighHalf);
}

template <size_t kParts>
void prepare(const float* x, size_t depth, std::byte* input) {
  for (size_t start = 0; start < depth; start += kSliceValues, input += kParts * kLineBytes) {
    const float* slice = x + start;
    float padded[kSliceValues];
    if (depth - start < kSliceValues) {
      __builtin_memset(padded, 0, sizeof padded);
      __builtin_memcpy(padded, slice, (depth - start) * sizeof(float));
      slice = padded;
    }
#pragma GCC unroll 2
    for (size_t i = 0; i < kSliceValues; i += Amx::kLanes) {
      const Floats rest = store_rounded(input + i * sizeof(uint16_t), generic::load<Amx>(slice + i));
      if constexpr (kParts == 2) store_rounded(input + kLineBytes + i * sizeof(uint16_t), rest);
    }
  }
}

template <Form kForm>
void decode_quantized(const std::byte* packed, size_t index, WeightTile& out) {
  constexpr Layout kLayout = kLayouts[kForm];
  constexpr size_t kSlices = kLayout.block_values / kSliceValues;
  constexpr size_t kGroups = kLayout.group_count / kSlices;
  // A byte that is put into the mantissa of this float adds itself to it, which saves a conversion. The
  // smaller one has room for only 7 bits, but cancels more exactly.
  constexpr bool kIsWide = kLayout.bits == 8 || kLayout.has_table;
  constexpr float kBase = kIsWide ? 32768 : 128;
  const dot::Column<Amx, kForm> column = {packed + index / kSlices * kLayout.block_bytes, 0};
  const size_t slice = index % kSlices;

  Words quads[kSliceQuads];
#pragma GCC unroll 8
  for (size_t quad = 0; quad < kSliceQuads; ++quad) quads[quad] = column.quad(slice, quad);
#pragma GCC unroll 2
  for (size_t g = 0; g < kGroups; ++g) {
    const Floats scale = without_payload(column.scale(slice * kGroups + g));
    const Floats minimum =
        kLayout.has_minimum ? without_payload(column.minimum(slice * kGroups + g)) : Floats{};
    const Floats shift = Amx::fma(scale, Amx::splat(-kBase - dot::kBias<Amx, kForm>), minimum);
    const auto weight = [&](size_t k) __attribute__((always_inline)) {
      const Words based = merge_bytes(bits_of(Amx::splat(kBase)), kIsWide ? 0b0010 : 0b0100, quads[k / 4],
                                      k % 4 * 0x01010101U);
      return bits_of(Amx::fma(from_bits(based), scale, shift)) + kHalfStep;
    };
    constexpr size_t kGroupValues = kSliceValues / kGroups;
#pragma GCC unroll 16
    for (size_t k = g * kGroupValues; k < (g + 1) * kGroupValues; k += 2)
      out.lines[k / 2] = pair_of(weight(k), weight(k + 1));
  }
}

// An f16 has 11 bits, so two bf16 hold it exactly.
void decode_f16(const std::byte* block, WeightTile& high, WeightTile& low) {
  const auto rest = [](Floats x) { return bits_of(x - from_bits(bits_of(x) & kHighHalf)); };
  for (size_t pair = 0; pair < kSliceValues / 2; ++pair, block += kLineBytes) {
    const Floats first = Amx::load_f16(block);
    const Floats second = Amx::load_f16(block + kLineBytes / 2);
    high.lines[pair] = pair_of(bits_of(first), bits_of(second));
    low.lines[pair] = pair_of(rest(first), rest(second));
  }
}

template <Form kForm>
void decode(const std::byte* packed, size_t index, uintptr_t ahead, WeightTile* out) {
  constexpr size_t kBytes = dot::kBytesPerSlice<kForm>;
  dot::fetch<Amx, 1, kBytes, 2>(ahead + index * kBytes, 0);
  if constexpr (kForm == kF16) {
    decode_f16(packed + index * kBytes, out[0], out[1]);
  } else if constexpr (kForm == kBf16) {
#pragma GCC unroll 16
    for (size_t pair = 0; pair < kSliceValues / 2; ++pair)
      out->lines[pair] = generic::load<Amx, Words>(packed + index * kBytes + pair * kLineBytes);
  } else {
    decode_quantized<kForm>(packed, index, *out);
  }
}

template <Form kForm = kF16>
void add_forms(Kernels& kernels) {
  static constexpr Decoder kDecoder = {.split = kForm == kF16    ? Split::kBoth
                                                : kForm == kBf16 ? Split::kInputs
                                                                 : Split::kNothing,
                                       .block_bytes = kLayouts[kForm].block_bytes,
                                       .block_slices = kLayouts[kForm].block_values / kSliceValues,
                                       .decode = decode<kForm>};
  constexpr size_t kParts = kDecoder.split == Split::kNothing ? 1 : 2;
  kernels.prompt_matrix[kForm] = {kDecoder.block_slices * kParts * kLineBytes, prepare<kParts>,
                                  [](const Product& product) { multiply_tiles(product, kDecoder); }};
  if constexpr (kForm + 1 < kFormCount) add_forms<static_cast<Form>(kForm + 1)>(kernels);
}

}  // namespace

Kernels kernels() {
  Kernels kernels = avx512::kernels();
  add_forms(kernels);
  return kernels;
}

}  // namespace aprhost::cpu::amx
