// RoPE. The host computes the angles, because Vulkan's sin and cos are good only to 2^-11, and only near zero.
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 2) readonly buffer Angles { float angles[]; };  // For each row its cosines, then its sines.
layout(binding = 4) readonly buffer HeadNorm { float head_norm[]; };

// A head of x. With `has_norm` it is multiplied by `gain` and `head_norm` before it is turned.
struct Head {
  uint start;
  uint table;       // Where its angles start.
  uint pair_count;  // Zero if there is no rope.
  bool has_norm;
  float gain;
};

float unturned(Head head, uint i) {
  precise float value = x[head.start + i];
  if (head.has_norm) value = value * head.gain * head_norm[i];
  return value;
}

// No branch depends on `i`, so that the loads of several calls overlap.
float turned(Head head, uint i) {
  const uint count = head.pair_count;
  const float own = unturned(head, i);
  if (count == 0) return own;
  const uint pair = min(i < count ? i : i - count, count - 1);
  const float other = unturned(head, i < count ? i + count : pair);
  const vec2 turn = vec2(angles[head.table + pair], angles[head.table + count + pair]);
  precise float result = own * turn.x + (i < count ? -other : other) * turn.y;
  return i < 2 * count ? result : own;
}
