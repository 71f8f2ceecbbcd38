// Reductions over a workgroup of THREADS invocations, for subgroups of any size. All invocations call them
// together and receive the same result.
#extension GL_EXT_control_flow_attributes : require
#extension GL_KHR_shader_subgroup_arithmetic : require

#ifndef SIZE_IS_SPECIALISED
layout(local_size_x = THREADS) in;
#endif

shared vec4 by_subgroup[THREADS];

void publish(vec4 value) {
  barrier();
  if (subgroupElect()) by_subgroup[gl_SubgroupID] = value;
  barrier();
}

vec4 workgroup_sum(vec4 value) {
  publish(subgroupAdd(value));
  precise vec4 sum = by_subgroup[0];
  for (uint i = 1; i < gl_NumSubgroups; ++i) sum += by_subgroup[i];
  return sum;
}

vec4 workgroup_max(vec4 value) {
  publish(subgroupMax(value));
  vec4 largest = by_subgroup[0];
  for (uint i = 1; i < gl_NumSubgroups; ++i) largest = max(largest, by_subgroup[i]);
  return largest;
}

float workgroup_sum(float value) {
  publish(vec4(subgroupAdd(value)));
  precise float sum = by_subgroup[0].x;
  for (uint i = 1; i < gl_NumSubgroups; ++i) sum += by_subgroup[i].x;
  return sum;
}

float workgroup_max(float value) {
  publish(vec4(subgroupMax(value)));
  float largest = by_subgroup[0].x;
  for (uint i = 1; i < gl_NumSubgroups; ++i) largest = max(largest, by_subgroup[i].x);
  return largest;
}
