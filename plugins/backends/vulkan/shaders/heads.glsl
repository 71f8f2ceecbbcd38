// What the shaders of attention share: their arguments, and how they read the heads of a batch.
#include "batch.glsl"
#include "cache.glsl"
#include "gain.glsl"
#include "halves.glsl"
#include "turn.glsl"

layout(binding = 0) readonly buffer Queries { float query_rows[]; };
layout(binding = 4) readonly buffer QueryNorm { float query_norm[]; };
layout(binding = 6) readonly buffer Keys { float key_rows[]; };
layout(binding = 7) readonly buffer Values { float value_rows[]; };
layout(binding = 8) readonly buffer KeyNorm { float key_norm[]; };
layout(binding = 9) readonly buffer ValueNorm { float value_norm[]; };

layout(push_constant) uniform Arguments {
  uint rows_at;
  uint key_head_count;
  uint angles_stride;
  uint pair_count;
  uint bank_pages;
  uint table_offset;
  uint likely_table;  // Where the first row's pages are in the batch, if each sequence has one row.
  uint table_pitch;
  uint strides[3];  // These two are by kind of head.
  float epsilons[3];
  uint tiles_at;  // The first row of each tile, and of the one after the last. Unused if tiles are single rows.
  uint least_split_pages;
  float scale;
  uint window;
  float cap;
  uint zero;
};

const uint QUERY = 0;
const uint KEY = 1;
const uint VALUE = 2;
const bool HAS_ROPE = (TRAITS & 2) != 0;
const bool HAS_CAP = (TRAITS & 4) != 0;

bool has_norm(uint kind) { return (TRAITS >> kind & 8) != 0; }

struct Head {
  uint kind;
  uint start;
  uint table;  // Where its angles start.
};

Head head_at(uint kind, uint row, uint index) {
  return Head(kind, row * strides[kind] + index * HEAD_SIZE, row * angles_stride);
}

float given(Head head, uint i) {
  if (head.kind == QUERY) return query_rows[head.start + i];
  return head.kind == KEY ? key_rows[head.start + i] : value_rows[head.start + i];
}

float weighted(Head head, uint i) {
  precise float value = given(head, i);
  if (has_norm(head.kind)) value *= head.kind == QUERY ? query_norm[i] : head.kind == KEY ? key_norm[i] : value_norm[i];
  return value;
}

// After the weights of its norm and RoPE, and zero past the head's end. RoPE is linear, so the gain of the norm can
// come later, and no load has to wait for it.
float element_of(Head head, uint index) {
  const uint i = min(index, HEAD_SIZE - 1);
  float result = weighted(head, i);
  if (HAS_ROPE && head.kind != VALUE) result = turned(result, weighted(head, partner_of(i, pair_count)), i, pair_count, head.table);
  return index < HEAD_SIZE ? result : 0;
}

vec2 square_of(Head head, uint index) {
  const float value = given(head, min(index, HEAD_SIZE - 1));
  return squares_of(vec4(index < HEAD_SIZE ? value : 0, 0, 0, 0));
}
