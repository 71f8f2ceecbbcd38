// Tiles 0 to 3 hold the sums of 32 rows by two panels, 4 and 5 the activations, and 6 and 7 the weights.
// While the tile unit multiplies one piece of the weights, the vector units decode the next.
#include "plugins/backends/cpu/amx/tiles.hpp"

#include "plugins/backends/cpu/dot/walk.hpp"

namespace aprhost::cpu::amx {
namespace {

constexpr size_t kTileRows = 16;
constexpr size_t kPanels = 2;
// Two stages of this many tiles a panel, and the activations of one pass, fit in the first cache.
constexpr size_t kStageTiles = 8;
// In tiles of one panel too. With a whole block of rows, it is 512 KiB of activations.
constexpr size_t kSpanTiles = 64;
static_assert(kSpareRows >= kTileRows - 1 && kBlockRows % kTileRows == 0);

// The operand of ldtilecfg. What palette 1 does not use must be zero.
struct alignas(kLineBytes) Configuration {
  uint8_t palette = 1;
  uint8_t start_row = 0;
  uint8_t reserved[14] = {};
  uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
  uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
};
static_assert(sizeof(Configuration) == 64);
// A constant, because GCC 12 believes that ldtilecfg reads only 8 bytes, and would drop stores to the others.
constexpr Configuration kConfiguration;

using Walk = dot::Walk<Amx, kPanels>;
using Stage = WeightTile[kPanels][kStageTiles];
using Sums = float[kPanels * kPanelRows];  // Of one row.

// Decodes a piece, a few slices at a time.
class Decoding {
 public:
  // `steps` is how often `step` will be called.
  Decoding(const Product& p, const Decoder& decoder, const Walk& piece, Stage& stage, size_t steps)
      : decoder_(decoder),
        stage_(stage),
        packed_(piece.packed(decoder.block_bytes)),
        step_bytes_(piece.panel_step() * p.panel_bytes),
        panel_bytes_(p.panel_bytes),
        count_(piece.is_done() ? 0 : kPanels * piece.block_count() * decoder.block_slices),
        steps_(steps) {
    Walk next = piece;
    next.advance();
    ahead_ = reinterpret_cast<uintptr_t>(next.packed(decoder.block_bytes));
  }

  [[gnu::always_inline]] void step() {
    for (credit_ += count_; credit_ >= steps_; credit_ -= steps_, ++done_) {
      const size_t panel = done_ % kPanels;
      const size_t slice = done_ / kPanels;
      decoder_.decode(packed_ + panel * step_bytes_, slice, ahead_ + panel * panel_bytes_,
                      stage_[panel] + (decoder_.split == Split::kBoth ? 2 * slice : slice));
    }
  }

