// Computing from a matrix that stays in its file. Pieces of it are packed into a thread's room and go through
// the kernels for packed weights, so the results have the same bits.
#pragma once

#include "plugins/backends/cpu/weights/weights.hpp"

namespace aprhost::cpu {

// What a thread needs for products with this matrix.
size_t packing_room_bytes(const Matrix& matrix);

// As `multiplier.multiply`, but the product's panels are those of the mapped matrix. `direct` is a
// quicker way to the same bits for this product, or null.
void multiply_mapped(const Kernels& kernels, const MatrixKernels& multiplier, MultiplyDirectly direct,
                     const Matrix& matrix, const Product& product, std::byte* room);

// Packs the matrix's first panel into `room`.
void pack_mapped_panel(const Kernels& kernels, const Matrix& matrix, std::byte* room);

}  // namespace aprhost::cpu
