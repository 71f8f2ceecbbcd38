// Integer products with quantized panels; inputs.hpp says what they need of an instruction set.
#pragma once

#include "plugins/backends/cpu/dot/tile.hpp"
#include "plugins/backends/cpu/dot/walk.hpp"

namespace aprhost::cpu::dot {

constexpr size_t kStagedBytes = 21 << 10;  // Leaves a third of the first cache to the activations.
constexpr size_t kSpanBytes = 256 << 10;

// How far ahead of a stream its lines are fetched into the L1 cache, and into the L2 cache unless that is
// zero.
struct Prefetch {
  size_t near_bytes;
  size_t far_bytes;
};

// Few rows: memory is the limit, and each weight is decoded in a register on its one way through. A tile of
// several panels takes one from each part of the product, so that it reads as many long streams.
template <class V, Form kForm, size_t kRows>
[[gnu::noinline]] void stream(const Product& p, Prefetch prefetch) {
  const size_t turns = (p.panel_count + kTilePanels<V> - 1) / kTilePanels<V>;
  const std::byte* packed = p.panels;
  uintptr_t ahead = reinterpret_cast<uintptr_t>(packed) + prefetch.near_bytes;
  // A single stream turns to what comes next. Without that, a short one would mostly fetch what others read.
  const bool is_single = kTilePanels<V> == 1 && prefetch.far_bytes == 0 && p.next != nullptr;
  uintptr_t end =
      is_single ? reinterpret_cast<uintptr_t>(packed) + p.panel_count * p.panel_bytes : UINTPTR_MAX;
  for (size_t panel = 0; panel < turns; ++panel) {
    const size_t step = panel + turns < p.panel_count ? turns : 0;
    const size_t step_bytes = step * p.panel_bytes;
    Tile<V, grouped_like(kForm), kRows> tile(p, 0, panel, step, 0);
    for (size_t block = p.block_count; block != 0; --block, packed += kLayouts[kForm].block_bytes) {
      if (kTilePanels<V> == 1 && ahead >= end) [[unlikely]] {
        // What it has fetched past the end is made up for at once.
        const auto next = reinterpret_cast<uintptr_t>(p.next);
        for (uintptr_t i = 0; i < ahead - end; i += kLineBytes) fetch<V, 1, kLineBytes>(next + i, 0);
        ahead = next + (ahead - end);
        end = UINTPTR_MAX;
      }
      tile.add(
          PackedBlock<V, kForm>(packed, step_bytes), [&]() __attribute__((always_inline)) {
            fetch<V, kTilePanels<V>, kBytesPerSlice<kForm>>(ahead, step_bytes);
            if (prefetch.far_bytes != 0)
              fetch<V, kTilePanels<V>, kBytesPerSlice<kForm>, 2>(ahead + prefetch.far_bytes, step_bytes);
            ahead += kBytesPerSlice<kForm>;
          });
    }
    tile.store();
  }
}

template <class V, Form kForm, size_t kRows = V::kTileRows>
void stream_few(const Product& p, Prefetch prefetch) {
  if constexpr (kRows > kTilePanels<V>) {  // With two panels, one row has a tile of its own.
    if (p.row_count < kRows) return stream_few<V, kForm, kRows - 1>(p, prefetch);
  }
  stream<V, kForm, kRows>(p, prefetch);
}

// A piece, decoded; and the packed bytes that will be needed next.
template <class V, Form kShape>
struct Stage {
  static constexpr size_t kBlocks = kStagedBytes / sizeof(StagedBlock<V, kShape>);

