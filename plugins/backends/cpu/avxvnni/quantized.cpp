#include "plugins/backends/cpu/avxvnni/vectors.hpp"
#include "plugins/backends/cpu/dot/products.hpp"

namespace aprhost::cpu::avxvnni {
namespace {

// One row takes two panels at once, which gives the multipliers four sums to take turns at.
template <Form kForm>
void multiply(const Product& product) {
  constexpr auto kReading = dot::Reading::kManyStreams;
  constexpr dot::Prefetch kPrefetch = dot::prefetch_for<AvxVnni, kReading>(2);
  if (product.row_count == 1) return dot::stream<dot::Wide<AvxVnni>, kForm, 1>(product, kPrefetch);
  dot::multiply<AvxVnni, kForm, kReading>(product);
}

}  // namespace

void add_quantized(Kernels& kernels) {
  dot::for_each_form([&]<Form kForm> {
    // Q2_K has a scale and a minimum for every four products, which leaves vpdpbusd little to gain.
    if constexpr (kForm != kQ2K) {
      kernels.matrix[kForm] = {sizeof(dot::Input<kForm>), dot::prepare<AvxVnni, kForm>, multiply<kForm>,
                               true};
      kernels.prompt_matrix[kForm] = {};
    }
  });
}

}  // namespace aprhost::cpu::avxvnni
