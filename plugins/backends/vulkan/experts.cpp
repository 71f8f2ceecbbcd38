// A mixture of experts. The device chooses them and groups the rows by expert, so the commands do not depend
// on the choice. shaders/route.glsl has the terms.
#include "plugins/backends/vulkan/product_kernels.hpp"

namespace aprhost::vulkan {
namespace {

using Scratch = Workshop::Scratch;

constexpr uint32_t kMostExperts = 1024;
constexpr uint32_t kRouteWords = 7;
constexpr uint32_t kBlendColumns = 512;
// More would approach the number of rounds after which lavapipe ends a loop.
constexpr uint32_t kMostEntries = 1 << 15;
// The experts together have enough panels to fill any device.
constexpr uint64_t kAllPanels = UINT32_MAX;

struct ChooseArguments {
  uint32_t expert_count, stride, top_k, normalizes;
};
struct GroupArguments {
  uint32_t expert_count, entry_count, top_k, tile_rows;
};
struct BlendArguments {
  uint32_t width, stride, top_k, has_addend;
};

uint32_t group_threads(const Adapter& adapter) {
  const VkPhysicalDeviceLimits& limits = adapter.properties.limits;
  return std::min({limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0], 1024U});
}

// One of the products.
struct Stack {
  enum class Role { kUp, kGate, kDown };

  Role role;
  const Matrix* matrix;
  ProductKernels kernels;
};

backends::Activation activation_of(Stack::Role role) {
  return role == Stack::Role::kGate ? backends::Activation::kSilu : backends::Activation::kNone;
}

// In their order.
std::vector<Stack> stacks_of(const sdk::Node& node, Workshop& workshop) {
  std::vector<Stack> stacks;
  const auto add = [&](Stack::Role role, const Matrix* matrix) {
    stacks.push_back({role, matrix, {*matrix, activation_of(role), kAllPanels, workshop}});
  };
  const ExpertMatrices matrices = workshop.weights.experts_of(workshop.graph, node);
  if (matrices.up != nullptr) add(Stack::Role::kUp, matrices.up);
  add(Stack::Role::kGate, matrices.gate);
  add(Stack::Role::kDown, matrices.down);
  return stacks;
}

class Experts {
 public:
  Experts(const Stage& stage, Workshop& workshop)
      : stage_(stage),
        node_(*stage.node),
        expert_count_(workshop.graph.input_width(node_, 1)),
        stacks_(stacks_of(node_, workshop)),
        choose_(workshop.pipelines.request(Shader::kChoose)),
        group_(workshop.pipelines.request(Shader::kGroup, {group_threads(workshop.adapter)})),
        blend_(workshop.pipelines.request(Shader::kBlend)) {
    require_size(node_, "number of experts", expert_count_, kMostExperts);
    const Adapter& adapter = workshop.adapter;
    const uint32_t hidden_width = stacks_[0].matrix->width;
    const uint64_t row_bytes =
        stride_of(std::max({node_.width, hidden_width, expert_count_, Rounder::kLeastWidth})) * sizeof(float);
    const uint64_t entries =
        std::min<uint64_t>({adapter.range_bytes / row_bytes,
                            adapter.properties.limits.maxComputeWorkGroupCount[0], kMostEntries});
    window_rows_ = std::clamp<uint64_t>(entries / node_.top_k, 1, workshop.limits.max_rows);
    const uint32_t places = window_rows_ * node_.top_k;
    routes_ = workshop.scratch(Scratch::kRoutes, 1, places * kRouteWords).region;
    hidden_ = workshop.scratch(Scratch::kHidden, places, hidden_width);
    results_ = workshop.scratch(Scratch::kResults, places, node_.width);
    rounders_ = {{window_rows_, node_.width, nullptr, workshop}, {places, hidden_width, nullptr, workshop}};
  }

  void operator()(const Pass& pass) const {
    const uint64_t row_flops = uint64_t{6} * node_.top_k * node_.width * stacks_[0].matrix->width;
    // These fill half a tile of each expert. Fewer would take about as long.
    const uint32_t least = expert_count_ * stacks_[0].kernels.least_rows() / 2 / node_.top_k;
    const uint32_t most = std::min(window_rows_, std::max(pass.submission_rows(row_flops), least));
    for (uint32_t first = 0; first < pass.rows.count; first += most)
      record(pass, first, std::min(most, pass.rows.count - first));
  }

