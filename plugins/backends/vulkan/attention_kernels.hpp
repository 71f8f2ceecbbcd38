// The shaders of attention, specialised for a node and fitted to the device.
#pragma once

#include <optional>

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

struct AttentionKernels {
  // Throws kCannotLoad if the node's heads do not fit the device.
  AttentionKernels(const sdk::Node& node, bool may_store, Workshop& workshop);

  AttentionKernel for_rows;
  std::optional<AttentionKernel> for_tiles;
  // For a batch of one row, whose key and value it also stores.
  std::optional<AttentionKernel> storing;
};

// Whether AttentionKernels has `storing`, if it may.
bool can_store_in_attention(const sdk::Node& node, const Workshop& workshop);

}  // namespace aprhost::vulkan
