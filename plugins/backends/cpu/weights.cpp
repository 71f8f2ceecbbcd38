#include "plugins/backends/cpu/weights.hpp"

#include <algorithm>
#include <utility>

#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/threads.hpp"
#include "plugins/backends/cpu/pack.hpp"

namespace aprhost::cpu {
namespace {

// Each thread holds this much of the file at a time.
constexpr size_t kPieceBytes = 4 << 20;

Matrix shape_of(const sdk::Tensor& tensor) {
  const auto* layout = std::ranges::find(kLayouts, tensor.type().name, &Layout::type);
  if (layout == std::end(kLayouts)) {
    sdk::fail(sdk::Status::kCannotLoad, "weight '", tensor.name(), "' has the type ", tensor.type().name,
              ", for which there is no kernel");
  }
  const size_t block_count = divide_up(tensor.row_values(), layout->block_values);
  return {.form = static_cast<Form>(layout - kLayouts),
          .panel_count = divide_up(tensor.row_count(), kPanelRows),
          .block_count = block_count,
          .panel_bytes = block_count * layout->block_bytes};
}

void pack_piece(const sdk::Tensor& tensor, const Matrix& matrix, size_t first_panel, size_t panel_count) {
  const size_t first_row = first_panel * kPanelRows;
  const size_t row_count = std::min(panel_count * kPanelRows, tensor.row_count() - first_row);
  const size_t row_bytes = tensor.row_bytes();
  std::vector<std::byte> made;
  const std::byte* rows = tensor.rows(first_row, row_count, made);
  std::byte* panel = matrix.panels + first_panel * matrix.panel_bytes;
  for (size_t row = 0; row < row_count; row += kPanelRows, panel += matrix.panel_bytes) {
    const std::byte* source = rows + row * row_bytes;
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

Weights::Weights(const sdk::Graph& graph, unsigned thread_count)
    : matrices_(graph.weights.size()), vectors_(graph.weights.size()) {
  for (const sdk::Node& node : graph.nodes) {
    for (const uint32_t index : node.weights) {
      const sdk::Tensor& tensor = graph.weights[index];
      if (tensor.shape().size() == 1) {
        vectors_[index] = tensor.decode();
        vectors_[index].resize(round_up(tensor.value_count(), kPanelRows));
      } else if (node.op == sdk::Op::kMatmul || tensor.data() == nullptr) {
        matrices_[index] = shape_of(tensor);
      }
    }
  }
  pack(graph, thread_count);
}

void Weights::pack(const sdk::Graph& graph, unsigned thread_count) {
  struct Piece {
    size_t weight;
    size_t first_panel;
    size_t panel_count;
  };
  const auto bytes_of = [](const Matrix& matrix) {
    return round_up(matrix.panel_count * matrix.panel_bytes, kLineBytes);
  };
  size_t total_bytes = 0;
  for (const Matrix& matrix : matrices_) total_bytes += bytes_of(matrix);
  memory_ = Memory(total_bytes, "the weights");

  std::vector<Piece> pieces;
  std::byte* next = memory_.at();
  for (size_t index = 0; index < matrices_.size(); ++index) {
    Matrix& matrix = matrices_[index];
    if (matrix.panel_count == 0) continue;
    matrix.panels = std::exchange(next, next + bytes_of(matrix));
    const size_t panel_count = divide_up(kPieceBytes, matrix.panel_bytes);
    for (size_t panel = 0; panel < matrix.panel_count; panel += panel_count)
      pieces.push_back({index, panel, panel_count});
  }
  // Threads on neighbouring pieces would each clear the huge page between them, so each walks its own
  // stretch.
  const size_t stretch = divide_up(pieces.size(), thread_count);
  sdk::parallel_for(stretch * thread_count, thread_count, [&](uint64_t turn) {
    const size_t index = turn % thread_count * stretch + turn / thread_count;
    if (index >= pieces.size()) return;
    const Piece& piece = pieces[index];
    pack_piece(graph.weights[piece.weight], matrices_[piece.weight], piece.first_panel, piece.panel_count);
  });
  // The system maps a page's neighbours along with it, and so brings back some that were released.
  for (size_t index = 0; index < matrices_.size(); ++index) {
    if (matrices_[index].panel_count != 0) graph.weights[index].evict(0, graph.weights[index].row_count());
  }
}

}  // namespace aprhost::cpu
