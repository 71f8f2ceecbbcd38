#include "plugins/backends/cpu/weights/pack.hpp"

#include <algorithm>

#include "plugins/backends/cpu/source_blocks.hpp"

namespace aprhost::cpu {
namespace {

// A block that lacks rows or values is filled up with zeros.
void pack_padded(const Kernels& kernels, Form form, const PanelRows& rows, size_t block, std::byte* out) {
  std::byte padded[kPanelRows][std::ranges::max(kSourceBytes)] = {};
  const size_t start = block * kSourceBytes[form];
  for (size_t row = 0; row < rows.row_count; ++row) {
    std::copy_n(rows.first + row * rows.stride + start, std::min(kSourceBytes[form], rows.row_bytes - start),
                padded[row]);
  }
  kernels.pack[form]({padded[0], sizeof padded[0], 1, 0, out});
}

}  // namespace

void pack_blocks(const Kernels& kernels, Form form, const PanelRows& rows, size_t first, size_t count,
                 std::byte* out, uintptr_t ahead) {
  size_t whole = (first + count) * kSourceBytes[form] > rows.row_bytes ? count - 1 : count;
  if (rows.row_count < kPanelRows) whole = 0;
  kernels.pack[form]({rows.first + first * kSourceBytes[form], rows.stride, whole, ahead, out});
  for (size_t i = whole; i < count; ++i)
    pack_padded(kernels, form, rows, first + i, out + i * kLayouts[form].block_bytes);
}

}  // namespace aprhost::cpu
