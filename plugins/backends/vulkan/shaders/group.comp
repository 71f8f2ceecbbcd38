#version 450
// Sorts the entries by expert and cuts them into tiles, in one workgroup. The order among one expert's entries
// is left to chance, since a row's product does not depend on its place.
#extension GL_KHR_memory_scope_semantics : require
#include "route.glsl"

layout(local_size_x_id = 0) in;

#define THREADS gl_WorkGroupSize.x

layout(binding = 3) coherent buffer Routes { Route routes[]; };

layout(push_constant) uniform Arguments {
  uint expert_count;
  uint entry_count;
  uint top_k;
  uint tile_rows;
};

shared uint counts[MOST_EXPERTS];
shared uint starts[MOST_EXPERTS];

void main() {
  const uint thread = gl_LocalInvocationIndex;
  for (uint e = thread; e < expert_count; e += THREADS) counts[e] = 0;
  barrier();
  for (uint i = thread; i < entry_count; i += THREADS) {
    routes[i].place = atomicAdd(counts[routes[i].expert], 1);
    routes[i].tile_rows = 0;
  }
  controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup, gl_StorageSemanticsBuffer | gl_StorageSemanticsShared,
                 gl_SemanticsAcquireRelease);

  for (uint e = thread; e < expert_count; e += THREADS) {
    uint start = 0;
    uint tile = 0;
    for (uint earlier = 0; earlier < e; ++earlier) {
      start += counts[earlier];
      tile += (counts[earlier] + tile_rows - 1) / tile_rows;
    }
    starts[e] = start;
    for (uint done = 0; done < counts[e]; done += tile_rows, ++tile) {
      routes[tile].tile_expert = e;
      routes[tile].tile_first = start + done;
      routes[tile].tile_rows = min(counts[e] - done, tile_rows);
    }
  }
  barrier();
  for (uint i = thread; i < entry_count; i += THREADS) {
    const uint place = starts[routes[i].expert] + routes[i].place;
    routes[i].place = place;
    routes[place].source = i / top_k;
  }
}
