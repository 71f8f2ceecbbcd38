#include "encode.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>

#include "aprhost/sdk/blocks.hpp"
#include "aprhost/sdk/half.hpp"
#include "aprhost/sdk/stage.hpp"
#include "scheme.hpp"

namespace aprhost::quantize {
namespace {

using sdk::Status;

// Each `pack` fills a zeroed block, the inverse of its decoder in the SDK. `g` is the block's place in the
// span.

uint16_t half(float exact) {
  if (std::abs(exact) > 65504) {
    sdk::fail(Status::kCheckFailed, "its values are too large for this type, whose scales are f16");
  }
  return sdk::float_to_f16(exact);
}

// Byte i gets kBits from value i, value i + kBytes and so on, starting at their bit `shift`.
template <int kBytes, int kBits>
void interleave(const uint8_t* __restrict values, int shift, uint8_t* __restrict out) {
  for (int i = 0; i < kBytes; ++i) {
    uint8_t byte = 0;
    for (int part = 0; part < 8 / kBits; ++part) {
      byte |= (values[part * kBytes + i] >> shift & ((1 << kBits) - 1)) << (part * kBits);
    }
    out[i] = byte;
  }
}

// The product moves bit 0 of each of eight bytes into the top byte.
uint32_t fifth_bits(const uint8_t* values) {
  uint32_t bits = 0;
  for (int i = 0; i < 32; i += 8) {
    uint64_t eight = 0;
    std::memcpy(&eight, values + i, sizeof eight);
    bits |= ((eight >> 4 & 0x0101010101010101U) * 0x0102040810204080U) >> 56 << i;
  }
  return bits;
}

template <class Block>
void pack_32(const Codes& codes, int g, Block& block) {
  block.scale = half(codes.scales[g]);
  interleave<16, 4>(codes.values + g * 32, 0, block.low);
  if constexpr (requires { block.minimum; }) block.minimum = half(codes.offsets[g]);
  if constexpr (requires { block.high; }) block.high = fifth_bits(codes.values + g * 32);
}

// -128 is left out, since kernels negate these numbers.
void pack_q8_0(const Codes& codes, int g, sdk::BlockQ80& block) {
  block.scale = half(codes.scales[g]);
  for (int i = 0; i < 32; ++i) block.values[i] = static_cast<int8_t>(codes.values[g * 32 + i] - 127);
}

void pack_q2_k(const Codes& codes, int, sdk::BlockQ2K& block) {
  block.scale = half(codes.scale_unit);
  block.minimum_scale = half(codes.offset_unit);
  for (int g = 0; g < 16; ++g) block.groups[g] = static_cast<int>(codes.scales[g] + 16 * codes.offsets[g]);
  for (int i = 0; i < 2; ++i) interleave<32, 2>(codes.values + i * 128, 0, block.low + i * 32);
}

void pack_q3_k(const Codes& codes, int, sdk::BlockQ3K& block) {
  block.scale = half(codes.scale_unit);
  uint8_t scales[16];
  for (int g = 0; g < 16; ++g) scales[g] = static_cast<int>(codes.scales[g]) + 32;
  interleave<8, 4>(scales, 0, block.groups);
  interleave<4, 2>(scales, 4, block.groups + 8);
  for (int i = 0; i < 2; ++i) interleave<32, 2>(codes.values + i * 128, 0, block.low + i * 32);
  interleave<32, 1>(codes.values, 2, block.high);
}

template <class Block>
void pack_q4_k_or_q5_k(const Codes& codes, int, Block& block) {
  block.scale = half(codes.scale_unit);
  block.minimum_scale = half(codes.offset_unit);
  for (int g = 0; g < 4; ++g) {
    const auto late_scale = static_cast<int>(codes.scales[g + 4]);
    const auto late_offset = static_cast<int>(codes.offsets[g + 4]);
    block.groups[g] = static_cast<int>(codes.scales[g]) | late_scale >> 4 << 6;
    block.groups[g + 4] = static_cast<int>(codes.offsets[g]) | late_offset >> 4 << 6;
    block.groups[g + 8] = (late_scale & 15) | (late_offset & 15) << 4;
    interleave<32, 4>(codes.values + g * 64, 0, block.low + g * 32);
  }
  if constexpr (requires { block.high; }) interleave<32, 1>(codes.values, 4, block.high);
}

void pack_q6_k(const Codes& codes, int, sdk::BlockQ6K& block) {
  block.scale = half(codes.scale_unit);
  for (int g = 0; g < 16; ++g) block.groups[g] = static_cast<int8_t>(codes.scales[g]);
  for (int i = 0; i < 2; ++i) {
    interleave<64, 4>(codes.values + i * 128, 0, block.low + i * 64);
    interleave<32, 2>(codes.values + i * 128, 4, block.high + i * 32);
  }
}

void pack_iq4_xs(const Codes& codes, int, sdk::BlockIq4Xs& block) {
  block.scale = half(codes.scale_unit);
  for (int g = 0; g < 8; ++g) {
    const int scale = static_cast<int>(codes.scales[g]) + 32;
    block.groups_low[g / 2] |= (scale & 15) << (g % 2 * 4);
    block.groups_high |= scale >> 4 << (g * 2);
    interleave<16, 4>(codes.values + g * 32, 0, block.low + g * 16);
  }
}

template <class Block, void kPack(const Codes&, int, Block&) = pack_32<Block>>
void write(const Codes& codes, int block_count, std::byte* out) {
  for (int g = 0; g < block_count; ++g) {
    Block block{};
    kPack(codes, g, block);
    std::memcpy(out + g * sizeof block, &block, sizeof block);
  }
}

struct Encoder {
  std::string_view type;
  Scheme scheme;
  void (*write)(const Codes& codes, int block_count, std::byte* out);
};

// Every sweep passes through zero, which is plain rounding.
constexpr Encoder kEncoders[] = {
    {"q4_0", {Levels::kSigned, 32, -8, 7, 0, 0, {-1.2F, 0.3F, 8}}, write<sdk::BlockQ40>},
    {"q4_1", {Levels::kOffset, 32, 0, 15, 0, 0, {-0.6F, 0.3F, 4}}, write<sdk::BlockQ41>},
    {"q5_0", {Levels::kSigned, 32, -16, 15, 0, 0, {-2.0F, 0.4F, 8}}, write<sdk::BlockQ50>},
    {"q5_1", {Levels::kOffset, 32, 0, 31, 0, 0, {-0.8F, 0.4F, 4}}, write<sdk::BlockQ51>},
    {"q8_0", {Levels::kSigned, 32, -127, 127, 0, 0, {-2.0F, 1.0F, 3}}, write<sdk::BlockQ80, pack_q8_0>},
    {"q2_k", {Levels::kOffset, 16, 0, 3, 0, 15, {-0.3F, 0.3F, 4}}, write<sdk::BlockQ2K, pack_q2_k>},
    {"q3_k", {Levels::kSigned, 16, -4, 3, -32, 31, {-0.9F, 0.3F, 8}}, write<sdk::BlockQ3K, pack_q3_k>},
    {"q4_k", {Levels::kOffset, 32, 0, 15, 0, 63, {-0.6F, 0.3F, 4}}, write<sdk::BlockQ4K, pack_q4_k_or_q5_k>},
    {"q5_k", {Levels::kOffset, 32, 0, 31, 0, 63, {-0.8F, 0.4F, 4}}, write<sdk::BlockQ5K, pack_q4_k_or_q5_k>},
    {"q6_k", {Levels::kSigned, 16, -32, 31, -128, 127, {-5.5F, 0.5F, 13}}, write<sdk::BlockQ6K, pack_q6_k>},
    {"iq4_nl", {Levels::kIq4, 32, -127, 113, 0, 0, {-20, 5, 8}}, write<sdk::BlockIq4Nl>},
    {"iq4_xs", {Levels::kIq4, 32, -127, 113, -32, 31, {-20, 5, 8}}, write<sdk::BlockIq4Xs, pack_iq4_xs>},
};

Search* best_search() {
#if defined(__x86_64__)
  const char* cap = std::getenv("APRHOST_CPU_ISA");
  if (__builtin_cpu_supports("avx2") && (cap == nullptr || std::string_view(cap) != "scalar"))
    return avx2::search;
#endif
  return baseline::search;
}

}  // namespace

std::vector<std::string_view> encodable_types() {
  std::vector<std::string_view> names = {"f32", "f16", "bf16"};
  for (const Encoder& encoder : kEncoders) names.push_back(encoder.type);
  return names;
}

void check_values(std::span<const float> values) {
  const auto is_bad = [](float value) { return !(std::abs(value) < kMaxMagnitude); };
  unsigned bad_count = 0;
  for (const float value : values) bad_count += is_bad(value);
  if (bad_count > 0) {
    sdk::fail(Status::kCheckFailed, "it holds the value ", *std::ranges::find_if(values, is_bad),
              ", which cannot be quantized");
  }
}

Importance::Importance(std::span<const float> gains) : width_(gains.size()) {
  constexpr float kMostImportance = 1024;
  std::vector<float> squares;
  for (const float gain : gains) squares.push_back(std::isfinite(gain) ? gain * gain : 0);
  std::vector<float> sorted = squares;
  std::ranges::sort(sorted);
  if (sorted.empty() || !std::isnormal(sorted[width_ / 2])) return;
  for (size_t i = 0; i < width_ + kSpanValues; ++i) {
    factors_.push_back(std::clamp(squares[i % width_] / sorted[width_ / 2], 1.0F, kMostImportance));
  }
}

void encode(const sdk::TensorType& type, std::span<const float> values, const Importance& importance,
            std::byte* out) {
  check_values(values);
  if (!type.is_quantized()) return sdk::store_floats(type, values, out);
  const Encoder& encoder = *std::ranges::find(kEncoders, type.name, &Encoder::type);
  Search* const search = best_search();
  Codes codes;
  float padded[kSpanValues] = {};
  for (size_t done = 0; done < values.size(); done += kSpanValues) {
    const size_t count = std::min<size_t>(kSpanValues, values.size() - done);
    if (count < kSpanValues) std::copy_n(&values[done], count, padded);
    search(encoder.scheme, count < kSpanValues ? padded : &values[done], importance.from(done), codes);
    encoder.write(codes, count / type.block_values, out + type.bytes(done));
  }
}

}  // namespace aprhost::quantize
