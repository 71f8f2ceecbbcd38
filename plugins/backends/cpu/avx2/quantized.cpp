// Integer products with quantized panels. A tile is one panel by up to kTileRows rows of activations. The
// integer sums are exact and the float operations on them are the same in every tile, so all tiles agree.
#include "plugins/backends/cpu/avx2/weights.hpp"

namespace aprhost::cpu::avx2 {
namespace {

constexpr size_t kTileRows = 4;
constexpr size_t kStagedBytes = 21 << 10;  // Leaves a third of the first cache to the activations.

// The steps that are summed before a scale is applied: a group, unless its sums could leave 16 bits. They may
// wrap on the way there, so what counts is the largest level and not the largest code.
template <Form kForm>
constexpr size_t run_steps() {
  constexpr Layout kLayout = kLayouts[kForm];
  if (kIsWide<kForm>) return kSliceSteps<kForm>;
  const size_t level = kLayout.has_minimum ? (1U << kLayout.bits) - 1 : kLayout.offset;
  const size_t steps = kLayout.block_values / kLayout.group_count / 4;
  return steps * 2 * level * kNarrowLimit <= INT16_MAX ? steps : steps / 2;
}

// Vector i belongs to row i / 2 of the activations and half i % 2 of the panel.
template <Form kForm, size_t kRows>
class Tile {
 public:
  [[gnu::always_inline]] Tile(const Product& p, size_t row, size_t panel, size_t block)
      : inputs_(p.inputs + row * p.input_stride + block * sizeof(Input<kForm>)),
        input_stride_(p.input_stride),
        out_(p.out + row * p.out_stride + panel * kPanelRows),
        out_stride_(p.out_stride) {
#pragma GCC unroll 12
    for (size_t i = 0; i < kVectors; ++i)
      totals_[i] = block == 0 ? _mm256_setzero_ps() : _mm256_load_ps(out(i));
  }

  // Adds the next block. `each_slice` is called between the multiplications, to prefetch.
  template <class Block, class EachSlice>
  [[gnu::always_inline]] void add(const Block& block, EachSlice each_slice) {
    __m256i sums[kVectors] = {};
#pragma GCC unroll 1
    for (size_t slice = 0; slice < kLayout.block_values / kSliceValues; ++slice) {
      each_slice();
#pragma GCC unroll 2
      for (size_t step = 0; step < kSliceSteps<kForm>; step += kRunSteps) add_run(block, slice, step, sums);
      if constexpr (kLayout.group_count > 1 && !kIsWide<kForm> && kRows > 2) asm("" : "+m"(sums));
    }
    if constexpr (!kIsWide<kForm>) add_scaled(block.scales, sums);
    // The runs need the registers.
    if constexpr (kRows > 2) asm("" : "+m"(totals_));
    inputs_ += sizeof(Input<kForm>);
  }

  [[gnu::always_inline]] void store() const {
#pragma GCC unroll 12
    for (size_t i = 0; i < kVectors; ++i) _mm256_store_ps(out(i), totals_[i]);
  }

 private:
  static constexpr Layout kLayout = kLayouts[kForm];
  static constexpr size_t kVectors = 2 * kRows;
  static constexpr size_t kRunSteps = run_steps<kForm>();

  float* out(size_t i) const { return out_ + i / 2 * out_stride_ + i % 2 * Avx2::kLanes; }
  const Input<kForm>& input(size_t i) const {
    return *reinterpret_cast<const Input<kForm>*>(inputs_ + i / 2 * input_stride_);
  }

