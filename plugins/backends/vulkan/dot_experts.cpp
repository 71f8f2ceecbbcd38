// A mixture of experts for a few rows, in two dispatches. The first gives each of a row's choices its hidden
// values, times its share. The second takes those as one long row, so its sum is the blend.
#include <optional>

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
    const auto kernel = [&](const Matrix& matrix, DotJob job) {
      job.top_k = node_.top_k;
      row_flops_ += node_.top_k * dot_flops(matrix);
      const uint64_t panel_count =
          uint64_t{matrix.expert_panels()} * (job.role == DotRole::kChooses ? node_.top_k : 1);
      return DotKernel(matrix, job, usual_dot_shape(matrix, job, panel_count, adapter), adapter,
                       workshop.pipelines);
    };
    const ExpertMatrices matrices = workshop.weights.experts_of(workshop.graph, node_);
    if (matrices.up != nullptr)
      choosers_.push_back(kernel(*matrices.up, {.role = DotRole::kChooses, .expert_count = expert_count}));
    choosers_.push_back(
        kernel(*matrices.gate, {.role = DotRole::kChooses,
                                .activation = static_cast<uint32_t>(backends::Activation::kSilu),
                                .expert_count = expert_count,
                                .normalizes = node_.normalize != 0,
                                .takes_share = true,
                                .scales_y = matrices.up != nullptr}));
    blender_ = kernel(*matrices.down, {.role = DotRole::kBlends, .has_addend = stage.inputs[2] != kNoValue});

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
      const Region hidden = hidden_.rows(0, count * node_.top_k);
      for (const DotKernel& chooser : choosers_) {
        chooser.record(pass.commands, count * node_.top_k,
                       {.x = pass.values[stage_.inputs[0]].rows(first, count),
                        .y = hidden,
                        .addend = pass.values[stage_.inputs[1]].rows(first, count),
                        .chosen = chosen_});
      }
      blender_->record(pass.commands, count,
                       {.x = hidden,
                        .y = pass.values[stage_.outputs[0]].rows(first, count),
                        .addend = pass.rows_or(stage_.inputs[2], first, count, {}),
                        .chosen = chosen_});
    }
  }

 private:
  const Stage& stage_;
  const sdk::Node& node_;
  std::vector<DotKernel> choosers_;  // Up unless it is paired with the gate, and then the gate.
  std::optional<DotKernel> blender_;
  uint64_t row_flops_ = 0;
  uint32_t window_rows_ = 0;  // The most that go together.
  Region chosen_;
  Value hidden_;  // A row for each entry.
};

}  // namespace

Operation make_dot_experts(const Stage& stage, Workshop& workshop) { return DotExperts(stage, workshop); }

}  // namespace aprhost::vulkan
