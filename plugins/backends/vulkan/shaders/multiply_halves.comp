#version 450
// The product for many rows of x, in cooperative matrices of f16 with float32 sums. round.comp has made x.
//
// A workgroup takes TILE rows of x and TILE of the weights through shared memory, two slices at a time, and an
// invocation decodes one of those. A subgroup sums half of the rows by as many outputs as it has invocations.
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#include "product.glsl"

layout(constant_id = 5) const uint M = 16;
layout(constant_id = 6) const uint N = 16;
layout(constant_id = 7) const uint K = 16;
layout(constant_id = 8) const uint SUBGROUP = 32;
layout(constant_id = 9) const uint TILE = 64;
layout(local_size_x_id = 10) in;  // Twice TILE.

layout(binding = 1) readonly buffer Halves { uvec4 halves[]; };

const uint PITCH = 9;  // One more than two slices need, which puts rows in different banks.
const uint X_START = TILE * PITCH;
const uint DOWN = TILE / 2 / M;
const uint ACROSS = SUBGROUP / N;
const uint SUMS_PITCH = TILE / 4 + 1;

// The weights' rows, then those of x. At the end the sums pass through it, M rows of each half at a time.
shared uvec4 tile[2 * TILE * PITCH];
shared float row_scales[TILE];
shared float output_scales[TILE];

#define Rows coopmat<float16_t, gl_ScopeSubgroup, M, K, gl_MatrixUseA>
#define Columns coopmat<float16_t, gl_ScopeSubgroup, K, N, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>

void put_weights(Slice raw, uint row, float gain, bool exists, uint at) {
  vec4 w[8];
  decode(raw, row, gain, w);
  [[unroll]] for (uint i = 0; i < 4; ++i) {
    uvec4 words = uvec4(packHalf2x16(w[2 * i].xy), packHalf2x16(w[2 * i].zw), packHalf2x16(w[2 * i + 1].xy),
                        packHalf2x16(w[2 * i + 1].zw));
    if (LOW_BITS == 16 && CODING != BF16) words = raw.low[i];
    tile[at + i] = exists ? words : uvec4(0);
  }
}

float sum_at(uint row, uint column) {
  return uintBitsToFloat(tile[row * SUMS_PITCH + column / 4][column % 4]) * output_scales[column];
}

void main() {
  const uint thread = gl_LocalInvocationIndex;
  const Work work = work_of(TILE);
  if (work.rows == 0) return;
  const uint first_panel = gl_WorkGroupID.y * (TILE / PANEL_ROWS);

  // Past the edges, the last panel and the last slice stand in.
  const uint panel_row = thread % PANEL_ROWS;
  const uint own_slice = thread / PANEL_ROWS % 2;
  const uint own_output = thread / (2 * PANEL_ROWS) * PANEL_ROWS + panel_row;
  const uint panel = work.first_panel + min(first_panel + own_output / PANEL_ROWS, panel_count - 1);
  const uint panel_start = panel * (panel_bytes / 16);
  const float gain = weight_gain(panel_start + panel_bytes / 16, panel_row);
  if (own_slice == 0) output_scales[own_output] = 1 / gain;
  if (thread < TILE) row_scales[thread] = uintBitsToFloat(halves[x_start_of(work, thread) + x_stride / 4 - 1].w);

  Slice raw = load_slice(panel_start, slice_count, min(own_slice, slice_count - 1), panel_row);
  uint x_starts[4];
  uvec4 values[4];
  [[unroll]] for (uint i = 0; i < 4; ++i) {
    x_starts[i] = x_start_of(work, i * (TILE / 4) + thread / 8) + thread % 8;
    values[i] = halves[x_starts[i]];
  }
  Sums sums[DOWN * ACROSS];
  [[unroll]] for (uint i = 0; i < DOWN * ACROSS; ++i) sums[i] = Sums(0);
  const uint part = gl_SubgroupID % 2;
  const uint first_column = gl_SubgroupID / 2 * SUBGROUP;

  for (uint slice = 0; slice < slice_count; slice += 2) {
    put_weights(raw, panel_row, gain, slice + own_slice < slice_count, own_output * PITCH + 4 * own_slice);
    [[unroll]] for (uint i = 0; i < 4; ++i) {
      tile[X_START + (i * (TILE / 4) + thread / 8) * PITCH + thread % 8] = values[i];
    }
    barrier();
    if (slice + 2 < slice_count) {
      raw = load_slice(panel_start, slice_count, min(slice + 2 + own_slice, slice_count - 1), panel_row);
      [[unroll]] for (uint i = 0; i < 4; ++i) values[i] = halves[x_starts[i] + 4 * (slice + 2)];
    }
    [[unroll]] for (uint k = 0; k < 8; k += K / 8) {
      Columns columns[ACROSS];
      [[unroll]] for (uint j = 0; j < ACROSS; ++j) {
        coopMatLoad(columns[j], tile, (first_column + j * N) * PITCH + k, PITCH, gl_CooperativeMatrixLayoutColumnMajor);
      }
      [[unroll]] for (uint i = 0; i < DOWN; ++i) {
        Rows rows;
        coopMatLoad(rows, tile, X_START + (part * DOWN + i) * M * PITCH + k, PITCH, gl_CooperativeMatrixLayoutRowMajor);
        [[unroll]] for (uint j = 0; j < ACROSS; ++j) {
          sums[i * ACROSS + j] = coopMatMulAdd(rows, columns[j], sums[i * ACROSS + j]);
        }
      }
    }
    barrier();
  }

  const uint column = thread % TILE;
  [[unroll]] for (uint i = 0; i < DOWN; ++i) {
    [[unroll]] for (uint j = 0; j < ACROSS; ++j) {
      coopMatStore(sums[i * ACROSS + j], tile, part * M * SUMS_PITCH + (first_column + j * N) / 4, SUMS_PITCH,
                   gl_CooperativeMatrixLayoutRowMajor);
    }
    barrier();
    const uint first = (thread / TILE * DOWN + i) * M;
    [[dont_unroll]] for (uint r = 0; r < M && first + r < work.rows; ++r) {
      const uint at = thread / TILE * M + r;
      finish(work.first_row + first + r, first_panel + column / PANEL_ROWS, panel_row,
             sum_at(at, column) * row_scales[first + r], sum_at(at, column ^ 4) * row_scales[first + r]);
    }
    barrier();
  }
}
