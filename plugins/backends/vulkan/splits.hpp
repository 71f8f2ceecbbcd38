// The scratch of a dispatch whose work is cut into splits, as shaders/arrivals.glsl uses it.
#pragma once

#include <cstdint>

namespace aprhost::vulkan {

// The scratch starts with this many counters, so a dispatch with splits is no wider times higher than this.
constexpr uint32_t kMostSplitGroups = 1024;

}  // namespace aprhost::vulkan
