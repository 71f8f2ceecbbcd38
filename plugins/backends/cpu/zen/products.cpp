// Products of many rows by Winograd's inner product: in what order the tiles run, and what is prefetched.
#include "plugins/backends/cpu/dot/walk.hpp"
#include "plugins/backends/cpu/zen/inputs.hpp"
#include "plugins/backends/cpu/zen/tile.hpp"

namespace aprhost::cpu::zen {
namespace {

constexpr size_t kStagedBlocks = 2;  // Up to 21 KiB.
constexpr size_t kSpanBytes = 336 << 10;

using Walk = dot::Walk<V, kTilePanels>;

// The packed bytes that will be needed next, in each of a tile's panels. Decoding and one tile together fetch
// all of them, so that memory is never idle even with few rows.
struct Ahead {
  template <size_t kLines>
  [[gnu::always_inline]] void fetch(size_t panel_bytes) {
    if (next >= end) return;
    dot::fetch<V, kTilePanels, kLines * kLineBytes>(next, panel_bytes);
    next += kLines * kLineBytes;
  }

  uintptr_t next;
  uintptr_t end;
};

// A piece, decoded.
template <size_t kGroupCount>
struct Stage {
  Column<kGroupCount> columns[kStagedBlocks][kTilePanels];
  Ahead ahead;
};

template <size_t kGroupCount, size_t kRows = kTileRows>
[[gnu::noinline]] void multiply_stage(const Product& p, const Walk& walk, Stage<kGroupCount>& stage,
                                      size_t row, size_t row_count) {
  if constexpr (kRows > 1) {
    if (row_count < kRows) return multiply_stage<kGroupCount, kRows - 1>(p, walk, stage, row, row_count);
  }
  const std::byte* inputs = p.inputs + row * p.input_stride + walk.block() * sizeof(Input<kGroupCount>);
  float* out = p.out + row * p.out_stride + walk.panel() * kPanelRows;
  Ahead ahead = stage.ahead;
  for (size_t block = 0; block < walk.block_count(); ++block, inputs += sizeof(Input<kGroupCount>)) {
    Tile<kGroupCount, kRows> tile(stage.columns[block], inputs, p.input_stride);
#pragma GCC unroll 1
    for (size_t slice = 0; slice < kSlices; ++slice) {
      ahead.fetch<3>(p.panel_bytes);
      tile.add_slice(slice);
    }
    tile.add_to(out, p.out_stride, walk.panel_step() * kPanelRows, walk.block() + block == 0);
  }
  stage.ahead = ahead;
}

template <Form kForm>
void multiply(const Product& p) {
  constexpr size_t kBlockBytes = kLayouts[kForm].block_bytes;
  Stage<kGroups<kForm>> stage;
  Walk next(p, kStagedBlocks, kSpanBytes / sizeof(Input<kGroups<kForm>>) / p.row_count);
  while (!next.is_done()) {
    const Walk walk = next;
    next.advance();
    Ahead ahead = {reinterpret_cast<uintptr_t>(next.packed(kBlockBytes))};
    ahead.end = ahead.next + next.block_count() * kBlockBytes;
    for (size_t block = 0; block < walk.block_count(); ++block) {
      const std::byte* packed = walk.packed(kBlockBytes) + block * kBlockBytes;
      for (auto& column : stage.columns[block]) {
        column.template read<kForm>(
            packed, [&]() __attribute__((always_inline)) { ahead.fetch<1>(p.panel_bytes); });
        packed += walk.panel_step() * p.panel_bytes;
      }
    }
    stage.ahead = ahead;
    for (size_t row = 0, rows = 0; row < p.row_count; row += rows) {
      rows = generic::even_part<V>(p.row_count - row, kTileRows);
      multiply_stage(p, walk, stage, row, rows);
    }
  }
}

template <Form kForm>
constexpr MatrixKernels kKernels = {.input_block_bytes = sizeof(Input<kGroups<kForm>>),
                                    .prepare = prepare<kForm>,
                                    .multiply = multiply<kForm>,
                                    .input_limit = kInputLimit};

}  // namespace

void add_products(Kernels& kernels) {
  kernels.prompt_matrix[kQ2K] = kKernels<kQ2K>;
  kernels.prompt_matrix[kQ3K] = kKernels<kQ3K>;
  kernels.prompt_matrix[kQ4K] = kKernels<kQ4K>;
}

}  // namespace aprhost::cpu::zen
