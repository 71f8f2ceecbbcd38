// RoPE. The host computes the angles, because Vulkan's sin and cos are good only to 2^-11, and only near zero.
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 2) readonly buffer Angles { float angles[]; };  // For each row its cosines, then its sines.

// Element i of the head that starts at `head`, turned by the angles that start at `table`.
float turned(uint head, uint head_size, uint table, uint i) {
  const uint pair_count = head_size / 2;
  const uint pair = i < pair_count ? i : i - pair_count;
  const vec2 values = vec2(x[head + pair], x[head + pair_count + pair]);
  const float cosine = angles[table + pair];
  const float sine = angles[table + pair_count + pair];
  precise float result = i < pair_count ? values.x * cosine - values.y * sine : values.x * sine + values.y * cosine;
  return result;
}
