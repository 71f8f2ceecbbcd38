#version 450
// The product for a few rows of x. A workgroup takes ROWS of them and PANELS panels; each of a panel's rows has
// LANES invocations, which take turns along the depth. So neighbours read neighbouring weights, and the
// order of a sum is the same for every row.
#extension GL_EXT_control_flow_attributes : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#include "product.glsl"

layout(constant_id = 5) const uint ROWS = 1;  // 1 or 4.
layout(constant_id = 6) const uint PANELS = 1;
layout(constant_id = 7) const uint CHUNK_SLICES = 64;  // A multiple of LANES.
layout(constant_id = 8) const uint SHARED_VECTORS = 576;
layout(local_size_x_id = 9) in;

const uint THREADS = gl_WorkGroupSize.x;
const uint LANES = THREADS / PANEL_ROWS / PANELS;
const uint PITCH = 9;  // One more than a slice needs, which puts slices in different banks.

// A chunk of each row. At the end it holds the sums of each invocation, and then each subgroup's squares.
shared vec4 staged[SHARED_VECTORS];

void main() {
  const uint thread = gl_LocalInvocationIndex;
  const uint panel_row = thread % PANEL_ROWS;
  const uint lane = thread / PANEL_ROWS % LANES;
  const uint panel = gl_WorkGroupID.y * PANELS + thread / PANEL_ROWS / LANES;
  const Work work = work_of(ROWS);
  const uint rows = work.rows;
  if (rows == 0) return;
  uint x_starts[ROWS];
  [[unroll]] for (uint r = 0; r < ROWS; ++r) x_starts[r] = x_start_of(work, r);

  precise vec4 sums[ROWS];
  precise vec2 squares[4] = {vec2(0), vec2(0), vec2(0), vec2(0)};
  [[unroll]] for (uint r = 0; r < ROWS; ++r) sums[r] = vec4(0);

  // Past the edges, the last panel and the last slice stand in.
  const uint panel_start = (work.first_panel + min(panel, panel_count - 1)) * (panel_bytes / 16);
  Slice next = load_slice(panel_start, slice_count, min(lane, slice_count - 1), panel_row);
  for (uint start = 0; start < slice_count; start += CHUNK_SLICES) {
    const uint slices = min(CHUNK_SLICES, slice_count - start);
    for (uint i = thread; i < slices * 8; i += THREADS) {
      const vec4 scale = has_norm ? norm_scale[start * 8 + i] : vec4(1);
      [[unroll]] for (uint r = 0; r < ROWS; ++r) {
        const vec4 values = x[x_starts[r] + start * 8 + i];
        squares[r] += squares_of(values);
        staged[(r * CHUNK_SLICES + i / 8) * PITCH + i % 8] = values * scale;
      }
    }
    barrier();
    for (uint slice = lane; slice < slices; slice += LANES) {
      const Slice raw = next;
      const uint later = start + slice + LANES;
      if (later < slice_count) next = load_slice(panel_start, slice_count, later, panel_row);
      vec4 w[8];
      decode(raw, panel_row, 1, w);
      [[unroll]] for (uint r = 0; r < ROWS; ++r) {
        if (r < rows) {
          [[unroll]] for (uint i = 0; i < 8; ++i) {
            sums[r] = fma(w[i], staged[(r * CHUNK_SLICES + slice) * PITCH + i], sums[r]);
          }
        }
      }
    }
    barrier();
  }

  precise vec4 own = vec4(0);
  [[unroll]] for (uint r = 0; r < ROWS; ++r) own[r] = (sums[r].x + sums[r].y) + (sums[r].z + sums[r].w);
  staged[thread] = own;
  if (has_norm) {
    [[unroll]] for (uint r = 0; r < ROWS; r += 2) {
      const vec4 pair = subgroupAdd(vec4(squares[r], squares[r + 1]));
      if (subgroupElect()) staged[THREADS * (1 + r / 2) + gl_SubgroupID] = pair;
    }
  }
  barrier();
  if (lane >= rows) return;

  precise vec2 total = vec2(0);
  const uint first = thread - thread % (LANES * PANEL_ROWS);
  for (uint i = first; i < first + LANES * PANEL_ROWS; i += PANEL_ROWS) {
    total += vec2(staged[i + panel_row][lane], staged[i + (panel_row ^ 4)][lane]);
  }
  if (has_norm) {
    precise vec4 pair = vec4(0);
    for (uint i = 0; i < gl_NumSubgroups; ++i) pair += staged[THREADS * (1 + lane / 2) + i];
    total *= gain_of(lane % 2 == 0 ? pair.xy : pair.zw, depth, epsilon);
  }
  finish(work.first_row + lane, panel, panel_row, total.x, total.y);
}
