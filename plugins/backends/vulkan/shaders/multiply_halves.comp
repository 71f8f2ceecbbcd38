#version 450
// The product for many rows of x, in cooperative matrices of f16 with float32 sums. round.comp has made x.
//
// A workgroup takes ROWS rows of x through two buffers of shared memory, and each of its subgroups multiplies
// them all by outputs of its own, so every weight is decoded once. The depth goes in *chunks* of four slices. Four
// invocations share a panel's row, and each holds one slice of it. A *step* is two quads of each of those slices,
// as 16 words: word 4 p + t is pair p of slice t. That is the order in which NVIDIA's GPUs keep a matrix in their
// registers, so with FILLS the weights never pass through shared memory.
//
// Where tiles are too few to fill a GPU, the depth is cut into splits.
#include "cooperative.glsl"
#include "arrivals.glsl"
layout(constant_id = 12) const uint FILLS = 0;
#define KEEPS_SUBNORMALS (FILLS != 0)
#include "product.glsl"
#include "pairs.glsl"

layout(constant_id = 13) const uint ROWS = 64;
layout(constant_id = 14) const uint COLUMNS = 32;  // The outputs of a subgroup.
layout(constant_id = 15) const uint STEPS = 2;     // In a buffer: 2 or 4.
layout(constant_id = 16) const uint SHARED_VECTORS = 1792;
layout(constant_id = 17) const uint ACTIVATION = 0;

layout(binding = 1) readonly buffer Halves { uvec4 halves[]; };

const uint OUTPUTS = THREADS / SUBGROUP * COLUMNS;
const uint DOWN = ROWS / M;
const uint ACROSS = COLUMNS / N;
const uint SLICES = 4 * COLUMNS / SUBGROUP;  // Of a chunk, for each invocation.
const uint ROW_VECTORS = 4 * STEPS;
const uint PITCH = ROW_VECTORS + 1;  // Pitches are odd, which puts rows in different banks.
const uint WEIGHTS_PITCH = 5;
const uint LOADED_ROWS = THREADS / ROW_VECTORS;  // By one load of each invocation.
const uint X_LOADS = (ROWS + LOADED_ROWS - 1) / LOADED_ROWS;
const uint QUADS = COLUMNS / 4;
const uint SUMS_PITCH = QUADS + 1;
const uint PASSES = M * QUADS / SUBGROUP;

// The buffers, and then a step of weights for each subgroup. At the end the sums pass through it, M rows at a time.
shared uvec4 tile[SHARED_VECTORS];
shared float row_scales[ROWS];
shared vec4 output_scales[OUTPUTS / 4];

Work work;
uint panel_starts[SLICES];
float gains[SLICES];
Slice slices[SLICES];
Slice next_slices[SLICES];
uvec2 factors[SLICES];
uint x_starts[X_LOADS];
uvec4 values[X_LOADS];
Sums sums[DOWN * ACROSS];

// Of the invocation's slice i, within the subgroup's outputs.
uint own_column(uint i) { return (i * SUBGROUP + gl_SubgroupInvocationID) / 4; }
uint own_panel_row(uint i) { return own_column(SUBGROUP % 32 == 0 ? 0 : i) % PANEL_ROWS; }

// Of the invocation's first load of x.
uint own_row() { return gl_LocalInvocationIndex / ROW_VECTORS; }
bool has_row(uint i) { return (i + 1) * LOADED_ROWS <= ROWS || own_row() + i * LOADED_ROWS < ROWS; }

// Past the edges, the last panel, slice and row stand in, and x is zero. No load is under a condition, which would
// make the compiler wait for it in order to copy it.
Slice slice_at(uint chunk, uint i) {
  const uint slice = min(4 * chunk + gl_SubgroupInvocationID % 4, slice_count - 1);
  return load_slice(panel_starts[i], slice_count, slice, own_panel_row(i));
}

void load_x(uint step) {
  [[unroll]] for (uint i = 0; i < X_LOADS; ++i) values[i] = halves[x_starts[i] + 4 * step];
}

void put_x(uint start) {
  const uint at = start + own_row() * PITCH + gl_LocalInvocationIndex % ROW_VECTORS;
  [[unroll]] for (uint i = 0; i < X_LOADS; ++i) {
    if (has_row(i)) tile[at + i * LOADED_ROWS * PITCH] = values[i];
  }
}

