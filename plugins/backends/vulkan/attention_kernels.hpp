// The shaders of attention, specialised for a node and fitted to the device.
#pragma once

#include "plugins/backends/vulkan/operation.hpp"

namespace aprhost::vulkan {

// A pipeline, and what one of its workgroups takes. shaders/queries.glsl has the terms.
struct AttentionKernel {
  const Pipeline* pipeline;
  uint32_t queries;
  uint32_t least_split_pages;
  uint32_t resident;  // About as many workgroups as a multiprocessor runs at once.
  bool takes_halves;
};

// For rows that go one by one.
struct RowKernels {
  // A head to each workgroup finishes soonest, as long as they all run at once.
  AttentionKernel single;
  AttentionKernel grouped;  // It reads a key once for several heads.
};

// The first constants of the shaders. The stages may be null, but not both.
std::vector<uint32_t> head_constants(const Stage* attend, const Stage* store, uint32_t tile_rows,
                                     const Workshop& workshop);

// Throws kCannotLoad if the heads do not fit the device. Unless `store` is null, the kernels are for rows
// that are apart, and also do that stage.
RowKernels row_kernels(const Stage& attend, const Stage* store, Workshop& workshop);
bool can_store_in_attention(const sdk::Node& node, const Workshop& workshop);

AttentionKernel tile_kernel(const Stage& attend, Workshop& workshop);

}  // namespace aprhost::vulkan
