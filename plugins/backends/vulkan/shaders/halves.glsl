// Scaling by a power of two, so that a value's largest magnitude fits f16.

// The bits of each exponent, but no less than the scales allow. 255 means that a value is not finite.
uvec2 exponents_of(vec2 values) { return max(floatBitsToUint(values) >> 23 & 255, 27); }

// These bring a magnitude with that exponent to between 2^14 and 2^15, and back.
vec2 gains_for(uvec2 exponents) { return uintBitsToFloat(268 - exponents << 23); }
uint scale_bits_for(uint exponent) { return exponent < 255 ? exponent - 14 << 23 : 0x7FC00000; }

// To the nearest half, ties to even. packHalf2x16 may round as it likes.
vec2 rounded(vec2 values) {
  const uvec2 bits = floatBitsToUint(values);
  return uintBitsToFloat(bits + 0xFFF + (bits >> 13 & 1) & 0xFFFFE000u);
}
