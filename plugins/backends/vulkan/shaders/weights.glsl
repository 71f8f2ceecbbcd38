// Reads a packed matrix, which forms.hpp describes.
layout(constant_id = 0) const uint LOW_BITS = 4;
layout(constant_id = 1) const uint HIGH_BITS = 0;
layout(constant_id = 2) const uint FACTORS = 1;
layout(constant_id = 3) const uint CODING = 0;
layout(constant_id = 4) const uint OFFSET = 0;

// As in Factors and Coding.
const uint SCALE = 1;
const uint SCALE_AND_MINIMUM = 2;
const uint GROUP_OF_32 = 3;
const uint SIGNED_GROUPS_OF_16 = 4;
const uint NIBBLE_GROUPS_OF_16 = 5;
const uint TABLE = 1;
const uint BF16 = 2;

const uint PANEL_ROWS = 8;

layout(binding = 0) readonly buffer Weights16 { uvec4 weights16[]; };
layout(binding = 0) readonly buffer Weights8 { uvec2 weights8[]; };
layout(binding = 0) readonly buffer Weights4 { uint weights4[]; };

// A device may flush subnormal halves, and the scales of K-quants often are subnormal.
float exact_half(uint bits) {
  const float subnormal = float(bits & 0x3FF) * ((bits & 0x8000) != 0 ? -1.0 : 1.0) / 16777216.0;
  return (bits & 0x7C00) == 0 ? subnormal : unpackHalf2x16(bits).x;
}

uvec4 bytes_of(uint word) { return uvec4(word, word >> 8, word >> 16, word >> 24) & 255; }

// sdk::kIq4Levels, plus 128 each.
uint level_of(uint code) {
  const bool odd = (code & 4) != 0;
  const uint word = code < 8 ? (odd ? 0x766A5D4Fu : 0x3F2D1801u) : (odd ? 0xF1D9C5B5u : 0xA6998D81u);
  return word >> (code & 3) * 8 & 255;
}

vec4 floats_of(uvec2 words) {
  if (CODING == BF16) return uintBitsToFloat(words.xxyy << uvec4(16, 0, 16, 0) & 0xFFFF0000u);
  return vec4(unpackHalf2x16(words.x), unpackHalf2x16(words.y));
}

// The scales of a slice's two halves, then what is added to them. `start` is the factor plane, in words.
vec4 factors_of(uint start, uint slice_count, uint slice, uint row) {
  const uint index = slice * PANEL_ROWS + row;
  if (FACTORS == SCALE_AND_MINIMUM) {
    const uint word = weights4[start + index];
    return vec2(exact_half(word), exact_half(word >> 16)).xxyy;
  }
  const uint own = weights4[start + index / 2] >> index % 2 * 16;
  if (FACTORS == SCALE) return vec2(exact_half(own), 0).xxyy;

  const uint block = weights4[start + slice_count * PANEL_ROWS / 2 + slice / 8 * PANEL_ROWS + row];
  const vec4 outer = vec2(exact_half(block), -exact_half(block >> 16)).xxyy;
  if (FACTORS == GROUP_OF_32) return outer * vec4(bytes_of(own).xxyy);
  if (FACTORS == NIBBLE_GROUPS_OF_16) return outer * vec4(uvec4(own) >> uvec4(0, 8, 4, 12) & 15);
  return vec4(outer.xy * vec2(ivec2(own << 24, own << 16) >> 24), 0, 0);
}

// The 32 values of one row's slice. `panel` is where the panel starts, in units of 16 bytes.
void decode(uint panel, uint slice_count, uint slice, uint row, out vec4 values[8]) {
  const uint index = slice * PANEL_ROWS + row;
  uvec4 low[8];
  [[unroll]] for (uint i = 0; i < 8; ++i) {
    low[i] = uvec4(0);
    if (i < LOW_BITS / 4) low[i] = weights16[panel + (slice * (LOW_BITS / 4) + i) * PANEL_ROWS + row];
  }
  if (LOW_BITS >= 16) {
    [[unroll]] for (uint i = 0; i < 8; ++i) {
      values[i] = LOW_BITS == 32 ? uintBitsToFloat(low[i]) : floats_of(i % 2 == 0 ? low[i / 2].xy : low[i / 2].zw);
    }
    return;
  }
  if (LOW_BITS == 2) low[0].xy = weights8[panel * 2 + index];

  const uint high_plane = panel + slice_count * LOW_BITS * 2;
  uvec2 high = uvec2(0);
  if (HIGH_BITS == 1) high.x = weights4[high_plane * 4 + index];
  if (HIGH_BITS == 2) high = weights8[high_plane * 2 + index];

  vec4 factors = factors_of((high_plane + slice_count * HIGH_BITS * 2) * 4, slice_count, slice, row);
  factors.zw -= factors.xy * float(OFFSET);
  [[unroll]] for (uint i = 0; i < 8; ++i) {
    uint quad = low[i / 4][i % 4];
    if (LOW_BITS == 4) quad = low[0][i % 4] >> i / 4 * 4 & 0x0F0F0F0F;
    if (LOW_BITS == 2) quad = low[0][i / 4] >> i % 4 * 2 & 0x03030303;
    if (HIGH_BITS == 1) quad |= (high.x >> i & 0x01010101) << LOW_BITS;
    if (HIGH_BITS == 2) quad |= (high[i / 4] >> i % 4 * 2 & 0x03030303) << LOW_BITS;
    const uvec4 codes = bytes_of(quad);
    const vec4 levels = CODING == TABLE
        ? vec4(level_of(codes.x), level_of(codes.y), level_of(codes.z), level_of(codes.w)) - 128
        : vec4(codes);
    values[i] = fma(levels, vec4(factors[i / 4]), vec4(factors[2 + i / 4]));
  }
}
