// Kernels that multiply one row of activations with a tensor's rows as they lie in the file. Data only, and
// the rules of kernels.hpp hold.
#pragma once

#include "plugins/backends/cpu/kernels.hpp"

namespace aprhost::cpu {

// Writes the 16 sums of whole rows to `out`, with the bits that packing and then `Kernels::matrix` would
// give. `input` is from the latter's `prepare`, and the rows' own `out` is not used. Their `ahead` leads to
// the next panel.
using MultiplyDirectly = void (*)(const Packing& rows, const std::byte* input, float* out);

struct DirectKernels {
  MultiplyDirectly multiply[kFormCount];  // Null where there is none.
};

namespace avx512 {
DirectKernels direct_kernels();
}

}  // namespace aprhost::cpu
