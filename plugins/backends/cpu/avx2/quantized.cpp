// Products with quantized panels: in what order the tiles run, and what is prefetched meanwhile.
#include "plugins/backends/cpu/avx2/tile.hpp"

namespace aprhost::cpu::avx2 {
namespace {

constexpr size_t kTileRows = 4;
constexpr size_t kStagedBytes = 21 << 10;  // Leaves a third of the first cache to the activations.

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
      Scales<kForm> scales;
      scales.read(packed);
      tile.add(
          scales,
          [&](size_t slice, size_t step, size_t half)
              __attribute__((always_inline)) { return decode<kForm>(packed, slice, step, half); },
          [&] { fetch<kBytesPerSlice<kForm>>(ahead); });
    }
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

// The first tile decodes `packed` and fills the stage on its way, which the others then read.
template <Form kForm, size_t kRows, bool kIsFirst>
[[gnu::noinline]] void multiply_stage(const Product& p, Stage<kForm>& stage, const std::byte* packed,
                                      size_t row) {
  if constexpr (kRows > 1 && !kIsFirst) {
    if (p.row_count - row < kRows) return multiply_stage<kForm, kRows - 1, false>(p, stage, packed, row);
  }
  Tile<kForm, kRows> tile(p, row, stage.panel, stage.first_block);
  uintptr_t ahead = stage.ahead;
  const uintptr_t ahead_end = stage.ahead_end;
  for (auto *block = stage.blocks, *end = block + stage.block_count; block != end; ++block) {
    if constexpr (kIsFirst) block->scales.read(packed);
    const auto weights = [&](size_t slice, size_t step, size_t half) __attribute__((always_inline)) {
      if constexpr (kIsFirst)
        return block->weights[slice][step][half] = decode<kForm>(packed, slice, step, half);
      return block->weights[slice][step][half];
    };
    // There are at least two tiles, so each fetches half.
    tile.add(block->scales, weights, [&] {
      if (ahead < ahead_end)
        fetch<(kBytesPerSlice<kForm> / 2 + kLineBytes - 1) / kLineBytes * kLineBytes>(ahead);
    });
    packed += kLayouts[kForm].block_bytes;
  }
  stage.ahead = ahead;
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
    multiply_stage<kForm, kTileRows, true>(p, stage, packed, 0);
    for (size_t row = kTileRows; row < p.row_count; row += kTileRows)
      multiply_stage<kForm, kTileRows, false>(p, stage, packed, row);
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
