#include "plugins/backends/cpu/generic/pack.hpp"

namespace aprhost::cpu::avx2 {
namespace {

struct PackingVectors {
  using Words = uint32_t __attribute__((vector_size(32)));
  static constexpr size_t kLanes = 8;
};

}  // namespace

void add_packers(Kernels& kernels) { generic::Packers<PackingVectors>::add_to(kernels); }

}  // namespace aprhost::cpu::avx2
