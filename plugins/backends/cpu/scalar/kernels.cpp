// The portable path, built with the baseline's flags. It multiplies quantized weights as floats, after
// decoding them, so it rounds no activation.
#include "plugins/backends/cpu/generic/kernels.hpp"

#include "aprhost/sdk/half.hpp"
#include "plugins/backends/cpu/unpack.hpp"

namespace aprhost::cpu::scalar {
namespace {

struct Portable {
  using Floats = float __attribute__((vector_size(16)));
  using Words = uint32_t __attribute__((vector_size(16)));
  static constexpr size_t kLanes = 4;
  static constexpr size_t kAccumulators = 8;

  static Floats splat(float x) { return Floats{x, x, x, x}; }
  static Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }
  static Floats max(Floats a, Floats b) { return a > b ? a : b; }
  static Floats min(Floats a, Floats b) { return a < b ? a : b; }

  // sdk::f16_to_float, four at a time.
  static Floats load_f16(const void* from) {
    using Halves = uint16_t __attribute__((vector_size(8)));
    const Words halves = __builtin_convertvector(generic::load<Portable, Halves>(from), Words);
    const Words rest = (halves & 0x7FFFU) << 13;
    const auto finite = reinterpret_cast<Words>(reinterpret_cast<Floats>(rest) * 0x1p112F);
    const auto special = reinterpret_cast<Words>((halves & 0x7C00U) == 0x7C00U) & 0x7F800000U;
    return reinterpret_cast<Floats>((halves & 0x8000U) << 16 | finite | special);
  }

  static void store_f16(uint16_t* to, Floats x) {
    for (size_t i = 0; i < kLanes; ++i) to[i] = sdk::float_to_f16(x[i]);
  }
};

void multiply_decoded(Form form, const Product& p) {
  const Layout& layout = kLayouts[form];
  float decoded[256][kPanelRows];
  generic::PanelSum s = {.x_stride = p.input_stride / sizeof(float),
                         .panels = reinterpret_cast<const std::byte*>(decoded),
                         .panel_count = 1,
                         .depth = layout.block_values,
                         .out_stride = p.out_stride};
  for (size_t panel = 0; panel < p.panel_count; ++panel) {
    for (size_t block = 0; block < p.block_count; ++block) {
      unpack_block(form, p.panels + panel * p.panel_bytes + block * layout.block_bytes, decoded[0]);
      s.accumulates = block != 0 || p.continues;
      for (size_t row = 0; row < p.row_count; row += generic::kTileRows<Portable>) {
        s.x = reinterpret_cast<const float*>(p.inputs) + row * s.x_stride + block * s.depth;
        s.out = p.out + row * p.out_stride + panel * kPanelRows;
        generic::sum_panels<Portable, kF32>(s, p.row_count - row);
      }
    }
  }
}

template <Form kForm = kQ40>
void add_quantized(Kernels& kernels) {
  kernels.matrix[kForm] = {kLayouts[kForm].block_values * sizeof(float), generic::prepare_floats<Portable>,
                           [](const Product& product) { multiply_decoded(kForm, product); }, true};
  if constexpr (kForm + 1 < kFormCount) add_quantized<static_cast<Form>(kForm + 1)>(kernels);
}

}  // namespace

Kernels kernels() {
  Kernels kernels = generic::float_kernels<Portable>();
  add_quantized(kernels);
  return kernels;
}

}  // namespace aprhost::cpu::scalar
