#include "plugins/backends/cpu/weights/weights.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/threads.hpp"
#include "plugins/backends/cpu/unpack.hpp"
#include "plugins/backends/cpu/weights/mapped_product.hpp"
#include "plugins/backends/cpu/weights/residency.hpp"

namespace aprhost::cpu {
namespace {

// A thread reads this much at a time, so that it is checked and packed while it is in the L2 cache.
constexpr size_t kReadBytes = 256 << 10;
// A tensor that one thread reads from start to end is hashed on the way, without a pass of its own. So pieces
// are as large as sharing them fairly allows.
constexpr size_t kLeastPieceBytes = 4 << 20;
constexpr size_t kPiecesPerThread = 16;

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

void pack_piece(const Kernels& kernels, const Piece& piece) {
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
    const PanelRows source = {rows + row % read_rows * row_bytes, row_bytes, row_bytes,
                              std::min(kPanelRows, row_count - row)};
    pack_blocks(kernels, matrix.form, source, 0, matrix.block_count, panel, kPanelRows * row_bytes);
  }
  tensor.evict(first_row, row_count);
}

}  // namespace

Weights::Weights(const sdk::Graph& graph, const aprh_limits& limits, const Kernels& kernels,
                 const DirectKernels& direct)
    : graph_(graph),
      kernels_(kernels),
      direct_(direct),
      must_pack_(limits.weights == APRH_WEIGHTS_PACKED),
      matrices_(graph.weights.size()),
      vectors_(graph.weights.size()) {
  std::vector<uint32_t> order;
  for (const sdk::Node& node : graph.nodes) {
    for (const uint32_t index : node.weights) {
      if (graph.weights[index].shape().size() == 1 || node.op == sdk::Op::kConvolution) {
        vector_indexes_.insert(index);
      } else if (node.inputs.empty()) {
        table_indexes_.insert(index);
      } else if (matrices_[index].panel_count == 0) {
        matrices_[index] = shape_of(graph.weights[index]);
        order.push_back(index);
      }
    }
  }
  std::erase_if(table_indexes_, [&](uint32_t index) { return matrices_[index].panel_count != 0; });
  if (limits.weights == APRH_WEIGHTS_MAPPED || (!must_pack_ && limits.weight_room != 0))
    choose_mapped(order, limits);
}

void Weights::choose_mapped(const std::vector<uint32_t>& order, const aprh_limits& limits) {
  std::vector<std::vector<RowRun>> runs;
  std::vector<WeightClaim> claims;
  for (const uint32_t index : order) {
    runs.push_back(find_runs(graph_.weights[index]));
    claims.push_back({.bytes = packed_bytes(index),
                      .can_be_mapped = !runs.back().empty(),
                      .is_experts = matrix_count(graph_.weights[index]) > 1});
  }
  const size_t room = limits.weight_room != 0 ? limits.weight_room : SIZE_MAX;
  const std::vector<bool> is_mapped =
      choose_residency(claims, room - std::min(room, vector_bytes()), limits.weights == APRH_WEIGHTS_MAPPED);
  for (size_t i = 0; i < order.size(); ++i) {
    if (!is_mapped[i]) continue;
    Matrix& matrix = matrices_[order[i]];
    matrix.mapped = mapped_.add(graph_.weights[order[i]], std::move(runs[i]));
    room_bytes_ = std::max(room_bytes_, round_up(packing_room_bytes(matrix), 4096));
  }
}

size_t Weights::packed_bytes(size_t index) const {
  if (matrices_[index].mapped != nullptr) return 0;
  const size_t bytes = matrices_[index].panel_count * matrices_[index].panel_bytes;
  return bytes == 0 ? 0 : round_up(bytes * matrix_count(graph_.weights[index]), kLineBytes);
}

size_t Weights::packed_bytes() const {
  size_t bytes = 0;
  for (size_t index = 0; index < matrices_.size(); ++index) bytes += packed_bytes(index);
  return bytes;
}