 private:
  // What all products take.
  struct Tiles {
    uint32_t entry_count;
    uint32_t expert_rows;  // A little more than an expert has on average, which selects the kernel.
    uint32_t most;
  };

  void record(const Pass& pass, uint32_t first, uint32_t count) const {
    const Value& x = pass.values[stage_.inputs[0]];
    const Value& scores = pass.values[stage_.inputs[1]];
    const Value& y = pass.values[stage_.outputs[0]];
    pass.commands.dispatch(choose_, {{0, scores.rows(first, count)}, {3, routes_, kWritten}},
                           ChooseArguments{expert_count_, scores.stride, node_.top_k, node_.normalize != 0},
                           {count, 1, 1});
    const Tiles tiles = group(pass, count);
    const bool rounds = stacks_[0].kernels.take_halves();
    Value rows = rounds ? rounders_[0].record(pass, x, first, count) : Value{x.rows(first, count), x.stride};
    for (const Stack& stack : stacks_) {
      if (stack.role == Stack::Role::kDown)
        rows = rounds ? rounders_[1].record(pass, hidden_, 0, tiles.entry_count) : hidden_;
      multiply(pass, stack, rows, tiles);
    }
    const ValueId addend = stage_.inputs[2];
    pass.commands.dispatch(blend_,
                           {{0, results_.region},
                            {1, y.rows(first, count), kWritten},
                            {2, pass.rows_or(addend, first, count, routes_)},
                            {3, routes_}},
                           BlendArguments{node_.width, y.stride, node_.top_k, addend != kNoValue},
                           {count, divide_up(node_.width, kBlendColumns), 1});
  }

  Tiles group(const Pass& pass, uint32_t row_count) const {
    const uint32_t entries = row_count * node_.top_k;
    const uint32_t expert_rows = divide_up(entries + entries / 4, expert_count_);
    uint32_t tile_rows = UINT32_MAX;
    for (const Stack& stack : stacks_)
      tile_rows = std::min(tile_rows, stack.kernels.for_rows(expert_rows).rows);
    pass.commands.dispatch(group_, {{3, routes_, kWritten}},
                           GroupArguments{expert_count_, entries, node_.top_k, tile_rows}, {1, 1, 1});
    return {entries, expert_rows, std::min(entries, entries / tile_rows + expert_count_)};
  }

  void multiply(const Pass& pass, const Stack& stack, const Value& x, const Tiles& tiles) const {
    const bool is_down = stack.role == Stack::Role::kDown;
    const Value& y = is_down ? results_ : hidden_;
    const Matrix& matrix = *stack.matrix;
    const ProductKernels::Kernel& kernel = stack.kernels.for_rows(tiles.expert_rows);
    ProductArguments arguments = arguments_for(matrix, x, y);
    arguments.panel_count = matrix.expert_panels();
    arguments.picks_sources = !is_down;
    arguments.activation = static_cast<uint32_t>(activation_of(stack.role));
    arguments.scales_y = stack.role == Stack::Role::kGate && !arguments.is_gated;
    // A tile takes as long however few rows it has.
    pass.commands.spend(uint64_t{2} * tiles.most * kernel.rows * arguments.panel_count * kPanelRows *
                        arguments.depth);
    for (const Matrix::Piece& piece : matrix.pieces) {
      arguments.first_expert = piece.first_panel / matrix.expert_panels();
      arguments.expert_count = piece.panel_count / matrix.expert_panels();
      pass.commands.dispatch(kernel.pipeline,
                             {{0, piece.region},
                              {1, x.region},
                              {2, y.rows(0, tiles.entry_count), kWritten},
                              {3, routes_},
                              {4, routes_},
                              {5, y.rows(0, tiles.entry_count), kWritten}},
                             arguments, {tiles.most, divide_up(matrix.expert_panels(), kernel.panels), 1});
    }
  }

  const Stage& stage_;
  const sdk::Node& node_;
  uint32_t expert_count_;
  std::vector<Stack> stacks_;
  const Pipeline* choose_;
  const Pipeline* group_;
  const Pipeline* blend_;
  uint32_t window_rows_ = 0;  // The most that go together.
  Region routes_;
  // These have a row for each place.
  Value hidden_;
  Value results_;
  std::vector<Rounder> rounders_;  // For the batch's rows, and for `hidden_`.
};

}  // namespace

Operation make_experts(const Stage& stage, Workshop& workshop) { return Experts(stage, workshop); }

}  // namespace aprhost::vulkan