// `x_start` is where the step's first row lies in `tile`.
void multiply(uint step, uint x_start) {
  const uint weights = 2 * ROWS * PITCH + gl_SubgroupID * COLUMNS * WEIGHTS_PITCH;
  uvec4 words[SLICES];
  [[unroll]] for (uint i = 0; i < SLICES; ++i) {
    [[unroll]] for (uint quad = 0; quad < 2; ++quad) {
      const uvec2 pairs = pairs_of(slices[i], factors[i], 2 * step + quad, zero);
      words[i][2 * quad] = pairs.x;
      words[i][2 * quad + 1] = pairs.y;
    }
  }
  if (FILLS == 0) {
    meet_subgroup();
    [[unroll]] for (uint i = 0; i < 4 * SLICES; ++i) {
      tile[weights + own_column(i / 4) * WEIGHTS_PITCH + i % 4][gl_SubgroupInvocationID % 4] = words[i / 4][i % 4];
    }
    meet_subgroup();
  }
  EACH(part, 32 / K) {
    const uint k = part * K / 8;
    Columns columns[ACROSS];
    [[unroll]] for (uint j = 0; j < ACROSS; ++j) {
      if (FILLS == 0) {
        coopMatLoad(columns[j], tile, weights + j * N * WEIGHTS_PITCH + k, WEIGHTS_PITCH, gl_CooperativeMatrixLayoutColumnMajor);
      } else {
        [[unroll]] for (uint e = 0; e < 4; ++e) columns[j][e] = unpackFloat2x16(words[j][k + e / 2])[e % 2];
      }
    }
    [[unroll]] for (uint i = 0; i < DOWN; ++i) {
      Rows rows;
      coopMatLoad(rows, tile, x_start + i * M * PITCH + k, PITCH, gl_CooperativeMatrixLayoutRowMajor);
      [[unroll]] for (uint j = 0; j < ACROSS; ++j) sums[i * ACROSS + j] = coopMatMulAdd(rows, columns[j], sums[i * ACROSS + j]);
    }
  }
}

void sum_chunks(uint first, uint end) {
  const uint last_step = 4 * end - STEPS;
  [[unroll]] for (uint i = 0; i < DOWN * ACROSS; ++i) sums[i] = Sums(0);
  put_x(0);
  load_x(min(4 * first + STEPS, last_step));
  barrier();
  [[dont_unroll]] for (uint chunk = first; chunk < end; ++chunk) {
    const uint next = min(chunk + 1, end - 1);
    [[unroll]] for (uint i = 0; i < SLICES; ++i) {
      slices[i] = next_slices[i];
      factors[i] = half_factors_of(slices[i], own_panel_row(i), gains[i]);
      if (LOW_BITS < 16) next_slices[i] = slice_at(next, i);
    }
    EACH(step, 4) {
      const uint side = STEPS == 4 ? (chunk - first) % 2 : step / STEPS % 2;
      if (step % STEPS == 0) {
        put_x((1 - side) * ROWS * PITCH);
        load_x(min(4 * chunk + step + 2 * STEPS, last_step));
      }
      multiply(step, side * ROWS * PITCH + step % STEPS * 4);
      // Floats would take too many registers twice, so each part is replaced once it is used.
      [[unroll]] for (uint i = 0; i < LOW_BITS / 16 * SLICES; ++i) {
        const uint part = step * (LOW_BITS / 16) + i / SLICES;
        const uint slice = min(4 * next + gl_SubgroupInvocationID % 4, slice_count - 1);
        next_slices[i % SLICES].low[part] = load_low(panel_starts[i % SLICES], slice, part, own_panel_row(i % SLICES));
      }
      if (step % STEPS == STEPS - 1) barrier();
    }
  }
}

uint scratch() { return gl_SubgroupID * M * SUMS_PITCH; }

// Where the invocation's first quad of a band lies. The others follow at every SUBGROUP.
uint partial_at(uint split, uint band) {
  const uint tile_start = PARTIALS_AT + (split_group() * gl_NumWorkGroups.z + split) * (ROWS * OUTPUTS / 4);
  return tile_start + (gl_SubgroupID * DOWN + band) * (M * QUADS) + gl_SubgroupInvocationID;
}

uint scratch_at(uint unit) { return scratch() + unit / QUADS * SUMS_PITCH + unit % QUADS; }

// A band is M rows. These two put its sums into the scratch.
void stage_band(uint band) {
  [[unroll]] for (uint i = 0; i < DOWN * ACROSS; ++i) {
    if (i / ACROSS == band)
      coopMatStore(sums[i], tile, scratch() + i % ACROSS * N / 4, SUMS_PITCH, gl_CooperativeMatrixLayoutRowMajor);
  }
}