size_t Weights::vector_bytes() const {
  size_t bytes = 0;
  for (const uint32_t index : vector_indexes_)
    bytes += round_up(graph_.weights[index].value_count(), kPanelRows) * sizeof(float);
  return bytes;
}

size_t Weights::copied_bytes() const { return packed_bytes() + vector_bytes(); }

size_t Weights::mapped_bytes() const {
  size_t bytes = mapped_.file_bytes();
  for (const uint32_t index : table_indexes_) bytes += graph_.weights[index].byte_count();
  return bytes;
}

size_t Weights::working_bytes(unsigned thread_count) const {
  size_t read_bytes = mapped_.is_empty() ? 0 : kReadBytes;  // The host reads about as much to hash a tensor.
  for (size_t index = 0; index < matrices_.size(); ++index) {
    const sdk::Tensor& tensor = graph_.weights[index];
    if (packed_bytes(index) != 0)
      read_bytes = std::max(read_bytes, (read_rows_of(tensor) + kPanelRows) * tensor.row_bytes());
  }
  return (read_bytes + room_bytes_) * thread_count + mapped_.own_bytes();
}

void Weights::multiply(const MatrixKernels& multiplier, const Matrix& matrix, const Product& product,
                       unsigned thread) const {
  if (matrix.mapped == nullptr) return multiplier.multiply(product);
  // The kernels for prompts prepare their inputs otherwise, and can have a single row too.
  const bool may_be_direct =
      product.row_count == 1 && multiplier.prepare == kernels_.matrix[matrix.form].prepare;
  multiply_mapped(kernels_, multiplier, may_be_direct ? direct_.multiply[matrix.form] : nullptr, matrix,
                  product, room_of(thread));
}

// A table that is also a matrix is read as that: the file's pages would make a packed one resident twice.
void Weights::look_up(const sdk::Node& node, size_t row, float* out, unsigned thread) const {
  if (matrix(node).panel_count == 0) return graph_.weight(node, 0).decode(row, {out, node.width});
  const Matrix panel = matrix(node).part(row / kPanelRows, 1);
  if (panel.mapped != nullptr) pack_mapped_panel(kernels_, panel, room_of(thread));
  unpack_row(panel.form, panel.mapped != nullptr ? room_of(thread) : panel.panels, row % kPanelRows,
             node.width, out);
}

void Weights::load(unsigned thread_count, const std::function<void()>& before_packing) {
  if (!mapped_.is_empty()) rooms_ = Memory(room_bytes_ * thread_count, "scratch");
  // This refuses a model that cannot fit, so nothing is read before it.
  pack(thread_count, before_packing);
  mapped_.load(thread_count);
  for (const uint32_t index : vector_indexes_) vectors_[index] = transposed(graph_.weights[index]);
}

void Weights::pack(unsigned thread_count, const std::function<void()>& before_packing) {
  const size_t total_bytes = packed_bytes();
  require_free_memory(total_bytes, "the weights",
                      must_pack_ ? "free some, or leave out --weights packed"
                                 : "free some, or use a smaller model or quantization");
  memory_ = Memory(total_bytes, "the weights");
  const size_t piece_bytes = std::max(kLeastPieceBytes, total_bytes / (thread_count * kPiecesPerThread));

  std::vector<const sdk::Tensor*> tables;
  for (const uint32_t index : table_indexes_) tables.push_back(&graph_.weights[index]);
  std::vector<Piece> pieces;
  std::byte* next = memory_.at();
  for (size_t index = 0; index < matrices_.size(); ++index) {
    Matrix& matrix = matrices_[index];
    if (packed_bytes(index) == 0) continue;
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
  if (before_packing) before_packing();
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
    if (index < pieces.size()) pack_piece(kernels_, pieces[index]);
  });
  // The system maps a page's neighbours along with it, and so brings back some that were released.
  for (size_t index = 0; index < matrices_.size(); ++index) {
    if (packed_bytes(index) != 0) graph_.weights[index].evict(0, graph_.weights[index].row_count());
  }
}

}  // namespace aprhost::cpu
