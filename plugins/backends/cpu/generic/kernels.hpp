// The part of a kernel table that follows from a vector class; see vectors.hpp.
#pragma once

#include "plugins/backends/cpu/generic/attention.hpp"
#include "plugins/backends/cpu/generic/convolution.hpp"
#include "plugins/backends/cpu/generic/delta.hpp"

namespace aprhost::cpu::generic {

// Leaves the quantized forms empty.
template <class V>
Kernels float_kernels() {
  constexpr size_t kInputBytes = kSliceValues * sizeof(float);
  Kernels kernels = {.combine = combine<V>,
                     .normalize = normalize<V>,
                     .narrow = narrow<V>,
                     .attend = attend<V, kF16>,
                     .attend_f32 = attend<V, kF32>,
                     .merge = merge<V>,
                     .convolve = convolve<V>,
                     .advance = advance<V>};
  kernels.matrix[kF32] = {kInputBytes, prepare_floats<V>, multiply_floats<V, kF32>, true};
  kernels.matrix[kF16] = {kInputBytes, prepare_floats<V>, multiply_floats<V, kF16>, true};
  kernels.matrix[kBf16] = {kInputBytes, prepare_floats<V>, multiply_floats<V, kBf16>, true};
  scalar::add_packers(kernels);
  return kernels;
}

}  // namespace aprhost::cpu::generic
