// RoPE. The host computes the angles, because Vulkan's sin and cos are good only to 2^-11, and only near zero.
layout(binding = 2) readonly buffer Angles { float angles[]; };  // For each row its cosines, then its sines.

// The element of a head that is turned together with element i. Past the pairs it is one that exists.
uint partner_of(uint i, uint pair_count) { return i < pair_count ? i + pair_count : min(i - pair_count, pair_count - 1); }

// `table` is where the row's angles start. No branch depends on `i`, so that the loads of several calls overlap.
float turned(float own, float partner, uint i, uint pair_count, uint table) {
  const uint pair = min(i, partner_of(i, pair_count));
  const vec2 turn = vec2(angles[table + pair], angles[table + pair_count + pair]);
  precise float result = own * turn.x + (i < pair_count ? -partner : partner) * turn.y;
  return i < 2 * pair_count ? result : own;
}
