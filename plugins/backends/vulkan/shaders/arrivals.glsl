// Work that is cut into splits. Each workgroup leaves its part in `partials`, and the last one to finish joins
// them all in their order, so none waits for another and the result does not depend on which one that is.
#extension GL_KHR_memory_scope_semantics : require

layout(binding = 5) coherent buffer Arrivals { uint arrivals[]; };  // They are zero between dispatches.
layout(binding = 5) coherent buffer Partials { vec4 partials[]; };

const uint PARTIALS_AT = 256;  // After the counters, as kMostSplitGroups has it.

shared uint arrival;

// Tells the splits of this workgroup from those of others.
uint split_group() { return gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x; }

// Each invocation releases the writes that it has made or acquired, and acquires those of the others.
void meet_for_device() {
  controlBarrier(gl_ScopeWorkgroup, gl_ScopeDevice, gl_StorageSemanticsBuffer | gl_StorageSemanticsShared,
                 gl_SemanticsAcquireRelease);
}

// All invocations call it together. If it is true, they see what all splits have written.
//
// A write passes through the first barrier to its workgroup's first invocation, through the counter to that of
// the last workgroup, and through the second barrier to the reader. The barriers also order the counter, so it
// needs no semantics of its own. Nothing orders the other workgroups' additions before the reset, so that must
// be atomic too.
bool is_last_of(uint split_count) {
  meet_for_device();
  if (gl_LocalInvocationIndex == 0) {
    arrival = atomicAdd(arrivals[split_group()], 1);
    if (arrival == split_count - 1) atomicExchange(arrivals[split_group()], 0);
  }
  meet_for_device();
  return arrival == split_count - 1;
}
