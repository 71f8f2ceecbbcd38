#include "plugins/backends/cpu/operations/prepared_rows.hpp"

#include <algorithm>

namespace aprhost::cpu {

Grain panel_grain(size_t row_count) {
  const size_t least = row_count == 1 ? 4 : 2;  // What kernels read at once.
  return {least, kTileFloats / kPanelRows / std::min(row_count, kBlockRows) / least * least};
}

const MatrixKernels& PreparedRows::kernels_for(Form form, size_t batch_rows) const {
  const MatrixKernels& prompt = context_.kernels.prompt_matrix[form];
  return context_.is_prompt(batch_rows) && prompt.multiply != nullptr ? prompt
                                                                      : context_.kernels.matrix[form];
}

PreparedRows::Blocking PreparedRows::blocking(size_t row_count) const {
  const auto is_plain = [&](Form form) {
    return &kernels_for(form, row_count) == &context_.kernels.matrix[form];
  };
  if (std::ranges::any_of(forms_, is_plain)) return {kBlockRows, panel_grain(row_count), 4};
  const size_t rows = round_up(divide_up(row_count, divide_up(row_count, kPromptBlockRows)), 32);
  // Inputs that do not stay in the second cache are fetched again for each product, so that should be wide.
  constexpr size_t kCachedBytes = 1 << 20;
  constexpr size_t kMostPanels = kPromptTileFloats / kPromptBlockRows / kPanelRows;
  const bool is_deep = rows * parts_[forms_[0]].stride > kCachedBytes;
  return {rows, is_deep ? Grain{8, kMostPanels} : Grain{2, 8}, 32};
}

void PreparedRows::add(const Matrix& matrix) {
  if (parts_[matrix.form].stride != 0) return;
  const size_t bytes =
      matrix.block_count * std::max(kernels_for(matrix.form, 1).input_block_bytes,
                                    kernels_for(matrix.form, context_.limits.max_rows).input_block_bytes);
  // An odd number of lines spreads the rows over the cache's sets.
  parts_[matrix.form] = {row_bytes_, (divide_up(bytes, kLineBytes) | 1) * kLineBytes};
  row_bytes_ += parts_[matrix.form].stride;
  forms_.push_back(matrix.form);
}

void PreparedRows::prepare(const float* x, Place place, size_t row) const {
  for (const Form form : forms_)
    kernels_for(form, context_.rows.count).prepare(x, depth_, address(form, place, row));
}

void PreparedRows::copy(Place from, size_t from_row, Place to, size_t to_row) const {
  for (const Form form : forms_)
    std::copy_n(address(form, from, from_row), parts_[form].stride, address(form, to, to_row));
}

Operand PreparedRows::multiply(const Matrix& matrix, Place place, size_t row, size_t row_count, float* tile,
                               unsigned thread) const {
  const size_t width = matrix.panel_count * kPanelRows;
  context_.weights.multiply(kernels_for(matrix.form, context_.rows.count), matrix,
                            {.panels = matrix.panels,
                             .panel_bytes = matrix.panel_bytes,
                             .panel_count = matrix.panel_count,
                             .block_count = matrix.block_count,
                             .inputs = address(matrix.form, place, row),
                             .input_stride = parts_[matrix.form].stride,
                             .row_count = row_count,
                             .out = tile,
                             .out_stride = width,
                             .next = matrix.next},
                            thread);
  return {tile, width};
}

}  // namespace aprhost::cpu
