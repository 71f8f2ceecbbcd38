#version 450
// The product of quantized weights with a few rows of x, which are rounded to int8 with a scale for each slice.
#extension GL_EXT_spirv_intrinsics : require
#extension GL_KHR_shader_subgroup_shuffle : require
#include "dots.glsl"

// OpSDot of four packed bytes, spelled out because older versions of glslc have no name for it.
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019], id = 4450)
int packed_dot(uint a, uint b, spirv_literal int format);

// Whether the halves of a slice have factors of their own.
const bool HAS_HALVES = FACTORS >= SIGNED_GROUPS_OF_16;

// For each half of a slice its codes, and then its scale and its sum. Without halves, that is the slice's sum.
shared uvec4 staged_codes[ROWS * CHUNK_SLICES * 2];
shared vec2 staged_factors[ROWS * CHUNK_SLICES * 2];
shared uint levels[16];

int dot_of(uvec4 a, uvec4 b, int sum) {
  [[unroll]] for (uint i = 0; i < 4; ++i) sum += packed_dot(a[i], b[i], 0);
  return sum;
}

void prepare() {
  if (CODING == TABLE && gl_LocalInvocationIndex < 16) {
    levels[gl_LocalInvocationIndex] = level_of(gl_LocalInvocationIndex) ^ 128;
  }
}

// Adding 1.5 * 2^23 leaves the nearest integer in the lowest bits.
uint codes_of(vec4 values, float inverse) {
  precise vec4 shifted = fma(values, vec4(inverse), vec4(12582912.0));
  const uvec4 bits = floatBitsToUint(shifted);
  return bitfieldInsert(bitfieldInsert(bits.x, bits.y, 8, 8), bitfieldInsert(bits.z, bits.w, 8, 8), 16, 16);
}

void stage(bool exists, uint place, uint quarter, vec4 first, vec4 second) {
  // As integers, so that a NaN or an infinity wins and reaches the scale. No scale is subnormal.
  const uvec4 sizes = max(floatBitsToUint(first) & 0x7FFFFFFF, floatBitsToUint(second) & 0x7FFFFFFF);
  uint peak = max(max(max(sizes.x, sizes.y), max(sizes.z, sizes.w)), 8u << 23);
  peak = max(peak, subgroupShuffleXor(peak, 1));
  peak = max(peak, subgroupShuffleXor(peak, 2));
  precise float scale = uintBitsToFloat(peak) * (1.0 / 127);
  precise float inverse = 1 / scale;
  const uvec2 own = uvec2(codes_of(first, inverse), codes_of(second, inverse));
  const uvec4 codes = uvec4(own, subgroupShuffleXor(own, 1));
  // The third index is zero. It keeps the ones in a register, where a driver would fetch them from memory.
  int sum = dot_of(codes, uvec4(0x01010101 + gl_WorkGroupID.z), 0);
  if (!HAS_HALVES) sum += subgroupShuffleXor(sum, 2);
  if (exists && quarter % 2 == 0) {
    staged_codes[place * 2 + quarter / 2] = codes;
    staged_factors[place * 2 + quarter / 2] = vec2(scale, scale * float(sum));
  }
}

// Quad i as signed bytes.
uint signed_quad(Slice raw, uint i) {
  if (LOW_BITS == 8) return raw.low[i / 4][i % 4] ^ 0x80808080u;
  uint quad = LOW_BITS == 4 ? raw.low[0][i % 4] >> i / 4 * 4 & 0x0F0F0F0F : raw.low[0][i / 4] >> i % 4 * 2 & 0x03030303;
  if (HIGH_BITS == 1) quad |= (raw.high.x >> i << LOW_BITS) & (0x01010101u << LOW_BITS);
  if (HIGH_BITS == 2) quad |= (raw.high[i / 4] >> i % 4 * 2 << LOW_BITS) & (0x03030303u << LOW_BITS);
  if (CODING != TABLE) return quad;
  const uvec4 codes = bytes_of(quad);
  return levels[codes.x] | levels[codes.y] << 8 | levels[codes.z] << 16 | levels[codes.w] << 24;
}

void accumulate(Slice raw, uint panel_row, uint place, uint rows, precise inout float sums[ROWS]) {
  uvec4 w[2];
  [[unroll]] for (uint i = 0; i < 8; ++i) w[i / 4][i % 4] = signed_quad(raw, i);
  precise vec4 factors = factors_of(raw, panel_row);
  // Codes of 8 bits have lost their offset already.
  bool has_minimum = FACTORS == SCALE_AND_MINIMUM || FACTORS == GROUP_OF_32 || FACTORS == NIBBLE_GROUPS_OF_16;
  if (OFFSET % 128 != 0) {
    has_minimum = true;
    factors.zw = factors.xy * -float(OFFSET);
  }
  [[unroll]] for (uint r = 0; r < ROWS; ++r) {
    if (r == 2 && rows <= 2) break;
    const uint at = (r * CHUNK_SLICES + place) * 2;
    const vec2 x = staged_factors[at];
    const int first = dot_of(w[0], staged_codes[at], 0);
    precise float sum = factors.y * float(dot_of(w[1], staged_codes[at + 1], HAS_HALVES ? 0 : first));
    if (HAS_HALVES) sum = fma(factors.x, float(first), sum);
    sums[r] = fma(sum, x.x, sums[r]);
    if (has_minimum) sums[r] = fma(factors.z, x.y, sums[r]);
    if (has_minimum && HAS_HALVES) sums[r] = fma(factors.w, staged_factors[at + 1].y, sums[r]);
  }
}
