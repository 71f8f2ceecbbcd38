// Rows of activations in the forms in which some matrices' kernels take them.
#pragma once

#include "plugins/backends/cpu/operations/operation.hpp"

namespace aprhost::cpu {

// Products wait for what follows them in a tile of this size, which stays in the cache.
constexpr size_t kTileFloats = kBlockRows * 8 * kPanelRows;
constexpr size_t kPromptTileFloats = kPromptBlockRows * 24 * kPanelRows;

// How many panels go into one product with a block of these rows.
Grain panel_grain(size_t row_count);

// Kernels prefetch far ahead of what they read, which does nothing for the first lines of a product.
inline void prefetch_start(const Matrix& matrix) {
  constexpr size_t kBytes = 8192;
  if (matrix.panels != nullptr)
    prefetch(matrix.panels, std::min(kBytes, matrix.panel_count * matrix.panel_bytes));
}

// Tells the kernels that a thread reads `first` and then `second`, if that has panels. It then goes on behind
// `first`, unless that is another thread's share.
inline void read_in_turn(Matrix& first, Matrix& second, bool goes_on) {
  if (first.panels == nullptr) return;
  const bool has_second = second.panels != nullptr;
  Matrix& last = has_second ? second : first;
  last.next = goes_on ? first.panels + first.panel_count * first.panel_bytes : last.panels;
  if (has_second) first.next = second.panels;
}

// A layout only: the rows lie in scratch.
class PreparedRows {
 public:
  // Holds all rows for one form, then all for the next.
  struct Place {
    std::byte* start;
    size_t row_count;
  };

  // The most rows, and the panels, of one product.
  struct Blocking {
    size_t rows;
    Grain panels;
    size_t row_step;  // Smaller blocks are best a multiple of this.
  };

  PreparedRows(const Context& context, size_t depth) : context_(context), depth_(depth) {}

  // While the operation is made.
  void add(const Matrix& matrix);
  size_t bytes(size_t row_count) const { return (row_count + kSpareRows) * row_bytes_; }

  // Whether the kernels for this batch keep only a byte of each activation.
  bool rounds_to_bytes(Form form) const {
    return kernels_for(form, context_.rows.count).input_block_bytes < 2 * kLayouts[form].block_values;
  }
  float input_limit(Form form) const { return kernels_for(form, context_.rows.count).input_limit; }
  // Its products fit a tile of kPromptTileFloats.
  Blocking blocking(size_t row_count) const;
  void prepare(const float* x, Place place, size_t row) const;
  void copy(Place from, size_t from_row, Place to, size_t to_row) const;
  // All of the matrix's panels by a block of rows, into a tile.
  Operand multiply(const Matrix& matrix, Place place, size_t row, size_t row_count, float* tile,
                   unsigned thread) const;

 private:
  struct Part {
    size_t start = 0;  // Times the number of rows.
    size_t stride = 0;
  };

  const MatrixKernels& kernels_for(Form form, size_t batch_rows) const;
  std::byte* address(Form form, Place place, size_t row) const {
    return place.start + parts_[form].start * place.row_count + row * parts_[form].stride;
  }

  const Context& context_;
  size_t depth_;
  std::vector<Form> forms_;
  Part parts_[kFormCount];
  size_t row_bytes_ = 0;  // For all forms.
};

}  // namespace aprhost::cpu
