// Decodes weights straight to f16, two at a time. It needs weights.glsl.
//
// A *pair* is values 0 and 2 of a quad, or 1 and 3. A code put into the mantissa of 1024 is a half already, so a
// pair takes a subtraction, which is exact, and a multiply-add.

// Codes are counted from the middle of their range, where a rounded scale does the least harm.
const uint MIDDLE = CODING == TABLE ? 128 : (1u << (LOW_BITS + HIGH_BITS) % 16) / 2;

// For each half of a slice its scale and what is added, times `gain`.
uvec2 half_factors_of(Slice raw, uint row, float gain) {
  if (LOW_BITS >= 16) return floatBitsToUint(vec2(gain));
  vec4 factors = gain * factors_of(raw, row);
  if (OFFSET == 0 && CODING != TABLE) factors.zw += factors.xy * float(MIDDLE);
  return uvec2(packFloat2x16(f16vec2(factors.xz)), packFloat2x16(f16vec2(factors.yw)));
}

// The pairs of quad i. `zero` is one that the compiler cannot see: with the exponents in a register, one
// instruction both masks the codes and sets those.
uvec2 pairs_of(Slice raw, uvec2 factors, uint i, uint zero) {
  const uvec2 words = i % 2 == 0 ? raw.low[i / 2].xy : raw.low[i / 2].zw;
  if (LOW_BITS == 16 && CODING != BF16) return uvec2(words.x & 0xFFFF | words.y << 16, words.x >> 16 | words.y & 0xFFFF0000u);
  if (LOW_BITS >= 16) {
    const vec4 values = uintBitsToFloat(factors.x) * (LOW_BITS == 32 ? uintBitsToFloat(raw.low[i]) : floats_of(words));
    return uvec2(packHalf2x16(values.xz), packHalf2x16(values.yw));
  }

  uint quad = raw.low[i / 4][i % 4];
  uint mask = 0x00FF00FF;
  uint base = 1024;
  if (LOW_BITS + HIGH_BITS == 4 && CODING != TABLE) {
    // A high nibble stays where it is, in the mantissa of 64.
    quad = raw.low[0][i % 4];
    mask = 0x000F000F << i / 4 * 4;
    base = 1024 >> i / 4 * 4;
  } else {
    if (LOW_BITS == 4) quad = raw.low[0][i % 4] >> i / 4 * 4 & 0x0F0F0F0F;
    if (LOW_BITS == 2) quad = raw.low[0][i / 4] >> i % 4 * 2 & 0x03030303;
    if (HIGH_BITS == 1) quad |= (raw.high.x >> i & 0x01010101) << LOW_BITS;
    if (HIGH_BITS == 2) quad |= (raw.high[i / 4] >> i % 4 * 2 & 0x03030303) << LOW_BITS;
    if (CODING == TABLE) {
      const uvec4 codes = bytes_of(quad);
      quad = level_of(codes.x) | level_of(codes.y) << 8 | level_of(codes.z) << 16 | level_of(codes.w) << 24;
    }
  }
  const uint exponents = (base == 1024 ? 0x64006400 : 0x54005400) + zero;
  const f16vec2 own = unpackFloat2x16(factors[i / 4]);
  uvec2 pairs;
  [[unroll]] for (uint j = 0; j < 2; ++j) {
    precise f16vec2 levels = unpackFloat2x16(quad >> 8 * j & mask | exponents) - float16_t(base + MIDDLE);
    pairs[j] = packFloat2x16(fma(levels, own.xx, own.yy));
  }
  return pairs;
}
