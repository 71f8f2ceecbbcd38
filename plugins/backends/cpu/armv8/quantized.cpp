// The kernels of dot/ without a dot product. Bytes are multiplied into 16 bits, so each vector of weights
// gives two of products: `low` for its first two outputs, and `high` for the others.
#include <type_traits>

#include "plugins/backends/cpu/armv8/vectors.hpp"
#include "plugins/backends/cpu/dot/products.hpp"

namespace aprhost::cpu::armv8 {
namespace {

// Rounding never gives -128.
constexpr int kLargestInput = 127;

struct Products {
  [[gnu::always_inline]] void clear() { low = high = int16x8_t{}; }

  [[gnu::always_inline]] void add(uint32x4_t weights, const int8_t* x, size_t quad, bool is_first) {
    const int8x16_t bytes = vreinterpretq_s8_u32(weights);
    const int8x16_t four = vreinterpretq_s8_s32(vdupq_n_s32(generic::load<Armv8, int32_t>(x + 4 * quad)));
    low = is_first ? vmull_s8(vget_low_s8(bytes), vget_low_s8(four))
                   : vmlal_s8(low, vget_low_s8(bytes), vget_low_s8(four));
    high = is_first ? vmull_high_s8(bytes, four) : vmlal_high_s8(high, bytes, four);
  }

  int16x8_t low;
  int16x8_t high;
};

// For weights so small that a whole group's products can be summed in 16 bits.
struct SmallWeights : Armv8 {
  // 16 integer and 8 float sums.
  static constexpr size_t kTileRows = 2;

  struct Run {
    [[gnu::always_inline]] void start(int32_t sum) {
      first = sum;
      products.clear();
    }
    [[gnu::always_inline]] void add(Words weights, const int8_t* x, size_t quad) {
      products.add(weights, x, quad, false);
    }
    [[gnu::always_inline]] Floats total() const {
      return vcvtq_f32_s32(vpaddq_s32(vpaddlq_s16(products.low), vpaddlq_s16(products.high)) + first);
    }

    int32_t first;
    Products products;
  };
};

constexpr bool has_small_weights(const Layout& layout) {
  const size_t group_quads = layout.block_values / layout.group_count / 4;
  return !layout.has_table && group_quads * ((1U << layout.bits) - 1) * kLargestInput <= INT16_MAX;
}

// For any weights. Every second quad, the products are widened to 32 bits.
struct LargeWeights : Armv8 {
  static_assert(2 * 128 * kLargestInput <= INT16_MAX);
  // 16 integer and 4 float sums.
  static constexpr size_t kTileRows = 1;

  struct Run {
    // These weights are signed, so there is no bias to take off.
    [[gnu::always_inline]] void start(int32_t) { low = high = Ints{}; }
    [[gnu::always_inline]] void add(Words weights, const int8_t* x, size_t quad) {
      products.add(weights, x, quad, quad % 2 == 0);
      if (quad % 2 == 0) return;
      low = vpadalq_s16(low, products.low);
      high = vpadalq_s16(high, products.high);
    }
    [[gnu::always_inline]] Floats total() const { return vcvtq_f32_s32(vpaddq_s32(low, high)); }

    Ints low;
    Ints high;
    Products products;
  };
};

}  // namespace

void add_quantized(Kernels& kernels) {
  dot::for_each_form([&]<Form kForm> {
    using V = std::conditional_t<has_small_weights(kLayouts[kForm]), SmallWeights, LargeWeights>;
    static_assert(has_small_weights(kLayouts[kForm]) || dot::kBias<V, kForm> == 0);
    kernels.matrix[kForm] = {sizeof(dot::Input<kForm>), dot::prepare<V, kForm>,
                             dot::multiply<V, kForm, dot::Reading::kManyStreams>, true};
  });
}

}  // namespace aprhost::cpu::armv8
