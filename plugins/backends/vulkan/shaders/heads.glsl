// What the shaders of attention share: their arguments, and how they read the heads of a batch.
#include "batch.glsl"
#include "cache.glsl"
#include "gain.glsl"
#include "halves.glsl"

layout(binding = 0) readonly buffer Queries { float query_rows[]; };
layout(binding = 2) readonly buffer Angles { float angles[]; };  // For each row its cosines, then its sines.
layout(binding = 4) readonly buffer QueryNorm { float query_norm[]; };
layout(binding = 6) readonly buffer Keys { float key_rows[]; };
layout(binding = 7) readonly buffer Values { float value_rows[]; };
layout(binding = 8) readonly buffer KeyNorm { float key_norm[]; };
layout(binding = 9) readonly buffer ValueNorm { float value_norm[]; };

layout(push_constant) uniform Arguments {
  uint rows_at;
  uint head_size;
  uint key_head_count;
  uint angles_stride;
  uint pair_count;  // Zero if there is no rope.
  uint bank_pages;
  uint table_offset;
  uint strides[3];  // These three are by kind of head.
  bool has_norms[3];
  float epsilons[3];
  uint tiles_at;  // The first row of each tile, and of the one after the last. Zero if rows go one by one.
  uint least_split_pages;
  float scale;
  uint window;
  float cap;
};

const uint QUERY = 0;
const uint KEY = 1;
const uint VALUE = 2;

struct Head {
  uint kind;
  uint start;
  uint table;  // Where its angles start.
  float gain;  // Of its norm.
};

Head head_at(uint kind, uint row, uint index) {
  return Head(kind, row * strides[kind] + index * head_size, row * angles_stride, 1);
}

float given(Head head, uint i) {
  if (head.kind == QUERY) return query_rows[head.start + i];
  return head.kind == KEY ? key_rows[head.start + i] : value_rows[head.start + i];
}

float normed(Head head, uint i) {
  precise float value = given(head, i);
  if (!has_norms[head.kind]) return value;
  value *= head.gain;
  value *= head.kind == QUERY ? query_norm[i] : head.kind == KEY ? key_norm[i] : value_norm[i];
  return value;
}

// After the norm and RoPE, and zero past the head's end. No branch depends on `index`, so that the loads of
// several calls overlap.
float element_of(Head head, uint index) {
  const uint i = min(index, head_size - 1);
  const uint count = head.kind == VALUE ? 0 : pair_count;
  precise float result = normed(head, i);
  if (count != 0) {
    const uint pair = min(i < count ? i : i - count, count - 1);
    const float other = normed(head, i < count ? i + count : pair);
    const vec2 turn = vec2(angles[head.table + pair], angles[head.table + count + pair]);
    result = i < 2 * count ? result * turn.x + (i < count ? -other : other) * turn.y : result;
  }
  return index < head_size ? result : 0;
}

vec2 square_of(Head head, uint index) {
  const float value = given(head, min(index, head_size - 1));
  return squares_of(vec4(index < head_size ? value : 0, 0, 0, 0));
}