void join_band(uint band) {
  const uint IN_FLIGHT = PASSES > 2 ? 4 : 8;
  vec4 totals[PASSES];
  [[unroll]] for (uint pass = 0; pass < PASSES; ++pass) totals[pass] = vec4(0);
  [[dont_unroll]] for (uint split = 0; split < gl_NumWorkGroups.z; split += IN_FLIGHT) {
    vec4 parts[IN_FLIGHT * PASSES];
    [[unroll]] for (uint i = 0; i < IN_FLIGHT * PASSES; ++i) {
      parts[i] = partials[partial_at(min(split + i / PASSES, gl_NumWorkGroups.z - 1), band) + i % PASSES * SUBGROUP];
    }
    [[unroll]] for (uint i = 0; i < IN_FLIGHT * PASSES; ++i) {
      totals[i % PASSES] += split + i / PASSES < gl_NumWorkGroups.z ? parts[i] : vec4(0);
    }
  }
  [[unroll]] for (uint pass = 0; pass < PASSES; ++pass) {
    tile[scratch_at(pass * SUBGROUP + gl_SubgroupInvocationID)] = floatBitsToUint(totals[pass]);
  }
}

void publish_band(uint band) {
  stage_band(band);
  meet_subgroup();
  [[unroll]] for (uint unit = 0; unit < PASSES * SUBGROUP; unit += SUBGROUP) {
    partials[partial_at(gl_WorkGroupID.z, band) + unit] = uintBitsToFloat(tile[scratch_at(unit + gl_SubgroupInvocationID)]);
  }
  meet_subgroup();
}

// In a gated matrix an invocation takes a quad and the one after it, so there are half as many passes.
void finish_band(uint band, bool joins) {
  const uint gated = is_gated ? 1 : 0;
  const uint first_unit = gl_SubgroupInvocationID << gated;
  const uint quad = gl_SubgroupID * QUADS + first_unit % QUADS;
  const uint column = first_output + (gl_WorkGroupID.y * OUTPUTS + 4 * quad >> gated);
  const bool exists = gl_WorkGroupID.y * (OUTPUTS / 4) + quad < 2 * panel_count && column < width;
  vec4 addends[PASSES];
  [[unroll]] for (uint pass = 0; pass < PASSES; ++pass) {
    const uint row = band * M + (first_unit + (pass * SUBGROUP << gated)) / QUADS;
    addends[pass] = addend_at(work.first_row + min(row, work.rows - 1), exists ? column : 0);
  }
  if (joins) {
    join_band(band);
  } else {
    stage_band(band);
  }
  meet_subgroup();
  [[unroll]] for (uint pass = 0; pass < PASSES; ++pass) {
    const uint unit = first_unit + (pass * SUBGROUP << gated);
    const uint row = band * M + unit / QUADS;
    if (!exists || unit >= M * QUADS || row >= work.rows) continue;
    const vec4 own = uintBitsToFloat(tile[scratch_at(unit)]) * output_scales[quad] * row_scales[row];
    const vec4 other = uintBitsToFloat(tile[scratch_at(unit) + gated]) * output_scales[quad + gated] * row_scales[row];
    finish_quad(work.first_row + row, column, ACTIVATION, own, other, addends[pass]);
  }
  meet_subgroup();
}

void main() {
  const uint thread = gl_LocalInvocationIndex;
  work = work_of(ROWS);
  if (work.rows == 0) return;
  const uint chunk_count = (slice_count + 3) / 4;
  const uint first = chunk_count * gl_WorkGroupID.z / gl_NumWorkGroups.z;

  [[unroll]] for (uint i = 0; i < SLICES; ++i) {
    const uint own = gl_WorkGroupID.y * OUTPUTS + gl_SubgroupID * COLUMNS + own_column(i);
    panel_starts[i] = (work.first_panel + min(own / PANEL_ROWS, panel_count - 1)) * (panel_bytes / 16);
    gains[i] = weight_gain(panel_starts[i] + panel_bytes / 16, own_panel_row(i));
    next_slices[i] = slice_at(first, i);
  }
  [[unroll]] for (uint i = 0; i < X_LOADS; ++i) x_starts[i] = x_start_of(work, own_row() + i * LOADED_ROWS) + thread % ROW_VECTORS;
  load_x(4 * first);
  for (uint row = thread; row < ROWS; row += THREADS) {
    row_scales[row] = uintBitsToFloat(halves[x_start_of(work, row) + x_stride / 4 - 1].w);
  }
  [[unroll]] for (uint i = 0; i < SLICES; ++i) {
    const uint own = gl_SubgroupID * COLUMNS + own_column(i);
    if (gl_SubgroupInvocationID % 4 == 0) output_scales[own / 4][own % 4] = 1 / gains[i];
  }
  sum_chunks(first, chunk_count * (gl_WorkGroupID.z + 1) / gl_NumWorkGroups.z);

  const uint band_count = (work.rows + M - 1) / M;
  const bool joins = gl_NumWorkGroups.z != 1;
  if (joins) {
    [[dont_unroll]] for (uint band = 0; band < band_count; ++band) publish_band(band);
    if (!is_last_of(gl_NumWorkGroups.z)) return;
  }
  [[dont_unroll]] for (uint band = 0; band < band_count; ++band) finish_band(band, joins);
}
