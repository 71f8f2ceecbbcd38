#include "plugins/backends/vulkan/weights.hpp"

#include <algorithm>
#include <utility>

#include "aprhost/sdk/threads.hpp"

namespace aprhost::vulkan {
namespace {

using sdk::Status;

// Lavapipe silently ends an invocation's loops after 65,535 rounds in all, which this depth stays below.
constexpr uint64_t kMostDepth = 1 << 16;
constexpr uint64_t kTaskBytes = 1 << 18;

// Null if there is no such node or weight.
const sdk::Tensor* weight_if_any(const sdk::Graph& graph, const sdk::Node* node, size_t index) {
  return node != nullptr && index < node->weights.size() ? &graph.weight(*node, index) : nullptr;
}

uint64_t first_row_of(const Matrix& matrix, uint64_t panel) {
  return panel / matrix.expert_panels() * matrix.width +
         panel % matrix.expert_panels() * matrix.panel_outputs();
}

// Some panels of one expert.
void pack_panels(const Matrix& matrix, uint64_t first_panel, uint64_t panel_count, std::byte* out) {
  const uint32_t outputs = matrix.panel_outputs();
  const uint64_t first = first_row_of(matrix, first_panel);
  const uint64_t count = first_row_of(matrix, first_panel + panel_count) - first;
  std::memset(out, 0, panel_count * matrix.panel_bytes);
  std::vector<std::byte> scratch;
  uint32_t first_panel_row = 0;
  for (const sdk::Tensor* tensor : {matrix.main, matrix.factor}) {
    if (tensor == nullptr) break;
    const std::byte* rows = tensor->rows(first, count, scratch);
    for (uint64_t i = 0; i < count; ++i) {
      matrix.packer->pack(rows + i * tensor->row_bytes(), tensor->row_values(), first_panel_row + i % outputs,
                          out + i / outputs * matrix.panel_bytes);
    }
    first_panel_row += outputs;
  }
}

// Gathers the packing of as many panels as a Transfer can send at once, so that small matrices too keep all
// threads busy.
class Packing {
 public:
  Packing(Transfer& transfer, unsigned thread_count) : transfer_(transfer), thread_count_(thread_count) {}

  void add(const Matrix& matrix, const Matrix::Piece& piece) {
    const uint64_t panel_bytes = matrix.panel_bytes;
    for (uint64_t done = 0; done < piece.panel_count;) {
      const bool is_full = transfer_.room() < panel_bytes;
      if (is_full) run();
      const uint64_t room = is_full ? transfer_.capacity() : transfer_.room();
      const uint64_t panels = std::min(piece.panel_count - done, room / panel_bytes);
      add_panels(matrix, piece.first_panel + done, panels,
                 transfer_.write(piece.region.part(done * panel_bytes, panels * panel_bytes)));
      done += panels;
    }
  }

  // The pages that one run has read are given back during the next.
  void run() {
    sdk::parallel_for(tasks_.size(), thread_count_, [&](uint64_t index) { tasks_[index](); });
    tasks_ = std::exchange(evictions_, {});
  }

 private:
  void add_panels(const Matrix& matrix, uint64_t first, uint64_t count, std::byte* out) {
    const uint64_t task_panels = divide_up(kTaskBytes, matrix.panel_bytes);
    for (uint64_t panel = first; panel < first + count;) {
      const uint64_t next =
          std::min({first + count, panel + task_panels, round_up(panel + 1, matrix.expert_panels())});
      tasks_.emplace_back([=, &matrix] {
        pack_panels(matrix, panel, next - panel, out + (panel - first) * matrix.panel_bytes);
      });
      panel = next;
    }
    evictions_.emplace_back([=, &matrix] {
      const uint64_t first_row = first_row_of(matrix, first);
      const uint64_t rows = first_row_of(matrix, first + count) - first_row;
      matrix.main->evict(first_row, rows);
      if (matrix.factor != nullptr) matrix.factor->evict(first_row, rows);
    });
  }

