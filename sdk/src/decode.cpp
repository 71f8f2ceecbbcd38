#include "decode.hpp"

#include <cstring>

#include "aprhost/sdk/blocks.hpp"
#include "aprhost/sdk/half.hpp"

namespace aprhost::sdk::decode {
namespace {

template <class Block, size_t kValues, class DecodeOne>
void each_block(const std::byte* blocks, std::span<float> out, DecodeOne decode_one) {
  for (size_t i = 0; i < out.size() / kValues; ++i) {
    Block block;
    std::memcpy(&block, blocks + i * sizeof block, sizeof block);
    decode_one(block, &out[i * kValues]);
  }
}

// 32 values of `level(q)` from 16 bytes of nibbles and, if there are any, their fifth bits.
template <class Level>
void nibbles(const uint8_t* low, uint32_t high, float* out, Level level) {
  for (int i = 0; i < 16; ++i) {
    out[i] = level((low[i] & 15) | ((high >> i & 1) << 4));
    out[i + 16] = level((low[i] >> 4) | ((high >> (i + 16) & 1) << 4));
  }
}

// Value i of group g, in the layout where each 32 bytes hold 128 values of two bits.
int two_bits(const uint8_t* packed, int group, int i) {
  return packed[group / 8 * 32 + group % 2 * 16 + i] >> (group % 8 / 2 * 2) & 3;
}

// Q4_K and Q5_K. Twelve bytes hold eight 6-bit scales and minimums: the first four of each in the low bits
// of bytes 0-3 and 4-7, the rest in the nibbles of bytes 8-11 below the bits that those left over.
template <class Block, class FifthBit>
void scaled_groups_of_32(const Block& block, float* out, FifthBit fifth_bit) {
  const uint8_t* packed = block.groups;
  for (int g = 0; g < 8; ++g) {
    const int s = g < 4 ? packed[g] & 63 : (packed[g + 4] & 15) | (packed[g - 4] >> 6 << 4);
    const int m = g < 4 ? packed[g + 4] & 63 : (packed[g + 4] >> 4) | (packed[g] >> 6 << 4);
    const float scale = f16_to_float(block.scale) * s;
    const float minimum = f16_to_float(block.minimum_scale) * m;
    for (int i = 0; i < 32; ++i) {
      const int q = (block.low[g / 2 * 32 + i] >> (g % 2 * 4) & 15) | fifth_bit(g, i) << 4;
      out[g * 32 + i] = scale * q - minimum;
    }
  }
}

}  // namespace

void f32(const std::byte* blocks, std::span<float> out) {
  if (!out.empty()) std::memcpy(out.data(), blocks, out.size_bytes());
}

void f16(const std::byte* blocks, std::span<float> out) {
  each_block<uint16_t, 1>(blocks, out, [](uint16_t half, float* y) { *y = f16_to_float(half); });
}

void bf16(const std::byte* blocks, std::span<float> out) {
  each_block<uint16_t, 1>(blocks, out, [](uint16_t half, float* y) { *y = bf16_to_float(half); });
}

void q4_0(const std::byte* blocks, std::span<float> out) {
  each_block<BlockQ40, 32>(blocks, out, [](const BlockQ40& block, float* y) {
    const float scale = f16_to_float(block.scale);
    nibbles(block.low, 0, y, [&](int q) { return scale * (q - 8); });
  });
}

void q4_1(const std::byte* blocks, std::span<float> out) {
  each_block<BlockQ41, 32>(blocks, out, [](const BlockQ41& block, float* y) {
    const float scale = f16_to_float(block.scale);
    const float minimum = f16_to_float(block.minimum);
    nibbles(block.low, 0, y, [&](int q) { return scale * q + minimum; });
  });
}

void q5_0(const std::byte* blocks, std::span<float> out) {
  each_block<BlockQ50, 32>(blocks, out, [](const BlockQ50& block, float* y) {
    const float scale = f16_to_float(block.scale);
    nibbles(block.low, block.high, y, [&](int q) { return scale * (q - 16); });
  });
}

void q5_1(const std::byte* blocks, std::span<float> out) {
  each_block<BlockQ51, 32>(blocks, out, [](const BlockQ51& block, float* y) {
    const float scale = f16_to_float(block.scale);
    const float minimum = f16_to_float(block.minimum);
    nibbles(block.low, block.high, y, [&](int q) { return scale * q + minimum; });
  });
}

void q8_0(const std::byte* blocks, std::span<float> out) {
  each_block<BlockQ80, 32>(blocks, out, [](const BlockQ80& block, float* y) {
    const float scale = f16_to_float(block.scale);
    for (int i = 0; i < 32; ++i) y[i] = scale * block.values[i];
  });
}

void q2_k(const std::byte* blocks, std::span<float> out) {
  each_block<BlockQ2K, 256>(blocks, out, [](const BlockQ2K& block, float* y) {
    for (int g = 0; g < 16; ++g) {
      const float scale = f16_to_float(block.scale) * (block.groups[g] & 15);
      const float minimum = f16_to_float(block.minimum_scale) * (block.groups[g] >> 4);
      for (int i = 0; i < 16; ++i) y[g * 16 + i] = scale * two_bits(block.low, g, i) - minimum;
    }
  });
}

void q3_k(const std::byte* blocks, std::span<float> out) {
  each_block<BlockQ3K, 256>(blocks, out, [](const BlockQ3K& block, float* y) {
    for (int g = 0; g < 16; ++g) {
      // The low four bits of the sixteen scales are in bytes 0-7, their high two in bytes 8-11.
      const int low = block.groups[g % 8] >> (g / 8 * 4) & 15;
      const int high = block.groups[8 + g % 4] >> (g / 4 * 2) & 3;
      const float scale = f16_to_float(block.scale) * ((low | high << 4) - 32);
      for (int i = 0; i < 16; ++i) {
        const int third_bit = block.high[g % 2 * 16 + i] >> (g / 2) & 1;
        y[g * 16 + i] = scale * ((two_bits(block.low, g, i) | third_bit << 2) - 4);
      }
    }
  });
}

void q4_k(const std::byte* blocks, std::span<float> out) {
  each_block<BlockQ4K, 256>(blocks, out, [](const BlockQ4K& block, float* y) {
    scaled_groups_of_32(block, y, [](int, int) { return 0; });
  });
}

void q5_k(const std::byte* blocks, std::span<float> out) {
  each_block<BlockQ5K, 256>(blocks, out, [](const BlockQ5K& block, float* y) {
    scaled_groups_of_32(block, y, [&](int g, int i) { return block.high[i] >> g & 1; });
  });
}

void q6_k(const std::byte* blocks, std::span<float> out) {
  each_block<BlockQ6K, 256>(blocks, out, [](const BlockQ6K& block, float* y) {
    for (int g = 0; g < 16; ++g) {
      const float scale = f16_to_float(block.scale) * block.groups[g];
      for (int i = 0; i < 16; ++i) {
        // Each 64 bytes of `low` hold 128 values, the first 64 in the low nibbles.
        const int low = block.low[g / 8 * 64 + g % 4 * 16 + i] >> (g % 8 / 4 * 4) & 15;
        y[g * 16 + i] = scale * ((low | two_bits(block.high, g, i) << 4) - 32);
      }
    }
  });
}

void iq4_nl(const std::byte* blocks, std::span<float> out) {
  each_block<BlockIq4Nl, 32>(blocks, out, [](const BlockIq4Nl& block, float* y) {
    const float scale = f16_to_float(block.scale);
    nibbles(block.low, 0, y, [&](int q) { return scale * kIq4Levels[q]; });
  });
}

void iq4_xs(const std::byte* blocks, std::span<float> out) {
  each_block<BlockIq4Xs, 256>(blocks, out, [](const BlockIq4Xs& block, float* y) {
    for (int g = 0; g < 8; ++g) {
      const int low = block.groups_low[g / 2] >> (g % 2 * 4) & 15;
      const int high = block.groups_high >> (g * 2) & 3;
      const float scale = f16_to_float(block.scale) * ((low | high << 4) - 32);
      nibbles(block.low + g * 16, 0, y + g * 32, [&](int q) { return scale * kIq4Levels[q]; });
    }
  });
}

}  // namespace aprhost::sdk::decode