  template <class Block>
  [[gnu::always_inline]] void add_run(const Block& block, size_t slice, size_t first,
                                      __m256i (&sums)[kVectors]) {
    constexpr size_t kSliceGroups = kLayout.group_count * kSliceValues / kLayout.block_values;
    const size_t group = slice * kSliceGroups + first * kSliceGroups / kSliceSteps<kForm>;
    __m256i run[kVectors];
#pragma GCC unroll 16
    for (size_t step = first; step < first + kRunSteps; ++step) {
      const __m256i weights[2] = {block.weights(slice, step, 0), block.weights(slice, step, 1)};
#pragma GCC unroll 6
      for (size_t row = 0; row < kVectors; row += 2) {
        const __m256i x = _mm256_set1_epi32((input(row).words + slice * kSliceSteps<kForm>)[step]);
        __m256i start = {};
        if (kLayout.offset != 0 && step == first) start = _mm256_set1_epi32(input(row).sums[group]);
#pragma GCC unroll 2
        for (size_t i = row; i < row + 2; ++i) {
          const __m256i before = step == first ? start : run[i];
          run[i] = kIsWide<kForm> ? _mm256_add_epi32(before, _mm256_madd_epi16(weights[i % 2], x))
                                  : _mm256_add_epi16(before, _mm256_maddubs_epi16(weights[i % 2], x));
          // Left alone, the compiler does all multiplications first and spills their results.
          asm volatile("" : "+x"(run[i]));
        }
      }
    }
#pragma GCC unroll 12
    for (size_t i = 0; i < kVectors; ++i) {
      if constexpr (kIsWide<kForm>) {
        add_product(i, run[i], block.scales.group_scale(group, i % 2));
      } else {
        const __m256i s = kLayout.group_count > 1 ? block.scales.s(group, i % 2) : _mm256_set1_epi16(1);
        sums[i] = _mm256_add_epi32(sums[i], _mm256_madd_epi16(run[i], s));
      }
    }
  }

  [[gnu::always_inline]] void add_product(size_t i, __m256i sum, __m256 scale) {
    totals_[i] = _mm256_fmadd_ps(_mm256_cvtepi32_ps(sum), scale * _mm256_set1_ps(input(i).scale), totals_[i]);
  }

  [[gnu::always_inline]] void add_scaled(const Scales<kForm>& scales, const __m256i (&sums)[kVectors]) {
#pragma GCC unroll 12
    for (size_t i = 0; i < kVectors; ++i) {
      add_product(i, sums[i], scales.scale(i % 2));
      if constexpr (kLayout.has_minimum && kLayout.group_count == 1) {
        const __m256 sum = _mm256_castsi256_ps(_mm256_set1_epi32(input(i).sums[0]));
        totals_[i] = _mm256_fmadd_ps(sum, scales.minimum(i % 2), totals_[i]);
      } else if constexpr (kLayout.has_minimum) {
        __m256i sum = {};
#pragma GCC unroll 8
        for (size_t pair = 0; pair < kLayout.group_count / 2; ++pair) {
          sum = _mm256_add_epi32(
              sum, _mm256_madd_epi16(scales.m(pair, i % 2), _mm256_set1_epi32(input(i).sums[pair])));
        }
        add_product(i, sum, scales.minimum(i % 2));
      }
    }
  }

