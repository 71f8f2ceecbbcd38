#version 450
// The product for many rows of x. A workgroup takes 64 of them and 8 panels, a slice at a time through shared
// memory: half of it decodes weights while the other half loads x. An invocation sums one panel by four rows.
#extension GL_EXT_control_flow_attributes : require
#include "product.glsl"

const uint THREADS = 128;
const uint TILE = 64;
const uint X_START = 8 * TILE;

layout(local_size_x = THREADS) in;

// The weights' [8 quads][TILE], then those of x. At the end it holds the sums, as [TILE rows][TILE outputs].
shared vec4 tile[16 * TILE];

void main() {
  const uint thread = gl_LocalInvocationIndex;
  const Work work = work_of(TILE);
  if (work.rows == 0) return;
  const uint first_panel = gl_WorkGroupID.y * (TILE / PANEL_ROWS);
  const uint own_panel = thread / 16;
  const uint own_row = thread % 16;  // And every 16th after it.

  // Past the edge, the last panel stands in.
  const uint loaded = thread % TILE;
  const uint panel = work.first_panel + min(first_panel + loaded / PANEL_ROWS, panel_count - 1);
  const uint panel_start = panel * (panel_bytes / 16);
  const uint x_start = x_start_of(work, loaded);

  vec4 sums[PANEL_ROWS];  // A component for each of the four rows.
  vec2 squares = vec2(0);
  [[unroll]] for (uint i = 0; i < PANEL_ROWS; ++i) sums[i] = vec4(0);

  for (uint slice = 0; slice < slice_count; ++slice) {
    if (thread < TILE) {
      vec4 w[8];
      decode(load_slice(panel_start, slice_count, slice, loaded % PANEL_ROWS), loaded % PANEL_ROWS, 1, w);
      [[unroll]] for (uint quad = 0; quad < 8; ++quad) tile[quad * TILE + loaded] = w[quad];
    } else {
      for (uint quad = 0; quad < 8; ++quad) {
        vec4 values = x[x_start + slice * 8 + quad];
        squares += squares_of(values);
        if (has_norm) values *= norm_scale[slice * 8 + quad];
        tile[X_START + quad * TILE + loaded] = values;
      }
    }
    barrier();
    [[dont_unroll]] for (uint quad = 0; quad < 8; ++quad) {
      const uint at = X_START + quad * TILE + own_row;
      const mat4 values = transpose(mat4(tile[at], tile[at + 16], tile[at + 32], tile[at + 48]));
      [[unroll]] for (uint i = 0; i < PANEL_ROWS; ++i) {
        const vec4 w = tile[quad * TILE + own_panel * PANEL_ROWS + i];
        [[unroll]] for (uint k = 0; k < 4; ++k) sums[i] = fma(vec4(w[k]), values[k], sums[i]);
      }
    }
    barrier();
  }

  if (thread >= TILE) tile[loaded].x = has_norm ? gain_of(squares, depth, epsilon) : 1;
  barrier();
  const vec4 gains = vec4(tile[own_row].x, tile[own_row + 16].x, tile[own_row + 32].x, tile[own_row + 48].x);
  barrier();
  [[unroll]] for (uint r = 0; r < 4; ++r) {
    const uint at = (own_row + 16 * r) * (TILE / 4) + own_panel * 2;
    tile[at] = vec4(sums[0][r], sums[1][r], sums[2][r], sums[3][r]) * gains[r];
    tile[at + 1] = vec4(sums[4][r], sums[5][r], sums[6][r], sums[7][r]) * gains[r];
  }
  barrier();
  for (uint i = thread; i < work.rows * TILE; i += THREADS) {
    finish(work.first_row + i / TILE, first_panel + i % TILE / PANEL_ROWS, i % PANEL_ROWS, tile[i / 4][i % 4],
           tile[i / 4 ^ 1][i % 4]);
  }
}
