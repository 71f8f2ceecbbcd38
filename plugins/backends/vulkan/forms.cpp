#include "plugins/backends/vulkan/forms.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

#include "aprhost/sdk/blocks.hpp"
#include "aprhost/sdk/half.hpp"
#include "plugins/backends/shared/gain.hpp"

namespace aprhost::vulkan {
namespace {

struct Slice {
  uint32_t quads[8];
  uint32_t factors;
  uint32_t block_scales = 0;
};

// Quad i of an array of bytes.
uint32_t quad_of(const void* bytes, size_t i) {
  uint32_t word;
  std::memcpy(&word, static_cast<const std::byte*>(bytes) + 4 * i, sizeof word);
  return word;
}

// From each byte, `bits` bits from bit `shift` on.
uint32_t field(uint32_t quad, size_t shift, size_t bits) {
  return quad >> shift & ((1U << bits) - 1) * 0x01010101U;
}

uint32_t halves(uint32_t low, uint32_t high) { return low | high << 16; }
uint32_t bytes(int low, int high) { return (low & 255) | (high & 255) << 8; }

template <class Quad>
Slice make_slice(uint32_t factors, uint32_t block_scales, Quad quad) {
  Slice slice = {.factors = factors, .block_scales = block_scales};
#pragma GCC unroll 8
  for (size_t i = 0; i < 8; ++i) slice.quads[i] = quad(i);
  return slice;
}

// 16 bytes of nibbles and, if there are any, their fifth bits.
Slice nibbles(const uint8_t* low, uint32_t high, uint32_t factors, uint32_t block_scales = 0) {
  return make_slice(factors, block_scales, [&](size_t i) {
    const uint32_t fifth = (high >> 4 * i & 15) * 0x00204081U & 0x01010101U;
    return field(quad_of(low, i % 4), i / 4 * 4, 4) | fifth << 4;
  });
}

// Quad i of slice s, in the layout where each 32 bytes hold 128 values of two bits.
uint32_t two_bits(const uint8_t* packed, size_t s, size_t i) {
  return field(quad_of(packed, s / 4 * 8 + i), s % 4 * 2, 2);
}

// Q4_K and Q5_K.
template <class Block, class FifthBits>
Slice group_of_32(const Block& b, size_t s, FifthBits fifth_bits) {
  const uint8_t* packed = b.groups;
  const int scale = s < 4 ? packed[s] & 63 : (packed[s + 4] & 15) | (packed[s - 4] >> 6 << 4);
  const int minimum = s < 4 ? packed[s + 4] & 63 : (packed[s + 4] >> 4) | (packed[s] >> 6 << 4);
  return make_slice(bytes(scale, minimum), halves(b.scale, b.minimum_scale), [&](size_t i) {
    return field(quad_of(b.low, s / 2 * 8 + i), s % 2 * 4, 4) | fifth_bits(i) << 4;
  });
}

// Slice s of a block.
Slice slice_of(const sdk::BlockQ40& b, size_t) { return nibbles(b.low, 0, b.scale); }
Slice slice_of(const sdk::BlockQ41& b, size_t) { return nibbles(b.low, 0, halves(b.scale, b.minimum)); }
Slice slice_of(const sdk::BlockQ50& b, size_t) { return nibbles(b.low, b.high, b.scale); }
Slice slice_of(const sdk::BlockQ51& b, size_t) { return nibbles(b.low, b.high, halves(b.scale, b.minimum)); }
Slice slice_of(const sdk::BlockIq4Nl& b, size_t) { return nibbles(b.low, 0, b.scale); }

Slice slice_of(const sdk::BlockQ80& b, size_t) {
  return make_slice(b.scale, 0, [&](size_t i) { return quad_of(b.values, i) ^ 0x80808080U; });
}

Slice slice_of(const sdk::BlockQ2K& b, size_t s) {
  return make_slice(bytes(b.groups[2 * s], b.groups[2 * s + 1]), halves(b.scale, b.minimum_scale),
                    [&](size_t i) { return two_bits(b.low, s, i); });
}

Slice slice_of(const sdk::BlockQ3K& b, size_t s) {
  const auto scale = [&](size_t g) {
    return ((b.groups[g % 8] >> (g / 8 * 4) & 15) | (b.groups[8 + g % 4] >> (g / 4 * 2) & 3) << 4) - 32;
  };
  return make_slice(bytes(scale(2 * s), scale(2 * s + 1)), b.scale,
                    [&](size_t i) { return two_bits(b.low, s, i) | field(quad_of(b.high, i), s, 1) << 2; });
}

Slice slice_of(const sdk::BlockQ4K& b, size_t s) {
  return group_of_32(b, s, [](size_t) { return 0U; });
}

Slice slice_of(const sdk::BlockQ5K& b, size_t s) {
  return group_of_32(b, s, [&](size_t i) { return field(quad_of(b.high, i), s, 1); });
}

Slice slice_of(const sdk::BlockQ6K& b, size_t s) {
  return make_slice(bytes(b.groups[2 * s], b.groups[2 * s + 1]), b.scale, [&](size_t i) {
    return field(quad_of(b.low, s / 4 * 16 + s % 2 * 8 + i), s % 4 / 2 * 4, 4) | two_bits(b.high, s, i) << 4;
  });
}

Slice slice_of(const sdk::BlockIq4Xs& b, size_t s) {
  const int scale = ((b.groups_low[s / 2] >> (s % 2 * 4) & 15) | (b.groups_high >> (s * 2) & 3) << 4) - 32;
  return nibbles(b.low + s * 16, 0, bytes(scale, scale), b.scale);
}

// A slice's `kBits` bits from bit `shift` on. `plane` is where that slice starts for row 0.
template <uint32_t kBits>
void put_plane(const Slice& slice, size_t shift, uint32_t row, std::byte* plane) {
  uint32_t words[kBits] = {};
#pragma GCC unroll 8
  for (size_t i = 0; i < 8; ++i) {
    const size_t word = kBits == 4 ? i % 4 : i * kBits / 8;
    words[word] |= field(slice.quads[i], shift, kBits) << (kBits == 4 ? i / 4 * 4 : i * kBits % 8);
  }
  constexpr size_t kPartBytes = std::min<size_t>(sizeof words, 16);
  for (size_t part = 0; part < sizeof words / kPartBytes; ++part) {
    std::memcpy(plane + (part * kPanelRows + row) * kPartBytes, words + 4 * part, kPartBytes);
  }
}

// No value of the row has a larger magnitude than the float with these bits.
void put_gain(const Form& form, uint64_t depth, uint32_t row, uint32_t bound_bits, std::byte* panel) {
  const uint32_t gain = backends::gain_bits(bound_bits);
  const uint64_t end = form.panel_bytes((depth + kSliceValues - 1) / kSliceValues);
  std::memcpy(panel + end - (kPanelRows - row) * sizeof gain, &gain, sizeof gain);
}

template <class Block, Form kForm>
void pack_blocks(const std::byte* source, uint64_t depth, uint32_t row, std::byte* panel) {
  constexpr size_t kBlockSlices = kForm.has_blocks() ? 8 : 1;
  constexpr size_t kBitBytes = kPanelRows * kSliceValues / 8;  // What one bit of a slice takes in a panel.
  const size_t slice_count = depth / kSliceValues;
  std::byte* const high = panel + slice_count * kForm.low_bits * kBitBytes;
  std::byte* const factors = high + slice_count * kForm.high_bits * kBitBytes;
  std::byte* const blocks = factors + slice_count * kPanelRows * kForm.factor_bytes();
  Block block;
  uint32_t largest_half = 0;
  for (size_t s = 0; s < slice_count; ++s) {
    if (s % kBlockSlices == 0) std::memcpy(&block, source + s / kBlockSlices * sizeof block, sizeof block);
    const Slice slice = slice_of(block, s % kBlockSlices);
    put_plane<kForm.low_bits>(slice, 0, row, panel + s * kForm.low_bits * kBitBytes);
    if constexpr (kForm.high_bits != 0) {
      put_plane<kForm.high_bits>(slice, kForm.low_bits, row, high + s * kForm.high_bits * kBitBytes);
    }
    std::memcpy(factors + (s * kPanelRows + row) * kForm.factor_bytes(), &slice.factors,
                kForm.factor_bytes());
    if (kForm.has_blocks()) std::memcpy(blocks + (s / 8 * kPanelRows + row) * 4, &slice.block_scales, 4);
    const uint32_t both = kForm.has_blocks() ? slice.block_scales : slice.factors;
    largest_half = std::max({largest_half, both & 0x7FFF, both >> 16 & 0x7FFF});
  }
  // The most that a scale is multiplied by: a code of 8 bits, or a group's scale of 8 bits and a code of 6.
  const float bound = sdk::f16_to_float(largest_half) * (kForm.has_blocks() ? 128 * 32 : 128);
  put_gain(kForm, depth, row, std::bit_cast<uint32_t>(bound), panel);
}

template <class Bits, Form kForm>
void pack_floats(const std::byte* source, uint64_t depth, uint32_t row, std::byte* panel) {
  constexpr size_t kValueBytes = sizeof(Bits);
  uint32_t largest = std::bit_cast<uint32_t>(0x1p14F);  // F16 stays as it is.
  if constexpr (kValueBytes == 4 || kForm.coding == Coding::kBf16) {
    std::make_signed_t<Bits> peak = 0;
    for (size_t i = 0; i < depth; ++i) {
      Bits bits;
      std::memcpy(&bits, source + i * kValueBytes, kValueBytes);
      peak = std::max<decltype(peak)>(peak, bits & std::numeric_limits<decltype(peak)>::max());
    }
    largest = static_cast<uint32_t>(peak) << (32 - 8 * kValueBytes);
  }
  put_gain(kForm, depth, row, largest, panel);
  const size_t whole = depth * kValueBytes / 16;
  for (size_t i = 0; i < whole; ++i) std::memcpy(panel + (i * kPanelRows + row) * 16, source + i * 16, 16);
  std::copy_n(source + whole * 16, depth * kValueBytes % 16, panel + (whole * kPanelRows + row) * 16);
}

template <class Block, Form kForm>
constexpr Packer quantized(std::string_view type) {
  return {type, kForm, pack_blocks<Block, kForm>};
}

template <class Bits, Form kForm>
constexpr Packer floats(std::string_view type) {
  return {type, kForm, pack_floats<Bits, kForm>};
}

constexpr Packer kPackers[] = {
    floats<uint32_t, Form{32}>("f32"),
    floats<uint16_t, Form{16}>("f16"),
    floats<uint16_t, Form{.low_bits = 16, .coding = Coding::kBf16}>("bf16"),
    quantized<sdk::BlockQ40, Form{4, 0, Factors::kScale, 8}>("q4_0"),
    quantized<sdk::BlockQ41, Form{4, 0, Factors::kScaleAndMinimum}>("q4_1"),
    quantized<sdk::BlockQ50, Form{4, 1, Factors::kScale, 16}>("q5_0"),
    quantized<sdk::BlockQ51, Form{4, 1, Factors::kScaleAndMinimum}>("q5_1"),
    quantized<sdk::BlockQ80, Form{8, 0, Factors::kScale, 128}>("q8_0"),
    quantized<sdk::BlockQ2K, Form{2, 0, Factors::kNibbleGroupsOf16}>("q2_k"),
    quantized<sdk::BlockQ3K, Form{2, 1, Factors::kSignedGroupsOf16, 4}>("q3_k"),
    quantized<sdk::BlockQ4K, Form{4, 0, Factors::kGroupOf32}>("q4_k"),
    quantized<sdk::BlockQ5K, Form{4, 1, Factors::kGroupOf32}>("q5_k"),
    quantized<sdk::BlockQ6K, Form{4, 2, Factors::kSignedGroupsOf16, 32}>("q6_k"),
    quantized<sdk::BlockIq4Nl, Form{4, 0, Factors::kScale, 0, Coding::kTable}>("iq4_nl"),
    quantized<sdk::BlockIq4Xs, Form{4, 0, Factors::kSignedGroupsOf16, 0, Coding::kTable}>("iq4_xs"),
};

}  // namespace

const Packer* find_packer(std::string_view type) {
  const Packer* found = std::ranges::find(kPackers, type, &Packer::type);
  return found == std::end(kPackers) ? nullptr : found;
}

}  // namespace aprhost::vulkan
