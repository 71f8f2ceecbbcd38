// The stored layout of each quantized block, as GGUF defines it. Data only, so that code for any
// instruction set can include it. `scale`, `minimum` and `minimum_scale` are f16.
#pragma once

#include <cstdint>

namespace aprhost::sdk {

#pragma pack(push, 1)

// In the 32-value blocks, byte i of `low` holds value i in its low nibble and value i + 16 in its high one.
// Bit i of `high` is the fifth bit of value i.
struct BlockQ40 {  // scale * (q - 8)
  uint16_t scale;
  uint8_t low[16];
};
struct BlockQ41 {  // scale * q + minimum
  uint16_t scale;
  uint16_t minimum;
  uint8_t low[16];
};
struct BlockQ50 {  // scale * (q - 16)
  uint16_t scale;
  uint32_t high;
  uint8_t low[16];
};
struct BlockQ51 {  // scale * q + minimum
  uint16_t scale;
  uint16_t minimum;
  uint32_t high;
  uint8_t low[16];
};
struct BlockQ80 {  // scale * q
  uint16_t scale;
  int8_t values[32];
};
struct BlockIq4Nl {  // scale * kIq4Levels[q]
  uint16_t scale;
  uint8_t low[16];
};

// The 256-value blocks give each group of 16 or 32 values a small integer scale s, and some a minimum m.
// sdk/src/decode.cpp shows where each bit lies.
struct BlockQ2K {  // scale * s * q - minimum_scale * m, groups of 16
  uint8_t groups[16];
  uint8_t low[64];
  uint16_t scale;
  uint16_t minimum_scale;
};
struct BlockQ3K {  // scale * (s - 32) * (q - 4), groups of 16
  uint8_t high[32];
  uint8_t low[64];
  uint8_t groups[12];
  uint16_t scale;
};
struct BlockQ4K {  // scale * s * q - minimum_scale * m, groups of 32
  uint16_t scale;
  uint16_t minimum_scale;
  uint8_t groups[12];
  uint8_t low[128];
};
struct BlockQ5K {  // scale * s * q - minimum_scale * m, groups of 32
  uint16_t scale;
  uint16_t minimum_scale;
  uint8_t groups[12];
  uint8_t high[32];
  uint8_t low[128];
};
struct BlockQ6K {  // scale * s * (q - 32), groups of 16
  uint8_t low[128];
  uint8_t high[64];
  int8_t groups[16];
  uint16_t scale;
};
struct BlockIq4Xs {  // scale * (s - 32) * kIq4Levels[q], groups of 32
  uint16_t scale;
  uint16_t groups_high;
  uint8_t groups_low[4];
  uint8_t low[128];
};

#pragma pack(pop)

constexpr int8_t kIq4Levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

}  // namespace aprhost::sdk
