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
#ifdef KEEPS_SUBNORMALS
  if (KEEPS_SUBNORMALS) return unpackHalf2x16(bits).x;
#endif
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

// One row's slice as it lies in memory, so that it can be loaded well before it is needed.
struct Slice {
  uvec4 low[8];
  uvec2 high;
  uint factors;
  uint block;
};

// `panel` is where the panel starts, in units of 16 bytes.
uvec4 load_low(uint panel, uint slice, uint part, uint row) {
  return weights16[panel + (slice * (LOW_BITS / 4) + part) * PANEL_ROWS + row];
}

Slice load_slice(uint panel, uint slice_count, uint slice, uint row) {
  const uint index = slice * PANEL_ROWS + row;
  Slice raw;
  [[unroll]] for (uint i = 0; i < 8; ++i) {
    raw.low[i] = uvec4(0);
    if (i < LOW_BITS / 4) raw.low[i] = load_low(panel, slice, i, row);
  }
  if (LOW_BITS == 2) raw.low[0].xy = weights8[panel * 2 + index];

  const uint high_plane = panel + slice_count * LOW_BITS * 2;
  raw.high = uvec2(0);
  if (HIGH_BITS == 1) raw.high.x = weights4[high_plane * 4 + index];
  if (HIGH_BITS == 2) raw.high = weights8[high_plane * 2 + index];

  const uint factor_plane = (high_plane + slice_count * HIGH_BITS * 2) * 4;
  raw.factors = 0;
  raw.block = 0;
  if (FACTORS != 0) raw.factors = weights4[factor_plane + (FACTORS == SCALE_AND_MINIMUM ? index : index / 2)];
  if (FACTORS >= GROUP_OF_32) {
    raw.block = weights4[factor_plane + slice_count * PANEL_ROWS / 2 + slice / 8 * PANEL_ROWS + row];
  }
  return raw;
}

// The power of two that brings a row into the range of f16. `end` is where the next panel starts.
float weight_gain(uint end, uint row) { return uintBitsToFloat(weights4[end * 4 - PANEL_ROWS + row]); }

// The scales of a slice's two halves, then what is added to them.
vec4 factors_of(Slice raw, uint row) {
  if (FACTORS == SCALE_AND_MINIMUM) return vec2(exact_half(raw.factors), exact_half(raw.factors >> 16)).xxyy;
  const uint own = raw.factors >> row % 2 * 16;
  if (FACTORS == SCALE) return vec2(exact_half(own), 0).xxyy;

  const vec4 outer = vec2(exact_half(raw.block), -exact_half(raw.block >> 16)).xxyy;
  if (FACTORS == GROUP_OF_32) return outer * vec4(bytes_of(own).xxyy);
  if (FACTORS == NIBBLE_GROUPS_OF_16) return outer * vec4(uvec4(own) >> uvec4(0, 8, 4, 12) & 15);
  return vec4(outer.xy * vec2(ivec2(own << 24, own << 16) >> 24), 0, 0);
}

// The 32 values, times `gain`.
void decode(Slice raw, uint row, float gain, out vec4 values[8]) {
  if (LOW_BITS >= 16) {
    [[unroll]] for (uint i = 0; i < 8; ++i) {
      const uvec4 pair = raw.low[i / 2];
      values[i] = gain * (LOW_BITS == 32 ? uintBitsToFloat(raw.low[i]) : floats_of(i % 2 == 0 ? pair.xy : pair.zw));
    }
    return;
  }
  vec4 factors = gain * factors_of(raw, row);
  factors.zw -= factors.xy * float(OFFSET);
  [[unroll]] for (uint i = 0; i < 8; ++i) {
    uint quad = raw.low[i / 4][i % 4];
    if (LOW_BITS == 4) quad = raw.low[0][i % 4] >> i / 4 * 4 & 0x0F0F0F0F;
    if (LOW_BITS == 2) quad = raw.low[0][i / 4] >> i % 4 * 2 & 0x03030303;
    if (HIGH_BITS == 1) quad |= (raw.high.x >> i & 0x01010101) << LOW_BITS;
    if (HIGH_BITS == 2) quad |= (raw.high[i / 4] >> i % 4 * 2 & 0x03030303) << LOW_BITS;
    const uvec4 codes = bytes_of(quad);
    const vec4 levels = CODING == TABLE
        ? vec4(level_of(codes.x), level_of(codes.y), level_of(codes.z), level_of(codes.w)) - 128
        : vec4(codes);
    values[i] = fma(levels, vec4(factors[i / 4]), vec4(factors[2 + i / 4]));
  }
}
