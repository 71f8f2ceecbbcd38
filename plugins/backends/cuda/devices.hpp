// What the machine's NVIDIA GPUs are, and what they have to give.
#pragma once

#include <vector>

#include "aprhost/sdk/backend.hpp"

namespace aprhost::cuda {

// Those that can run the kernels, the fastest first. Throws kBackendUnavailable, with the reason, if none
// can.
std::vector<sdk::Device> usable_devices();

// All that decides how fast a kernel is: the card, its driver and the build of this plugin.
std::string identity_of(int device);

// The rows of a prompt that a step needs to keep the device busy.
uint32_t preferred_rows_of(int device);

struct DeviceMemory {
  size_t free_bytes = 0;
  size_t total_bytes = 0;
};

// Makes `device` current.
DeviceMemory memory_of(int device);

}  // namespace aprhost::cuda
