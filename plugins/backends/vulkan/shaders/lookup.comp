#version 450
// embed and embed_position. A workgroup decodes one row, if this piece of the table holds it.
#extension GL_EXT_control_flow_attributes : require
#include "batch.glsl"
#include "weights.glsl"

layout(local_size_x = 64) in;

layout(binding = 1) writeonly buffer Y { vec4 y[]; };

layout(push_constant) uniform Arguments {
  uint rows_at;
  bool by_position;
  uint y_stride;
  uint slice_count;
  uint panel_bytes;
  uint panel_count;
  uint first_entry;
};

void main() {
  const uint row = gl_WorkGroupID.x;
  const uint at = rows_at + row * ROW_WORDS;
  const uint entry = (by_position ? position_of(at) : token_of(at)) - first_entry;
  if (entry / PANEL_ROWS >= panel_count) return;
  for (uint slice = gl_LocalInvocationIndex; slice < slice_count; slice += gl_WorkGroupSize.x) {
    vec4 w[8];
    const Slice raw = load_slice(entry / PANEL_ROWS * (panel_bytes / 16), slice_count, slice, entry % PANEL_ROWS);
    decode(raw, entry % PANEL_ROWS, 1, w);
    [[unroll]] for (uint i = 0; i < 8; ++i) y[row * (y_stride / 4) + slice * 8 + i] = w[i];
  }
}
