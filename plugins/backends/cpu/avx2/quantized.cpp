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

template <Form kForm>
[[gnu::always_inline]] inline auto decoder(const std::byte* block) {
  return [block](size_t slice, size_t step, size_t half) __attribute__((always_inline)) {
    return decode<kForm>(block, slice, step, half);
  };
}

// One row: memory is the limit, and it gives more to several streams that take turns than to one. Each has
// its own copy of the code: where they share their load instructions, Zen 5 reads less than half as fast.
template <Form kForm>
[[gnu::flatten]] void multiply_row(const Product p) {
  constexpr size_t kStreams = 4;
  constexpr size_t kPrefetchBytes = 768;
  using RowTile = Tile<kForm, 1>;
  const size_t spacing = (p.panel_count + kStreams - 1) / kStreams;
  for (size_t first = 0; first < spacing; ++first) {
    const auto each_stream = [&](auto body) __attribute__((always_inline)) {
#pragma GCC unroll 4
      for (size_t stream = 0; stream < kStreams; ++stream) {
        if (first + stream * spacing < p.panel_count) body(first + stream * spacing, stream);
      }
    };
    if (!p.continues) each_stream([&](size_t panel, size_t) { RowTile(p, 0, panel, 0).clear(); });
    for (size_t block = 0; block < p.block_count; ++block) {
      const auto packed = [&](size_t panel) {
        return p.panels + panel * p.panel_bytes + block * kLayouts[kForm].block_bytes;
      };
      const auto prefetch = [&](size_t panel, size_t slice) {
        uintptr_t ahead =
            reinterpret_cast<uintptr_t>(packed(panel)) + slice * kBytesPerSlice<kForm> + kPrefetchBytes;
        fetch<kBytesPerSlice<kForm>>(ahead);
      };
      if constexpr (RowTile::kSlices == 1) {
        each_stream([&](size_t panel, size_t) {
          Scales<kForm> scales;
          scales.read(packed(panel));
          RowTile(p, 0, panel, block).add_block(scales, decoder<kForm>(packed(panel)), [&] {
            prefetch(panel, 0);
          });
        });
      } else {
        Scales<kForm> scales[kStreams];
        __m256i sums[kStreams][RowTile::kVectors] = {};
        each_stream([&](size_t panel, size_t stream) { scales[stream].read(packed(panel)); });
        for (size_t slice = 0; slice < RowTile::kSlices; ++slice) {
          each_stream([&](size_t panel, size_t stream) {
            prefetch(panel, slice);
            RowTile(p, 0, panel, block)
                .add_slice(scales[stream], decoder<kForm>(packed(panel)), slice, sums[stream]);
          });
        }
        each_stream([&](size_t panel, size_t stream) {
          RowTile(p, 0, panel, block).finish_block(scales[stream], sums[stream]);
        });
      }
    }
  }
}

// One tile of rows: each weight is decoded in a register on its one way through.
template <Form kForm, size_t kRows = kTileRows>
void multiply_tile(const Product& p) {
  if constexpr (kRows > 2) {
    if (p.row_count < kRows) return multiply_tile<kForm, kRows - 1>(p);
  }
  constexpr size_t kPrefetchBytes = 2048;
  const std::byte* packed = p.panels;
  uintptr_t ahead = reinterpret_cast<uintptr_t>(packed) + kPrefetchBytes;
  for (size_t panel = 0; panel < p.panel_count; ++panel) {
    Tile<kForm, kRows> tile(p, 0, panel, 0);
    if (!p.continues) tile.clear();
    for (size_t block = 0; block < p.block_count; ++block, packed += kLayouts[kForm].block_bytes) {
      Scales<kForm> scales;
      scales.read(packed);
      tile.add_block(scales, decoder<kForm>(packed), [&] { fetch<kBytesPerSlice<kForm>>(ahead); });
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
  if (stage.first_block == 0 && !p.continues) tile.clear();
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
    tile.add_block(block->scales, weights, [&] {
      if (ahead < ahead_end) fetch<kBytesPerSlice<kForm> / 2>(ahead);
    });
    packed += kLayouts[kForm].block_bytes;
  }
  stage.ahead = ahead;
}

// Many rows: a piece of a panel is decoded once, into the first cache, for all of them.
template <Form kForm>
void multiply_staged(const Product& p) {
  constexpr size_t kBlockBytes = kLayouts[kForm].block_bytes;
  constexpr size_t kStagedBlocks = kStagedBytes / sizeof(StagedBlock<kForm>);
  // With few rows the packed bytes pass through the first cache quickly too, and need room there.
  const size_t most_blocks = p.row_count <= 4 * kTileRows ? (kStagedBlocks + 1) / 3 : kStagedBlocks;
  static_assert(kStagedBlocks >= 2);
  const size_t piece_count = (p.block_count + most_blocks - 1) / most_blocks;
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
  if (product.row_count == 1) return multiply_row<kForm>(product);
  product.row_count <= kTileRows ? multiply_tile<kForm>(product) : multiply_staged<kForm>(product);
}

template <Form kForm>
void add_forms(Kernels& kernels) {
  kernels.matrix[kForm] = {sizeof(Input<kForm>), prepare<kForm>, multiply<kForm>, true};
  if constexpr (kForm + 1 < kFormCount) add_forms<static_cast<Form>(kForm + 1)>(kernels);
}

}  // namespace

void add_quantized(Kernels& kernels) { add_forms<kQ40>(kernels); }

}  // namespace aprhost::cpu::avx2
