#include "plugins/backends/cpu/generic/kernels.hpp"

#include "plugins/backends/cpu/avx2/vectors.hpp"
#include "plugins/backends/cpu/generic/integer_attention.hpp"

namespace aprhost::cpu::avx2 {
namespace {

struct Pairs : Avx2 {
  // A tile leaves one register for the products, so each must be added before the next is made.
  static Words dot_pairs(Words sums, Words a, Words b) {
    Words products;
    asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+x"(sums), "=&x"(products) : "x"(a), "x"(b));
    return sums;
  }
};

}  // namespace

Kernels kernels() {
  Kernels kernels = generic::float_kernels<Avx2>();
  add_quantized(kernels);
  kernels.prompt_attend = generic::attend_with_integers<Pairs, avx2::kernels>;
  add_packers(kernels);
  return kernels;
}

}  // namespace aprhost::cpu::avx2
