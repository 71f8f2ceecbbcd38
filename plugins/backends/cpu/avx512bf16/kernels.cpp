// Products of prompts with bf16 weights by vdpbf16ps, and the avx512 kernels for all else.
//
// Activations are rounded to the nearest bf16. Each product is exact, and is added to a float as by an FMA.
// Subnormal factors and sums count as zero, whatever MXCSR says.
#include "plugins/backends/cpu/avx512/vectors.hpp"
#include "plugins/backends/cpu/generic/panels.hpp"

namespace aprhost::cpu::avx512bf16 {
namespace {

// Pairs of bf16 lie in their panels as f32 do in theirs, so the float tile can take each pair for one float.
struct Pairs : avx512::Vectors<Pairs> {
  static Floats fma(Floats a, Floats b, Floats c) {
    return _mm512_dpbf16_ps(c, reinterpret_cast<__m512bh>(a), reinterpret_cast<__m512bh>(b));
  }
};

void round_slice(const float* x, std::byte* out) {
  const __m512bh pairs =
      _mm512_cvtne2ps_pbh(generic::load<Pairs>(x + Pairs::kLanes), generic::load<Pairs>(x));
  __builtin_memcpy(out, &pairs, sizeof pairs);
}

void prepare(const float* x, size_t depth, std::byte* out) {
  for (; depth >= kSliceValues; depth -= kSliceValues, x += kSliceValues, out += kLineBytes)
    round_slice(x, out);
  if (depth == 0) return;
  float padded[kSliceValues] = {};
  __builtin_memcpy(padded, x, depth * sizeof(float));
  round_slice(padded, out);
}

}  // namespace

Kernels kernels() {
  Kernels kernels = avx512::kernels();
  kernels.prompt_matrix[kBf16] = {kLineBytes, prepare,
                                  generic::multiply_floats<Pairs, kF32, kSliceValues / 2>, true};
  return kernels;
}

}  // namespace aprhost::cpu::avx512bf16