  const std::byte* inputs_;
  size_t input_stride_;
  float* out_;
  size_t out_stride_;
  __m256 totals_[kVectors];
};

// Prefetches `kBytes` from `ahead` on, and moves it past them.
template <size_t kBytes>
[[gnu::always_inline]] inline void fetch(uintptr_t& ahead) {
#pragma GCC unroll 16
  for (size_t i = 0; i < kBytes; i += kLineBytes) generic::prefetch<Avx2>(nullptr, ahead + i);
  ahead += kBytes;
}

template <Form kForm>
constexpr size_t kBytesPerSlice = kLayouts[kForm].block_bytes* kSliceValues / kLayouts[kForm].block_values;

// Few rows: memory is the limit, and each weight is decoded in a register on its one way through.
template <Form kForm, size_t kRows = kTileRows>
void stream(const Product& p) {
  if constexpr (kRows > 1) {
    if (p.row_count < kRows) return stream<kForm, kRows - 1>(p);
  }
  constexpr size_t kPrefetchBytes = 2048;
  const std::byte* packed = p.panels;
  uintptr_t ahead = reinterpret_cast<uintptr_t>(packed) + kPrefetchBytes;
  for (size_t panel = 0; panel < p.panel_count; ++panel) {
    Tile<kForm, kRows> tile(p, 0, panel, 0);
    for (size_t block = 0; block < p.block_count; ++block, packed += kLayouts[kForm].block_bytes) {
      tile.add(PackedBlock<kForm>(packed), [&] { fetch<kBytesPerSlice<kForm>>(ahead); });
    }
    tile.store();
  }
}

// Some blocks of one panel, decoded; and the packed bytes that will be needed next.
template <Form kForm>
struct Stage {
  size_t panel;
  size_t first_block;
  size_t block_count;
  uintptr_t ahead;
  uintptr_t ahead_end;
  StagedBlock<kForm> blocks[kStagedBytes / sizeof(StagedBlock<kForm>)];
};

template <Form kForm, size_t kRows = kTileRows>
[[gnu::noinline]] void multiply_stage(const Product& p, Stage<kForm>& stage, size_t row, size_t row_count) {
  if constexpr (kRows > 2) {
    if (row_count < kRows) return multiply_stage<kForm, kRows - 1>(p, stage, row, row_count);
  }
  Tile<kForm, kRows> tile(p, row, stage.panel, stage.first_block);
  uintptr_t ahead = stage.ahead;
  const uintptr_t ahead_end = stage.ahead_end;
  for (const auto *block = stage.blocks, *end = block + stage.block_count; block != end; ++block) {
    // There are at least two tiles, so each fetches half.
    tile.add(*block, [&] {
      if (ahead < ahead_end)
        fetch<(kBytesPerSlice<kForm> / 2 + kLineBytes - 1) / kLineBytes * kLineBytes>(ahead);
    });
  }
  stage.ahead = ahead;
  tile.store();
}

// Many rows: a piece of a panel is decoded once, into the first cache, for all of them.
template <Form kForm>
void multiply_staged(const Product& p) {
  constexpr size_t kBlockBytes = kLayouts[kForm].block_bytes;
  constexpr size_t kMostBlocks = kStagedBytes / sizeof(StagedBlock<kForm>);
  const size_t piece_count = (p.block_count + kMostBlocks - 1) / kMostBlocks;
  const size_t piece_blocks = (p.block_count + piece_count - 1) / piece_count;
  // While all the activations fit in the second cache, the weights are read in order. Beyond that, one piece
  // of the activations stays there for all the panels.
  const bool in_order = p.row_count * p.input_stride <= (256 << 10);
  const auto panel_of = [&](size_t turn) { return in_order ? turn / piece_count : turn % p.panel_count; };
  const auto block_of = [&](size_t turn) {
    return (in_order ? turn % piece_count : turn / p.panel_count) * piece_blocks;
  };
  const auto offset_of = [&](size_t turn) {
    return turn == piece_count * p.panel_count
               ? p.panel_count * p.panel_bytes
               : panel_of(turn) * p.panel_bytes + block_of(turn) * kBlockBytes;
  };

  alignas(kLineBytes) Stage<kForm> stage;
  for (size_t turn = 0; turn < piece_count * p.panel_count; ++turn) {
    stage.panel = panel_of(turn);
    stage.first_block = block_of(turn);
    stage.block_count = generic::least<Avx2>(piece_blocks, p.block_count - stage.first_block);
    stage.ahead = reinterpret_cast<uintptr_t>(p.panels) + offset_of(turn + 1);
    stage.ahead_end = stage.ahead + piece_blocks * kBlockBytes;
    const std::byte* packed = p.panels + offset_of(turn);
    for (size_t i = 0; i < stage.block_count; ++i) stage.blocks[i].read(packed + i * kBlockBytes);
    for (size_t row = 0, rows = 0; row < p.row_count; row += rows) {
      rows = generic::even_part<Avx2>(p.row_count - row, kTileRows);
      multiply_stage<kForm>(p, stage, row, rows);
    }
  }
}

template <Form kForm>
void multiply(const Product& product) {
  product.row_count <= kTileRows ? stream<kForm>(product) : multiply_staged<kForm>(product);
}

template <Form kForm>
void add_forms(Kernels& kernels) {
  kernels.matrix[kForm] = {sizeof(Input<kForm>), prepare<kForm>, multiply<kForm>};
  if constexpr (kForm + 1 < kFormCount) add_forms<static_cast<Form>(kForm + 1)>(kernels);
}

}  // namespace

void add_quantized(Kernels& kernels) { add_forms<kQ40>(kernels); }

}  // namespace aprhost::cpu::avx2
