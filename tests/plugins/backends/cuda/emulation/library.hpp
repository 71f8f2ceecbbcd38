// What the emulated runtime offers to the stand-in for a library.
#pragma once

#include <cuda_runtime.h>

#include <string_view>

namespace aprhost::emulation {

// From APRHOST_EMULATED_GPU.
int64_t setting(std::string_view name, int64_t otherwise);

bool is_device_memory(const void* pointer, size_t bytes);

// On the device's clock it takes this long.
cudaError_t submit_library_work(cudaStream_t stream, std::function<void()> work, int64_t microseconds);

}  // namespace aprhost::emulation
