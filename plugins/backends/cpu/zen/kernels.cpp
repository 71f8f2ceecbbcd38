// AMD's processors with AVX-512: another way of reading memory, and other products for prompts.
#include "plugins/backends/cpu/generic/integer_attention.hpp"
#include "plugins/backends/cpu/zen/tile.hpp"

namespace aprhost::cpu::zen {
namespace {

// For attention with Winograd's inner product.
struct Pairs : V {
  [[gnu::always_inline]] static Words dot_pairs(Words sums, Words a, Words b) {
    add_half_products(sums, a, b);
    return sums;
  }
  [[gnu::always_inline]] static Words dot_crossed(Words sums, Words a1, Words a2, Words b1, Words b2) {
    const Words first = add_halves(a1, b2);
    return dot_pairs(sums, first, add_halves(a2, b1));
  }

 private:
  [[gnu::always_inline]] static Words add_halves(Words a, Words b) {
    using Halves = uint16_t __attribute__((vector_size(64)));
    return in_order(reinterpret_cast<Words>(reinterpret_cast<Halves>(a) + reinterpret_cast<Halves>(b)));
  }
};

}  // namespace

Kernels kernels() {
  Kernels kernels = avx512bf16::kernels();
  avx512::add_quantized_with_one_stream(kernels);
  add_products(kernels);
  kernels.prompt_attend = generic::attend_with_integers<Pairs, avx512::kernels>;
  return kernels;
}

}  // namespace aprhost::cpu::zen
