// Copies pages of a cache to and from the host, where they are float[slot][column].
#pragma once

#include "plugins/backends/cuda/runtime.hpp"

namespace aprhost::cuda {

// Both wait for the copy, and return where the host's floats end.
float* read_page(Stream& stream, const Cache& cache, uint32_t place, uint32_t slot_count, float* out);
const float* write_page(Stream& stream, const Cache& cache, uint32_t place, uint32_t slot_count,
                        const float* in);

}  // namespace aprhost::cuda
