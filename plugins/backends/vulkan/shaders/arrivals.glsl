// Work that is cut into splits. Each workgroup leaves its part in `partials`, and the last one to finish joins
// them all in their order, so none waits for another and the result does not depend on which one that is.
#extension GL_KHR_memory_scope_semantics : require

layout(binding = 5) coherent buffer Arrivals { uint arrivals[]; };  // They are zero between dispatches.
layout(binding = 5) coherent buffer Partials { vec4 partials[]; };

const uint PARTIALS_AT = 256;  // After the counters, as kMostSplitGroups has it.

shared uint arrival;

// Tells the splits of this workgroup from those of others.
uint split_group() { return gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x; }

// All invocations call it together. If it is true, they see what all splits have written.
bool is_last_of(uint split_count) {
  memoryBarrier(gl_ScopeDevice, gl_StorageSemanticsBuffer, gl_SemanticsRelease);
  barrier();
  if (gl_LocalInvocationIndex == 0) {
    arrival = atomicAdd(arrivals[split_group()], 1);
    if (arrival == split_count - 1) arrivals[split_group()] = 0;
  }
  barrier();
  if (arrival != split_count - 1) return false;
  memoryBarrier(gl_ScopeDevice, gl_StorageSemanticsBuffer, gl_SemanticsAcquire);
  return true;
}
