// Reads q and k. No load is behind a branch, so that all can be on their way at once.
layout(binding = 0) readonly buffer Q { float q[]; };
layout(binding = 1) readonly buffer K { float k[]; };
layout(binding = 0) readonly buffer QQuads { vec4 q_quads[]; };
layout(binding = 1) readonly buffer KQuads { vec4 k_quads[]; };

uvec4 quad_indexes(uint start, uint first) { return start + min(first + uvec4(0, 1, 2, 3), KEY_SIZE - 1); }
vec4 padded(vec4 quad, uint first) {
  return mix(vec4(0), quad, lessThan(first + uvec4(0, 1, 2, 3), uvec4(KEY_SIZE)));
}

// Four elements from `first` on, which is a multiple of four, of the head at `start`. Zeros follow the head.
vec4 q_quad(uint start, uint first) {
  const uvec4 at = quad_indexes(start, first);
  if (KEY_SIZE % 4 == 0) return padded(q_quads[at.x / 4], first);
  return padded(vec4(q[at.x], q[at.y], q[at.z], q[at.w]), first);
}

vec4 k_quad(uint start, uint first) {
  const uvec4 at = quad_indexes(k_offset + start, first);
  if (KEY_SIZE % 4 == 0) return padded(k_quads[at.x / 4], first);
  return padded(vec4(k[at.x], k[at.y], k[at.z], k[at.w]), first);
}
