#include "plugins/backends/cpu/weights.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/threads.hpp"
#include "plugins/backends/cpu/pack.hpp"

namespace aprhost::cpu {
namespace {

// A thread reads this much at a time, so that it is checked and packed while it is in the L2 cache.
constexpr size_t kReadBytes = 256 << 10;
// A tensor that one thread reads from start to end is hashed on the way, without a pass of its own. So pieces
// are as large as sharing them fairly allows.
constexpr size_t kLeastPieceBytes = 4 << 20;
constexpr size_t kPiecesPerThread = 16;

size_t rows_of_one(const sdk::Tensor& stack) { return stack.shape()[stack.shape().size() - 2]; }
size_t matrix_count(const sdk::Tensor& stack) { return stack.row_count() / rows_of_one(stack); }

Matrix shape_of(const sdk::Tensor& tensor) {
  const auto* layout = std::ranges::find(kLayouts, tensor.type().name, &Layout::type);
  if (layout == std::end(kLayouts)) {
    sdk::fail(sdk::Status::kCannotLoad, "weight '", tensor.name(), "' has the type ", tensor.type().name,
              ", for which there is no kernel");
  }
  const size_t block_count = divide_up(tensor.row_values(), layout->block_values);
  return {.form = static_cast<Form>(layout - kLayouts),
          .panel_count = divide_up(rows_of_one(tensor), kPanelRows),
          .block_count = block_count,
          .panel_bytes = block_count * layout->block_bytes};
}

// Some panels of one matrix of a tensor.
struct Piece {
  const sdk::Tensor* tensor;
  Matrix matrix;
  size_t first_row;
  size_t row_count;
};

size_t read_rows_of(const sdk::Tensor& tensor) {
  return std::bit_ceil(divide_up(kReadBytes, kPanelRows * tensor.row_bytes())) * kPanelRows;
}

// [width, taps] -> [taps, width]. A weight of rank 1 stays as it is.
std::vector<float> transposed(const sdk::Tensor& tensor) {
  const std::vector<float> given = tensor.decode();
  const size_t columns = tensor.row_values();
  std::vector<float> values(round_up(given.size(), kPanelRows));
  for (size_t row = 0; row < tensor.row_count(); ++row) {
    for (size_t i = 0; i < columns; ++i) values[i * tensor.row_count() + row] = given[row * columns + i];
  }
  return values;
}

void pack_piece(const Piece& piece) {
  const auto [source_tensor, matrix, first_row, row_count] = piece;
  const sdk::Tensor& tensor = *source_tensor;
  const size_t row_bytes = tensor.row_bytes();
  const size_t read_rows = read_rows_of(tensor);
  std::vector<std::byte> scratch;
  const std::byte* rows = nullptr;
  std::byte* panel = matrix.panels;
  for (size_t row = 0; row < row_count; row += kPanelRows, panel += matrix.panel_bytes) {
    if (row % read_rows == 0)
      rows = tensor.rows(first_row + row, std::min(read_rows, row_count - row), scratch);
    const std::byte* source = rows + row % read_rows * row_bytes;
    std::vector<std::byte> padded;
    if (row + kPanelRows > row_count) {
      padded.resize(kPanelRows * row_bytes);
      std::copy_n(source, (row_count - row) * row_bytes, padded.data());
      source = padded.data();
    }
    pack_panel(matrix.form, source, row_bytes, panel);
  }
  tensor.evict(first_row, row_count);
}

}  // namespace

Weights::Weights(const sdk::Graph& graph)
    : graph_(graph), matrices_(graph.weights.size()), vectors_(graph.weights.size()) {
  for (const sdk::Node& node : graph.nodes) {
    for (const uint32_t index : node.weights) {
      if (graph.weights[index].shape().size() == 1 || node.op == sdk::Op::kConvolution) {
        vector_indexes_.insert(index);
      } else if (node.inputs.empty()) {
        table_indexes_.insert(index);
      } else {
        matrices_[index] = shape_of(graph.weights[index]);
      }
    }
  }
  std::erase_if(table_indexes_, [&](uint32_t index) { return matrices_[index].panel_count != 0; });
}

size_t Weights::packed_bytes(size_t index) const {
  const size_t bytes = matrices_[index].panel_count * matrices_[index].panel_bytes;
  return bytes == 0 ? 0 : round_up(bytes * matrix_count(graph_.weights[index]), kLineBytes);
}

size_t Weights::packed_bytes() const {
  size_t bytes = 0;
  for (size_t index = 0; index < matrices_.size(); ++index) bytes += packed_bytes(index);
  return bytes;
}

size_t Weights::copied_bytes() const {
  size_t bytes = packed_bytes();
  for (const uint32_t index : vector_indexes_)
    bytes += round_up(graph_.weights[index].value_count(), kPanelRows) * sizeof(float);
  return bytes;
}

size_t Weights::mapped_bytes() const {
  size_t bytes = 0;
  for (const uint32_t index : table_indexes_) bytes += graph_.weights[index].byte_count();
  return bytes;
}

size_t Weights::packing_bytes() const {
  size_t bytes = 0;
  for (size_t index = 0; index < matrices_.size(); ++index) {
    const sdk::Tensor& tensor = graph_.weights[index];
    if (matrices_[index].panel_count != 0)
      bytes = std::max(bytes, (read_rows_of(tensor) + kPanelRows) * tensor.row_bytes());
  }
  return bytes;
}

void Weights::load(unsigned thread_count) {
  pack(thread_count);  // First, so that a model that cannot fit is refused before any of it is read.
  for (const uint32_t index : vector_indexes_) vectors_[index] = transposed(graph_.weights[index]);
}

void Weights::pack(unsigned thread_count) {
  const size_t total_bytes = packed_bytes();
  require_free_memory(total_bytes, "the weights");
  memory_ = Memory(total_bytes, "the weights");
  const size_t piece_bytes = std::max(kLeastPieceBytes, total_bytes / (thread_count * kPiecesPerThread));

  std::vector<const sdk::Tensor*> tables;
  for (const uint32_t index : table_indexes_) tables.push_back(&graph_.weights[index]);
  std::vector<Piece> pieces;
  std::byte* next = memory_.at();
  for (size_t index = 0; index < matrices_.size(); ++index) {
    Matrix& matrix = matrices_[index];
    if (matrix.panel_count == 0) continue;
    matrix.panels = std::exchange(next, next + packed_bytes(index));
    const sdk::Tensor& tensor = graph_.weights[index];
    const size_t rows = rows_of_one(tensor);
    const size_t panel_count = divide_up(piece_bytes, matrix.panel_bytes);
    for (size_t expert = 0; expert < matrix_count(tensor); ++expert) {
      for (size_t row = 0; row < rows; row += panel_count * kPanelRows) {
        pieces.push_back({&tensor, matrix.expert(expert).part(row / kPanelRows, panel_count),
                          expert * rows + row, std::min(panel_count * kPanelRows, rows - row)});
      }
    }
  }
  // Threads on neighbouring pieces would each clear the huge page between them, so each walks its own
  // stretch.
  const size_t stretch = divide_up(pieces.size(), thread_count);
  sdk::parallel_for(tables.size() + stretch * thread_count, thread_count, [&](uint64_t task) {
    // The first lookup in a table makes the host check all of it, which is best done beside the packing.
    if (task < tables.size()) {
      std::vector<std::byte> row;
      tables[task]->rows(0, 1, row);
      return;
    }
    const size_t turn = task - tables.size();
    const size_t index = turn % thread_count * stretch + turn / thread_count;
    if (index < pieces.size()) pack_piece(pieces[index]);
  });
  // The system maps a page's neighbours along with it, and so brings back some that were released.
  for (size_t index = 0; index < matrices_.size(); ++index) {
    if (matrices_[index].panel_count != 0) graph_.weights[index].evict(0, graph_.weights[index].row_count());
  }
}

}  // namespace aprhost::cpu
