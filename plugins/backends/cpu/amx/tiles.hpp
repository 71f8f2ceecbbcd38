// The tile unit. Tiles 0 to 3 hold the sums of 32 rows by two panels, 4 and 5 the rows, and 6 and 7 the
// panels.
#pragma once

#include "plugins/backends/cpu/avx512/vectors.hpp"

namespace aprhost::cpu::amx {

using Amx = avx512::Vectors<struct Tiles>;
using Floats = Amx::Floats;
using Words = Amx::Words;

constexpr size_t kTileRows = 16;
constexpr size_t kPassRows = 2 * kTileRows;

// One slice of a panel, [16 pairs of the depth][16 rows][2], as tdpbf16ps takes its second factor.
struct Tile {
  Words lines[kSliceValues / 2];
};

// Configures the calling thread's tiles. While they are in use, every switch of threads saves 8 KiB, and an
// idle core stays out of its deepest sleep.
class TileUse {
 public:
  TileUse() { _tile_loadconfig(&kConfiguration); }
  TileUse(const TileUse&) = delete;
  TileUse& operator=(const TileUse&) = delete;
  ~TileUse() { _tile_release(); }

 private:
  // What palette 1 does not use must be zero.
  struct alignas(kLineBytes) Configuration {
    uint8_t palette;
    uint8_t start_row;
    uint8_t reserved[14];
    uint16_t row_bytes[16];
    uint8_t rows[16];
  };
  // A constant, because GCC 12 believes that ldtilecfg reads only 8 bytes, and would drop stores to the
  // others.
  static constexpr Configuration kConfiguration = {
      1, 0, {}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
};

// Goes between stores and the tile loads that read them: GCC 12 does not know that tileloadd reads memory.
[[gnu::always_inline]] inline void publish(const void* stored) {
  asm volatile("" : : "r"(stored) : "memory");
}

// While the core's other hardware thread runs, tile instructions that follow each other directly take half as
// long again as those with a few other instructions between them.
[[gnu::always_inline]] inline void gap() { asm volatile("nop; nop; nop; nop; nop; nop"); }

// The functions below take 32 rows if kIsTall, else 16.

// 16 floats of each row for each panel.
struct Sums {
  float* first;
  size_t stride;
  size_t panel_step = kPanelRows;

  float* of(size_t tile) const { return first + tile / 2 * kTileRows * stride + tile % 2 * panel_step; }
  size_t stride_bytes() const { return stride * sizeof(float); }
};

template <bool kIsTall>
[[gnu::always_inline]] inline void zero_sums() {
  _tile_zero(0);
  _tile_zero(1);
  if constexpr (kIsTall) {
    _tile_zero(2);
    _tile_zero(3);
  }
}

template <bool kIsTall>
[[gnu::always_inline]] inline void load_sums(Sums sums) {
  _tile_loadd(0, sums.of(0), sums.stride_bytes());
  gap();
  _tile_loadd(1, sums.of(1), sums.stride_bytes());
  if constexpr (kIsTall) {
    gap();
    _tile_loadd(2, sums.of(2), sums.stride_bytes());
    gap();
    _tile_loadd(3, sums.of(3), sums.stride_bytes());
  }
}

template <bool kIsTall>
[[gnu::always_inline]] inline void store_sums(Sums sums) {
  _tile_stored(0, sums.of(0), sums.stride_bytes());
  gap();
  _tile_stored(1, sums.of(1), sums.stride_bytes());
  if constexpr (kIsTall) {
    gap();
    _tile_stored(2, sums.of(2), sums.stride_bytes());
    gap();
    _tile_stored(3, sums.of(3), sums.stride_bytes());
  }
}

// Which factors a step loads. The other stays from the step before.
enum class Loads : uint8_t { kBoth, kRows, kPanels };

// Adds the product of a line of each row with a tile of each panel, and calls `between` with 0 to 3 on the
// way. Each load comes as late as it can, since it must wait for the last use of its tile. Both factors are
// too large for the first cache, and are loaded with the hint that says so.
template <bool kIsTall, Loads kLoads, class Between>
[[gnu::always_inline]] inline void add_product(const void* rows, size_t stride_bytes, const Tile* first,
                                               const Tile* second, Between between) {
  if constexpr (kLoads != Loads::kPanels) {
    _tile_stream_loadd(4, rows, stride_bytes);
    gap();
  }
  if constexpr (kLoads != Loads::kRows) {
    _tile_stream_loadd(6, first, kLineBytes);
    gap();
  }
  _tile_dpbf16ps(0, 4, 6);
  between(0);
  if constexpr (kLoads != Loads::kRows) {
    _tile_stream_loadd(7, second, kLineBytes);
    gap();
  }
  _tile_dpbf16ps(1, 4, 7);
  between(1);
  if constexpr (kIsTall) {
    if constexpr (kLoads != Loads::kPanels) {
      _tile_stream_loadd(5, static_cast<const std::byte*>(rows) + kTileRows * stride_bytes, stride_bytes);
      gap();
    }
    _tile_dpbf16ps(2, 5, 6);
    between(2);
    _tile_dpbf16ps(3, 5, 7);
    between(3);
  }
}

template <bool kIsTall, Loads kLoads = Loads::kBoth>
[[gnu::always_inline]] inline void add_product(const void* rows, size_t stride_bytes, const Tile* first,
                                               const Tile* second) {
  add_product<kIsTall, kLoads>(rows, stride_bytes, first, second, [](size_t) { gap(); });
}

// A pass takes the rows, [slice][kInputs parts], through two panels, [slice][panel][kWeights parts].
struct Pass {
  const std::byte* x;
  size_t stride;
  const Tile* tiles;
  size_t slices;  // That are left.
};

// One slice. Calls `between` with 0 to 3.
template <bool kIsTall, size_t kInputs, size_t kWeights, class Between>
[[gnu::always_inline]] inline void step(Pass& pass, Between between) {
  const Tile* first = pass.tiles;
  const Tile* second = first + kWeights;
  if constexpr (kWeights == 2) {  // The product of the two low parts is below their own rounding.
    add_product<kIsTall>(pass.x, pass.stride, first + 1, second + 1);
  }
  add_product<kIsTall, kWeights == 2 ? Loads::kPanels : Loads::kBoth>(pass.x, pass.stride, first, second,
                                                                      between);
  if constexpr (kInputs == 2)
    add_product<kIsTall, Loads::kRows>(pass.x + kLineBytes, pass.stride, first, second);
  pass.x += kInputs * kLineBytes;
  pass.tiles += 2 * kWeights;
  --pass.slices;
}

template <bool kIsTall, size_t kInputs, size_t kWeights>
void finish_pass(Pass pass) {
  while (pass.slices != 0) step<kIsTall, kInputs, kWeights>(pass, [](size_t) { gap(); });
}

// Fills in the products of prompts.
void add_products(Kernels& kernels);
void attend(const Chunk& chunk);

}  // namespace aprhost::cpu::amx
