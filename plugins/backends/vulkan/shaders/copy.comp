#version 450
// Copies words. Between dispatches, that takes less time than a command to copy.
layout(local_size_x = 128) in;

layout(binding = 0) readonly buffer From { uint from[]; };
layout(binding = 1) writeonly buffer To { uint to[]; };

layout(push_constant) uniform Arguments { uint count; };

void main() {
  for (uint i = gl_GlobalInvocationID.x; i < count; i += gl_NumWorkGroups.x * gl_WorkGroupSize.x) to[i] = from[i];
}