  Transfer& transfer_;
  unsigned thread_count_;
  std::vector<std::function<void()>> tasks_;
  std::vector<std::function<void()>> evictions_;
};

}  // namespace

const Matrix* Weights::matrix(const sdk::Tensor& main, const sdk::Tensor* factor) {
  if (main.row_values() > kMostDepth) {
    sdk::fail(Status::kCannotLoad, "weight '", main.name(), "' has rows of ", main.row_values(),
              " values; the limit is ", kMostDepth);
  }
  return reserve(main, factor);
}

const Matrix* Weights::reserve(const sdk::Tensor& main, const sdk::Tensor* factor) {
  if (const auto found = matrices_.find({&main, factor}); found != matrices_.end()) return &found->second;
  const std::string what = sdk::concat("weight '", main.name(), "'");
  const Packer* packer = find_packer(main.type().name);
  if (packer == nullptr) sdk::fail(Status::kCannotLoad, what, " has the unsupported type ", main.type().name);

  Matrix matrix = {&main, factor, packer, static_cast<uint32_t>(main.shape().end()[-2])};
  matrix.slice_count = divide_up(main.row_values(), kSliceValues);
  matrix.panel_bytes = packer->form.panel_bytes(matrix.slice_count);
  const uint64_t panel_count = main.row_count() / matrix.width * matrix.expert_panels();
  const uint64_t fitting = adapter_.range_bytes / matrix.panel_bytes;
  const uint64_t piece_panels =
      main.shape().size() == 3
          ? std::max<uint64_t>(fitting / matrix.expert_panels(), 1) * matrix.expert_panels()
          : std::clamp<uint64_t>(fitting, 1, adapter_.properties.limits.maxComputeWorkGroupCount[1]);
  for (uint64_t first = 0; first < panel_count; first += piece_panels) {
    const auto count = static_cast<uint32_t>(std::min(piece_panels, panel_count - first));
    matrix.pieces.push_back(
        {arena_.reserve(uint64_t{count} * matrix.panel_bytes, what), static_cast<uint32_t>(first), count});
  }
  bytes_ += panel_count * matrix.panel_bytes;
  largest_unit_bytes_ = std::max<uint64_t>(largest_unit_bytes_, matrix.panel_bytes);
  return &matrices_.emplace(Pair(&main, factor), std::move(matrix)).first->second;
}

Region Weights::vectors(const sdk::Tensor* first, const sdk::Tensor* second) {
  Region& region = vectors_[{first, second}];
  if (region.buffer == nullptr) {
    const sdk::Tensor& either = first != nullptr ? *first : *second;
    region = arena_.reserve_value(second != nullptr ? 2 : 1, either.value_count(), either.name()).region;
    bytes_ += region.bytes;
    largest_unit_bytes_ = std::max(largest_unit_bytes_, region.bytes);
  }
  return region;
}

const Matrix* Weights::matrix_of(const sdk::Graph& graph, const backends::Projection& projection) {
  return matrix(graph.weight(*projection.main, 0), weight_if_any(graph, projection.factor, 0));
}

Region Weights::biases_of(const sdk::Graph& graph, const backends::Projection& projection) {
  const sdk::Tensor* main = weight_if_any(graph, projection.main, 1);
  const sdk::Tensor* factor = weight_if_any(graph, projection.factor, 1);
  return main != nullptr || factor != nullptr ? vectors(main, factor) : Region();
}

ExpertMatrices Weights::experts_of(const sdk::Graph& graph, const sdk::Node& experts) {
  const sdk::Tensor& gate = graph.weight(experts, 0);
  const sdk::Tensor& up = graph.weight(experts, 1);
  const bool is_paired = &up.type() == &gate.type();
  return {is_paired ? nullptr : matrix(up), matrix(gate, is_paired ? &up : nullptr),
          matrix(graph.weight(experts, 2))};
}

void Weights::upload(Transfer& transfer, unsigned thread_count) const {
  for (const auto& [tensors, region] : vectors_) {
    std::byte* out = transfer.write(region);
    std::memset(out, 0, region.bytes);
    if (tensors.first != nullptr) tensors.first->read(0, tensors.first->row_count(), out);
    if (tensors.second != nullptr)
      tensors.second->read(0, tensors.second->row_count(), out + region.bytes / 2);
  }
  Packing packing(transfer, thread_count);
  for (const auto& [tensors, matrix] : matrices_) {
    for (const Matrix::Piece& piece : matrix.pieces) packing.add(matrix, piece);
  }
  packing.run();
  packing.run();  // The last evictions.
  transfer.finish();
}

}  // namespace aprhost::vulkan
