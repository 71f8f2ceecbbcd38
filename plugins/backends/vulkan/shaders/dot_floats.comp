#version 450
// The product for a few rows of x, which stay float32.
#include "dots.glsl"

const uint PITCH = 9;  // One more than a slice needs, which puts slices in different banks.

shared vec4 staged[ROWS * CHUNK_SLICES * PITCH];

void prepare() {}

void stage(bool exists, uint place, uint quarter, vec4 first, vec4 second) {
  if (!exists) return;
  staged[place * PITCH + 2 * quarter] = first;
  staged[place * PITCH + 2 * quarter + 1] = second;
}

void accumulate(Slice raw, uint panel_row, uint place, uint rows, precise inout float sums[ROWS]) {
  vec4 w[8];
  decode(raw, panel_row, 1, w);
  [[unroll]] for (uint r = 0; r < ROWS; ++r) {
    if (r == 2 && rows <= 2) break;
    precise vec4 sum = vec4(0);
    [[unroll]] for (uint i = 0; i < 8; ++i) sum = fma(w[i], staged[(r * CHUNK_SLICES + place) * PITCH + i], sum);
    sums[r] += (sum.x + sum.y) + (sum.z + sum.w);
  }
}
