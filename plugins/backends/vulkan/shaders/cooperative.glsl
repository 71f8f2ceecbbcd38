// What the shaders on cooperative matrices share. A subgroup multiplies M x K by K x N.
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require

layout(constant_id = 5) const uint M = 16;
layout(constant_id = 6) const uint N = 16;
layout(constant_id = 7) const uint K = 16;
layout(constant_id = 8) const uint SUBGROUP = 32;
layout(constant_id = 9) const uint IS_SOFTWARE = 0;
layout(constant_id = 10) const uint THREADS = 128;
layout(local_size_x_id = 11) in;  // The same.

#define Rows coopmat<float16_t, gl_ScopeSubgroup, M, K, gl_MatrixUseA>
#define Columns coopmat<float16_t, gl_ScopeSubgroup, K, N, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>

// A loop that is unrolled except on lavapipe, which takes long to compile each product of two matrices.
#define EACH(i, count) \
  [[dont_unroll]] for (uint i##_first = 0; i##_first < (IS_SOFTWARE != 0 ? count : 1); ++i##_first) \
    [[unroll]] for (uint i = IS_SOFTWARE != 0 ? i##_first : 0, i##_left = IS_SOFTWARE != 0 ? 1 : count; i##_left != 0; ++i, --i##_left)

// Orders a subgroup's uses of shared memory. Lavapipe runs a subgroup as one vector, and would take its barrier
// for one of the whole workgroup.
void meet_subgroup() {
  if (IS_SOFTWARE != 0) {
    memoryBarrier(gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
  } else {
    controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
  }
}
