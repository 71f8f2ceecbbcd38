// From a tensor's rows to a panel, without loss.
#pragma once

#include "plugins/backends/cpu/layout.hpp"

namespace aprhost::cpu {

// `rows` are 16 rows of the form's type, perhaps unaligned. `panel` starts out as zeros.
void pack_panel(Form form, const std::byte* rows, size_t row_bytes, std::byte* panel);

}  // namespace aprhost::cpu
