#include "plugins/backends/cpu/dot/direct.hpp"

#include "plugins/backends/cpu/avx512/vectors.hpp"

namespace aprhost::cpu::avx512 {

DirectKernels direct_kernels() { return dot::Direct<Avx512>::kernels(); }

}  // namespace aprhost::cpu::avx512
