// The staged block and the tile of dot/, for smmla. It multiplies 8 values of two rows by 8 of two outputs,
// so a vector of sums holds [2 rows][2 outputs]. Each lane goes through the float operations of dot/tile.hpp,
// and so gets the same bits.
#pragma once

#include "plugins/backends/cpu/armv8/vectors.hpp"
#include "plugins/backends/cpu/dot/tile.hpp"

namespace aprhost::cpu::i8mm {

struct I8mm : armv8::Vectors<I8mm> {
  static constexpr bool kConvertsSlowly = true;  // As for the kernels that prepare its activations.
  static constexpr size_t kTileRows = 2;
};

constexpr size_t kPairs = kPanelRows / 2;  // Of outputs.
constexpr size_t kSliceSteps = kSliceQuads / 2;

// The low halves of both vectors, or the high ones.
template <class Vector>
[[gnu::always_inline]] inline Vector halves(Vector first, Vector second, size_t half) {
  const auto a = reinterpret_cast<uint64x2_t>(first);
  const auto b = reinterpret_cast<uint64x2_t>(second);
  return reinterpret_cast<Vector>(half == 0 ? vzip1q_u64(a, b) : vzip2q_u64(a, b));
}

}  // namespace aprhost::cpu::i8mm

namespace aprhost::cpu::dot {

template <Form kShape>
struct StagedBlock<i8mm::I8mm, kShape> {
  using V = i8mm::I8mm;
  static constexpr size_t kSlices = kLayouts[kShape].block_values / kSliceValues;
  static constexpr size_t kFactors = kLayouts[kShape].group_count * (kLayouts[kShape].has_minimum ? 2 : 1);

  template <Form kForm>
  [[gnu::always_inline]] void read(const std::byte* __restrict block, size_t) {
    for (size_t v = 0; v < V::kTileVectors; ++v) {
      const Column<V, kForm> packed = column<V, kForm>(block, 0, v);
      constexpr size_t kGroups = kLayouts[kShape].group_count;
#pragma GCC unroll 32
      for (size_t i = 0; i < kFactors; ++i) {
        const Floats<V> four = i < kGroups ? packed.scale(i) : packed.minimum(i - kGroups);
        factors[i][2 * v] = i8mm::halves(four, four, 0);
        factors[i][2 * v + 1] = i8mm::halves(four, four, 1);
      }
      for (size_t slice = 0; slice < kSlices; ++slice) {
        // Stores could change the packed bytes for all that the compiler knows, so they come last.
        Words<V> quads[kSliceQuads];
#pragma GCC unroll 8
        for (size_t i = 0; i < kSliceQuads; ++i) quads[i] = packed.quad(slice, i);
#pragma GCC unroll 4
        for (size_t step = 0; step < i8mm::kSliceSteps; ++step) {
          weights[slice][2 * v][step] = vzip1q_u32(quads[2 * step], quads[2 * step + 1]);
          weights[slice][2 * v + 1][step] = vzip2q_u32(quads[2 * step], quads[2 * step + 1]);
        }
      }
    }
  }

  Floats<V> factors[kFactors][i8mm::kPairs];  // The groups' scales, and then any minimums.
  Words<V> weights[kSlices][i8mm::kPairs][i8mm::kSliceSteps];
};

// A single row is taken twice.
template <Form kShape, size_t kRows>
class Tile<i8mm::I8mm, kShape, kRows> {
  using V = i8mm::I8mm;
  using Block = StagedBlock<V, kShape>;

 public:
  [[gnu::always_inline]] Tile(const Product& p, size_t row, size_t panel, size_t, size_t block) {
#pragma GCC unroll 2
    for (size_t i = 0; i < 2; ++i, row += kRows - 1) {
      inputs_[i] = reinterpret_cast<const Input<kShape>*>(p.inputs + row * p.input_stride) + block;
      out_[i] = p.out + row * p.out_stride + panel * kPanelRows;
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < i8mm::kPairs; ++i) {
      const auto loaded = [&](const float* out) { return generic::load<V>(out + i / 2 * V::kLanes); };
      totals_[i] =
          block == 0 && !p.continues ? Floats<V>{} : i8mm::halves(loaded(out_[0]), loaded(out_[1]), i % 2);
    }
  }

