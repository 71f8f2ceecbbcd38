// From a tensor's rows to a panel, without loss.
#pragma once

#include "plugins/backends/cpu/kernels.hpp"

namespace aprhost::cpu {

// Up to 16 rows of a form's type, perhaps unaligned.
struct PanelRows {
  const std::byte* first;
  size_t stride;  // In bytes.
  size_t row_bytes;
  size_t row_count;
};

// Writes every byte of `count` blocks of a panel, from block `first` on, and reads no byte outside the rows.
// `ahead` is as in a Packing.
void pack_blocks(const Kernels& kernels, Form form, const PanelRows& rows, size_t first, size_t count,
                 std::byte* out, uintptr_t ahead = 0);

}  // namespace aprhost::cpu
