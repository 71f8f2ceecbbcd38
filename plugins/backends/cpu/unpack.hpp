// Packed weights back to the floats that their tensor decodes to.
#pragma once

#include "plugins/backends/cpu/layout.hpp"

namespace aprhost::cpu {

// One block of a quantized form, as [block_values][16 rows].
void unpack_block(Form form, const std::byte* block, float* out);

// One row of a panel of any form.
void unpack_row(Form form, const std::byte* panel, size_t row, size_t depth, float* out);

}  // namespace aprhost::cpu
