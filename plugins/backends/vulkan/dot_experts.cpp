// A mixture of experts for a few rows, in two dispatches. The first gives each of a row's choices its hidden
// values, times its share. The second takes those as one long row, so its sum is the blend.
#include "plugins/backends/vulkan/dot_kernel.hpp"

namespace aprhost::vulkan {
namespace {

constexpr uint32_t kMostDotExperts = 1024;
constexpr uint32_t kMostDotWindowRows = 32;

class DotExperts {
 public:
  DotExperts(const Stage& stage, Workshop& workshop) : stage_(stage), node_(*stage.node) {
    const uint32_t expert_count = workshop.graph.input_width(node_, 1);
    require_size(node_, "number of experts", expert_count, kMostDotExperts);
    const Adapter& adapter = workshop.adapter;
    const auto add = [&](const Matrix* matrix, const DotJob& job) {
      stacks_.push_back({matrix, {matrix->packer->form, job, adapter, workshop.pipelines}});
      row_flops_ += node_.top_k * dot_flops(*matrix);
    };
    const auto add_chooser = [&](const Matrix* matrix) {
      add(matrix, {DotRole::kChooses, 1, uint64_t{node_.top_k} * matrix->expert_panels(), matrix->slice_count,
                   expert_count});
    };
    const ExpertMatrices matrices = workshop.weights.experts_of(workshop.graph, node_);
    if (matrices.up != nullptr) add_chooser(matrices.up);
    add_chooser(matrices.gate);
    const uint32_t entry_slices = stride_of(matrices.gate->width) / kSliceValues;
    add(matrices.down, {.role = DotRole::kBlends,
                        .rows = 1,
                        .panel_count = matrices.down->expert_panels(),
                        .slice_count = node_.top_k * entry_slices,
                        .entry_slices = entry_slices});

    const uint64_t row_bytes =
        stride_of(std::max({node_.width, matrices.gate->width, expert_count})) * sizeof(float);
    const uint64_t entries = std::min<uint64_t>(adapter.range_bytes / row_bytes,
                                                adapter.properties.limits.maxComputeWorkGroupCount[0]);
    window_rows_ = std::clamp<uint64_t>(entries / node_.top_k, 1,
                                        std::min(workshop.limits.max_rows, kMostDotWindowRows));
    chosen_ = workshop.scratch(Workshop::Scratch::kChosen, 1, window_rows_ * node_.top_k).region;
    hidden_ = workshop.scratch(Workshop::Scratch::kEntries, window_rows_ * node_.top_k, matrices.gate->width);
  }

  void operator()(const Pass& pass) const {
    const uint32_t most = std::min(window_rows_, pass.submission_rows(row_flops_));
    for (uint32_t first = 0; first < pass.rows.count; first += most) {
      const uint32_t count = std::min(most, pass.rows.count - first);
      pass.commands.spend(count * row_flops_);
      for (size_t i = 0; i + 1 < stacks_.size(); ++i) record_hidden(pass, i, first, count);
      record_blend(pass, first, count);
    }
  }

 private:
  struct Stack {
    const Matrix* matrix;
    DotKernel kernel;
  };

  // `bindings` are x, y, and the scores or the addend.
  void dispatch(const Pass& pass, const Stack& stack, const Matrix::Piece& piece,
                std::vector<Binding> bindings, DotArguments arguments) const {
    arguments.panel_count = stack.matrix->expert_panels();
    arguments.first_expert = piece.first_panel / arguments.panel_count;
    arguments.expert_count = piece.panel_count / arguments.panel_count;
    arguments.top_k = node_.top_k;
    bindings.insert(bindings.end(),
                    {{0, piece.region}, {4, piece.region}, {5, piece.region}, {6, chosen_, kWritten}});
    stack.kernel.dispatch(pass.commands, bindings, arguments);
  }

  void record_hidden(const Pass& pass, size_t index, uint32_t first, uint32_t count) const {
    const Stack& stack = stacks_[index];
    const Value& x = pass.values[stage_.inputs[0]];
    const Value& scores = pass.values[stage_.inputs[1]];
    DotArguments arguments = dot_arguments(*stack.matrix, x, hidden_);
    arguments.row_count = count * node_.top_k;
    arguments.scores_stride = scores.stride;
    if (const bool is_gate = index + 2 == stacks_.size(); is_gate) {
      arguments.activation = static_cast<uint32_t>(backends::Activation::kSilu);
      arguments.normalizes = node_.normalize != 0;
      arguments.takes_share = true;
      arguments.resumes = index != 0;
    }
    for (const Matrix::Piece& piece : stack.matrix->pieces) {
      dispatch(pass, stack, piece,
               {{1, x.rows(first, count)},
                {2, hidden_.rows(0, arguments.row_count), kWritten},
                {3, scores.rows(first, count)}},
               arguments);
    }
  }

  void record_blend(const Pass& pass, uint32_t first, uint32_t count) const {
    const Stack& stack = stacks_.back();
    const Value x = {hidden_.region, hidden_.stride * node_.top_k};
    const Value& y = pass.values[stage_.outputs[0]];
    DotArguments arguments = dot_arguments(*stack.matrix, x, y);
    arguments.row_count = count;
    arguments.has_addend = stage_.inputs[2] != kNoValue;
    for (const Matrix::Piece& piece : stack.matrix->pieces) {
      dispatch(pass, stack, piece,
               {{1, x.rows(0, count)},
                {2, y.rows(first, count), kWritten},
                {3, pass.rows_or(stage_.inputs[2], first, count, piece.region)}},
               arguments);
      arguments.resumes = true;
    }
  }

  const Stage& stage_;
  const sdk::Node& node_;
  std::vector<Stack> stacks_;  // Up unless it is paired with the gate, the gate, and down.
  uint64_t row_flops_ = 0;
  uint32_t window_rows_ = 0;  // The most that go together.
  Region chosen_;
  Value hidden_;  // A row for each entry.
};

}  // namespace

Operation make_dot_experts(const Stage& stage, Workshop& workshop) { return DotExperts(stage, workshop); }

}  // namespace aprhost::vulkan