  StagedBlock<V, kShape> blocks[kBlocks];
  uintptr_t ahead;
  uintptr_t ahead_end;
};

// Rows are cut into even parts, so a part is more than half a tile.
template <class V, Form kShape, size_t kRows = V::kTileRows>
[[gnu::noinline]] void multiply_stage(const Product& p, const Walk<V, kTilePanels<V>>& walk,
                                      Stage<V, kShape>& stage, size_t row, size_t row_count) {
  if constexpr (kRows > (V::kTileRows + 1) / 2) {
    if (row_count < kRows) return multiply_stage<V, kShape, kRows - 1>(p, walk, stage, row, row_count);
  }
  // There are at least two tiles, and a slice has at most nine lines.
  constexpr size_t kFetchBytes = 5 * kLineBytes;
  Tile<V, kShape, kRows> tile(p, row, walk.panel(), walk.panel_step(), walk.block());
  uintptr_t ahead = stage.ahead;
  for (const auto *block = stage.blocks, *end = block + walk.block_count(); block != end; ++block) {
    tile.add(
        *block, [&]() __attribute__((always_inline)) {
          if (ahead >= stage.ahead_end) return;
          fetch<V, kTilePanels<V>, kFetchBytes, 2>(ahead, p.panel_bytes);
          ahead += kFetchBytes;
        });
  }
  stage.ahead = ahead;
  tile.store();
}

// Many rows: each piece is decoded once, into the first cache, for all of them.
template <class V, Form kForm>
[[gnu::noinline]] void multiply_staged(const Product& p) {
  constexpr Form kShape = grouped_like(kForm);
  constexpr size_t kBlockBytes = kLayouts[kForm].block_bytes;
  alignas(kLineBytes) Stage<V, kShape> stage;
  Walk<V, kTilePanels<V>> next(p, stage.kBlocks, kSpanBytes / sizeof(Input<kForm>) / p.row_count);
  while (!next.is_done()) {
    const auto walk = next;
    next.advance();
    stage.ahead = reinterpret_cast<uintptr_t>(next.packed(kBlockBytes));
    stage.ahead_end = stage.ahead + next.block_count() * kBlockBytes;
    const std::byte* packed = walk.packed(kBlockBytes);
    const size_t step_bytes = walk.panel_step() * p.panel_bytes;
    for (size_t i = 0; i < walk.block_count(); ++i)
      stage.blocks[i].template read<kForm>(packed + i * kBlockBytes, step_bytes);
    for (size_t row = 0, rows = 0; row < p.row_count; row += rows) {
      rows = generic::even_part<V>(p.row_count - row, V::kTileRows);
      multiply_stage<V, kShape>(p, walk, stage, row, rows);
    }
  }
}

// One row leaves the registers for twice the panels, and memory gives more to four streams than to two.
template <class V>
struct Wide : V {
  static constexpr size_t kTileVectors = 2 * V::kTileVectors;
};

// Half the panels leave them for eight rows.
template <class V>
struct Narrow : V {
  static constexpr size_t kTileVectors = V::kTileVectors / 2;
};

// How a core gets the most from memory.
enum class Reading {
  // Intel's L2 cache can have more lines on their way than its L1 cache, and more for several streams.
  kManyStreams,
  // Zen 5 reads half as fast again from one stream that is fetched far ahead, straight into the L1 cache.
  kOneStream,
};

template <class V, Reading kReading>
constexpr Prefetch prefetch_for(size_t stream_count) {
  return kReading == Reading::kOneStream ? Prefetch{8192 / stream_count, 0} : Prefetch{512, 4096};
}

template <class V, Form kForm, Reading kReading>
void multiply(const Product& product) {
  Product rest = product;
  if constexpr (kTilePanels<V> == 2) {
    static_assert(V::kTileRows == 6);
    constexpr Prefetch kNarrow = prefetch_for<V, kReading>(1);
    if (product.row_count == 7) return stream<Narrow<V>, kForm, 7>(product, kNarrow);
    if (product.row_count == 8) return stream<Narrow<V>, kForm, 8>(product, kNarrow);
    if (product.row_count == 1) {
      if constexpr (kReading == Reading::kManyStreams) {
        constexpr Prefetch kWide = prefetch_for<V, kReading>(4);
        Product fours = product;
        fours.panel_count = product.panel_count / 4 * 4;
        stream<Wide<V>, kForm, 1>(fours, kWide);
        rest.panels += fours.panel_count * product.panel_bytes;
        rest.panel_count -= fours.panel_count;
        rest.out += fours.panel_count * kPanelRows;
      }
      return stream<Narrow<V>, kForm, 1>(rest, kNarrow);
    }
  }
  if (product.row_count > V::kTileRows) return multiply_staged<V, kForm>(product);
  constexpr Prefetch kWhole = prefetch_for<V, kReading>(kTilePanels<V>);
  stream_few<V, kForm>(product, kWhole);
}

// Fills in the quantized forms.
template <class V, Reading kReading = Reading::kManyStreams, Form kForm = kQ40>
void add_forms(Kernels& kernels) {
  static_assert(kTilePanels<V> == 1 || kTilePanels<V> == 2);
  kernels.matrix[kForm] = {sizeof(Input<kForm>), prepare<V, kForm>, multiply<V, kForm, kReading>, true};
  if constexpr (kForm + 1 < kFormCount) add_forms<V, kReading, static_cast<Form>(kForm + 1)>(kernels);
}

}  // namespace aprhost::cpu::dot