 private:
  const Decoder& decoder_;
  Stage& stage_;
  const std::byte* packed_;
  size_t step_bytes_;
  size_t panel_bytes_;
  size_t count_;
  size_t steps_;
  uintptr_t ahead_;
  size_t credit_ = 0;
  size_t done_ = 0;
};

// Adds the product of one tile of each panel with a line of each row. Each
// load comes as late as it can, since it must wait for the last use of its tile. The activations are loaded
// with the hint that keeps them from displacing the weights.
template <bool kIsTall>
[[gnu::always_inline]] inline void add_product(const std::byte* x, size_t stride, const Stage& stage,
                                               size_t tile, bool loads_x, bool loads_weights) {
  if (loads_x) _tile_stream_loadd(4, x, stride);
  if (loads_weights) _tile_loadd(6, &stage[0][tile], kLineBytes);
  _tile_dpbf16ps(0, 4, 6);
  if (loads_weights) _tile_loadd(7, &stage[1][tile], kLineBytes);
  _tile_dpbf16ps(1, 4, 7);
  if constexpr (kIsTall) {
    if (loads_x) _tile_stream_loadd(5, x + kTileRows * stride, stride);
    _tile_dpbf16ps(2, 5, 6);
    _tile_dpbf16ps(3, 5, 7);
  }
}

// One piece by 32 rows if kIsTall, else by 16.
template <bool kIsTall>
void pass(const std::byte* x, size_t stride, const Stage& stage, size_t slices, Split split, bool is_first,
          Sums* sums, Decoding& decoding) {
  if (is_first) {
    _tile_zero(0);
    _tile_zero(1);
    if constexpr (kIsTall) {
      _tile_zero(2);
      _tile_zero(3);
    }
  } else {
    _tile_loadd(0, sums[0], sizeof(Sums));
    _tile_loadd(1, sums[0] + kPanelRows, sizeof(Sums));
    if constexpr (kIsTall) {
      _tile_loadd(2, sums[kTileRows], sizeof(Sums));
      _tile_loadd(3, sums[kTileRows] + kPanelRows, sizeof(Sums));
    }
  }
  for (size_t slice = 0; slice < slices; ++slice, x += kLineBytes) {
    if (split == Split::kBoth) {  // The product of the two low parts is below their own rounding.
      add_product<kIsTall>(x, stride, stage, 2 * slice + 1, true, true);
      add_product<kIsTall>(x, stride, stage, 2 * slice, false, true);
    } else {
      add_product<kIsTall>(x, stride, stage, slice, true, true);
    }
    if (split != Split::kNothing) {
      x += kLineBytes;
      add_product<kIsTall>(x, stride, stage, 0, true, false);
    }
    decoding.step();
  }
  _tile_stored(0, sums[0], sizeof(Sums));
  _tile_stored(1, sums[0] + kPanelRows, sizeof(Sums));
  if constexpr (kIsTall) {
    _tile_stored(2, sums[kTileRows], sizeof(Sums));
    _tile_stored(3, sums[kTileRows] + kPanelRows, sizeof(Sums));
  }
}

// Tiles store whole, so the sums go to the product's rows from a buffer.
void finish_span(const Product& p, const Walk& walk, const Sums* sums) {
  for (size_t row = 0; row < p.row_count; ++row) {
    for (size_t panel = 0; panel <= walk.panel_step(); ++panel) {
      float* out = p.out + row * p.out_stride + (walk.panel() + panel) * kPanelRows;
      const Amx::Floats sum = generic::load<Amx>(sums[row] + panel * kPanelRows);
      generic::store<Amx>(out, walk.is_first_span() ? sum : sum + generic::load<Amx>(out));
    }
  }
}

}  // namespace

void multiply_tiles(const Product& product, const Decoder& decoder) {
  const Product p = product;
  const size_t block_lines = decoder.block_slices * (decoder.split == Split::kNothing ? 1 : 2);
  const size_t passes = (p.row_count + 2 * kTileRows - 1) / (2 * kTileRows);
  alignas(kLineBytes) Stage stages[2];
  alignas(kLineBytes) Sums sums[kBlockRows];

  Walk next(p, kStageTiles / block_lines, kSpanTiles / block_lines);
  Decoding(p, decoder, next, stages[0], 1).step();
  _tile_loadconfig(&kConfiguration);
  for (size_t turn = 0; !next.is_done(); ++turn) {
    const Walk walk = next;
    next.advance();
    const size_t slices = walk.block_count() * decoder.block_slices;
    Decoding decoding(p, decoder, next, stages[(turn + 1) % 2], passes * slices);
    // GCC 12 does not know that tileloadd reads memory.
    asm volatile("" : : "r"(stages) : "memory");
    for (size_t row = 0; row < p.row_count; row += 2 * kTileRows) {
      const std::byte* x = p.inputs + row * p.input_stride + walk.block() * block_lines * kLineBytes;
      (p.row_count - row > kTileRows ? pass<true> : pass<false>)(x, p.input_stride, stages[turn % 2], slices,
                                                                 decoder.split, walk.starts_span(),
                                                                 sums + row, decoding);
    }
    if (walk.ends_span()) finish_span(p, walk, sums);
  }
  // Tiles in use make every switch of threads save 8 KiB, and keep an idle core from its deepest sleep.
  _tile_release();
}

}  // namespace aprhost::cpu::amx
