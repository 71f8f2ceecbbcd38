#include "plugins/backends/cpu/generic/pack.hpp"

namespace aprhost::cpu::scalar {
namespace {

struct PackingVectors {
  using Words = uint32_t __attribute__((vector_size(16)));
  static constexpr size_t kLanes = 4;
};

}  // namespace

void add_packers(Kernels& kernels) { generic::Packers<PackingVectors>::add_to(kernels); }

}  // namespace aprhost::cpu::scalar
