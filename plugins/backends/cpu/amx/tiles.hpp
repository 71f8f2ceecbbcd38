// The product of bf16 tiles, for every form.
#pragma once

#include "plugins/backends/cpu/avx512/vectors.hpp"

namespace aprhost::cpu::amx {

using Amx = avx512::Vectors<struct Tiles>;

// One slice of a panel, [16 pairs of the depth][16 rows][2], as tdpbf16ps takes its second factor.
struct WeightTile {
  Amx::Words lines[kSliceValues / 2];
};

// A float can be split into two bf16, a high and a low part, whose sum has 16 bits. A slice of a prepared row
// is one line for each part, and a decoded slice of a panel one tile for each.
enum class Split : uint8_t { kNothing, kInputs, kBoth };

struct Decoder {
  Split split;
  size_t block_bytes;
  size_t block_slices;
  // Decodes slice `index`, counted from the block at `packed`, and prefetches the same slice from `ahead`.
  void (*decode)(const std::byte* packed, size_t index, uintptr_t ahead, WeightTile* out);
};

// Configures the calling thread's tiles, and releases them before it returns.
void multiply_tiles(const Product& product, const Decoder& decoder);

}  // namespace aprhost::cpu::amx