  template <class EachSlice>
  [[gnu::always_inline]] void add(const Block& block, EachSlice each_slice) {
    if constexpr (kLayout.group_count == 1) {
      each_slice();
      add_group(block, 0, 0, totals_);
    } else {
      Floats<V> sums[i8mm::kPairs] = {};
#pragma GCC unroll 1
      for (size_t slice = 0; slice < Block::kSlices; ++slice) {
        each_slice();
#pragma GCC unroll 2
        for (size_t g = 0; g < kSliceGroups; ++g) add_group(block, slice, g, sums);
      }
#pragma GCC unroll 8
      for (size_t i = 0; i < i8mm::kPairs; ++i) totals_[i] = V::fma(sums[i], row_scales(), totals_[i]);
    }
    ++inputs_[0];
    ++inputs_[1];
  }

  [[gnu::always_inline]] void store() const {
#pragma GCC unroll 8
    for (size_t i = 0; i < i8mm::kPairs; ++i)
      generic::store<V>(out_[i % 2] + i / 2 * V::kLanes,
                        i8mm::halves(totals_[i & ~1], totals_[i | 1], i % 2));
  }

 private:
  static constexpr Layout kLayout = kLayouts[kShape];
  static constexpr size_t kSliceGroups = kLayout.group_count / Block::kSlices;
  static constexpr size_t kGroupSteps = i8mm::kSliceSteps / kSliceGroups;

  // A number of each row, in that row's lanes.
  [[gnu::always_inline]] static Floats<V> by_row(const void* first, const void* second) {
    return i8mm::halves(V::splat(generic::load<V, float>(first)), V::splat(generic::load<V, float>(second)),
                        0);
  }
  [[gnu::always_inline]] Floats<V> row_scales() const {
    return by_row(&inputs_[0]->scale, &inputs_[1]->scale);
  }

  [[gnu::always_inline]] void add_group(const Block& block, size_t slice, size_t g,
                                        Floats<V> (&sums)[i8mm::kPairs]) {
    const size_t group = slice * kSliceGroups + g;
    const Floats<V> row_sums = by_row(inputs_[0]->sums + group, inputs_[1]->sums + group);
    int8x16_t x[kGroupSteps];
#pragma GCC unroll 4
    for (size_t step = 0; step < kGroupSteps; ++step) {
      const auto loaded = [&](const Input<kShape>* input) {
        return generic::load<V, int8x16_t>(input->values + group * kGroupSteps * 8 + step / 2 * 16);
      };
      x[step] = i8mm::halves(loaded(inputs_[0]), loaded(inputs_[1]), step % 2);
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < i8mm::kPairs; ++i) {
      Ints<V> run = kLayout.has_minimum ? Ints<V>{} + kOrigin<V> : reinterpret_cast<Ints<V>>(row_sums);
#pragma GCC unroll 4
      for (size_t step = 0; step < kGroupSteps; ++step)
        run = vmmlaq_s32(run, x[step], vreinterpretq_s8_u32(block.weights[slice][i][g * kGroupSteps + step]));
      Floats<V> scale = block.factors[group][i];
      if constexpr (kLayout.group_count == 1) scale *= row_scales();
      sums[i] = V::fma(to_floats<V>(run), scale, sums[i]);
      if constexpr (kLayout.has_minimum)
        sums[i] = V::fma(block.factors[kLayout.group_count + group][i], row_sums, sums[i]);
    }
  }

  const Input<kShape>* inputs_[2];
  float* out_[2];
  Floats<V> totals_[i8mm::kPairs];
};

}  // namespace aprhost::cpu::dot
