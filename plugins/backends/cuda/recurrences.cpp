#include "plugins/backends/cuda/recurrences.hpp"

#include <algorithm>

#include "aprhost/sdk/backend.hpp"

namespace aprhost::cuda {
namespace {

// Up to here, the one kernel that goes row by row is done sooner than the three that take tiles.
constexpr uint32_t kLongestUntiledRun = 16;

Runs runs_of(const Shape& shape, const BatchView& batch) {
  return {batch.rows, batch.runs, shape.run_count, shape.row_count};
}

}  // namespace

Recurrences::Recurrences(Context& context) : context_(context) {
  // The plan may run these in another order than the neutral layout has.
  for (const Node& node : context_.graph.nodes) {
    if (context_.graph.cache_kind(node) != sdk::CacheKind::kState) continue;
    const size_t values = context_.graph.cache_values(node);
    states_[&node] = context_.pipeline.states.emplace_back(
        States{context_.memory.allocate<float>(context_.limits.state_count * values), values});
  }
}

Convolution Recurrences::convolution_of(const Node& node, ValueId x, bool has_silu) {
  const sdk::Tensor& weight = context_.graph.weight(node, 0);
  return {.x = context_.buffer(x),
          .weights = context_.weights.vector(weight),
          .taps = static_cast<uint32_t>(weight.row_values()),
          .width = node.width,
          .activation = has_silu ? Activation::kSilu : Activation::kNone,
          .states = states_.at(&node)};
}

void Recurrences::add_convolution(const Stage& stage) {
  context_.pipeline.launches.emplace_back(
      [convolution = convolution_of(*stage.node, stage.inputs[0], stage.has_silu),
       out = context_.buffer(stage.outputs[0])](Queue& queue, const Shape& shape, const BatchView& batch) {
        convolve(queue, convolution, runs_of(shape, batch), out);
      });
}

Delta Recurrences::delta_of(const Stage& stage) {
  const Node& node = *stage.node;
  const sdk::Graph& graph = context_.graph;
  const auto columns = [&](size_t input) -> Columns {
    const ValueId value = stage.inputs[input];
    return {context_.buffer(value), stride_of(context_.plan.widths[value]),
            stage.convolution != nullptr ? graph.nodes[node.inputs[input]].offset : 0};
  };
  const uint32_t head_count = graph.input_width(node, 3);
  Delta delta = {.q = columns(0),
                 .k = columns(1),
                 .v = columns(2),
                 .a = context_.buffer(stage.inputs[3]),
                 .b = context_.buffer(stage.inputs[4]),
                 .rate = context_.weights.vector(graph.weight(node, 0)),
                 .bias = context_.weights.vector(graph.weight(node, 1)),
                 .head_count = head_count,
                 .key_head_count = graph.input_width(node, 1) / node.head_size,
                 .key_size = node.head_size,
                 .value_size = node.width / head_count,
                 .scale = node.scale,
                 .epsilon = node.epsilon,
                 .states = states_.at(&node),
                 .out = context_.buffer(stage.outputs[0])};
  if (stage.convolution != nullptr)
    delta.convolution = convolution_of(*stage.convolution, stage.inputs[0], true);
  if (const Node* norm = stage.head_norms[0]) {
    delta.gate = context_.buffer(stage.inputs[5]);
    delta.norm_scale = context_.weights.vector(graph.weight(*norm, 0));
    delta.norm_epsilon = norm->epsilon;
    delta.norm_weight = 1.0F / static_cast<float>(delta.value_size);
  }
  return delta;
}

std::byte* Recurrences::scratch_for_tiles(const Stage& stage, const Delta& delta) {
  const aprh_limits& limits = context_.limits;
  if (limits.reproducible != 0 || limits.max_rows <= kLongestUntiledRun) return nullptr;
  const auto [entry, is_new] = scratch_.try_emplace(delta_scratch_bytes(delta, limits.max_rows));
  if (is_new) entry->second = context_.memory.allocate<std::byte>(entry->first);
  if (context_.memory.stream() == nullptr) return nullptr;
  const bool decays = std::ranges::all_of(context_.graph.weight(*stage.node, 0).decode(),
                                          [](float rate) { return rate <= 0; });
  return decays && load_delta_tiles(context_.memory.stream()->queue(), delta) ? entry->second : nullptr;
}

void Recurrences::add_delta(const Stage& stage) {
  const Delta delta = delta_of(stage);
  auto* arrivals =
      context_.memory.allocate<uint32_t>(size_t{context_.limits.max_sequences} * delta.key_head_count);
  if (context_.memory.stream() != nullptr) load_delta_rows();
  std::byte* tiles = scratch_for_tiles(stage, delta);
  context_.pipeline.launches.emplace_back([=](Queue& queue, const Shape& shape, const BatchView& batch) {
    Delta bound = delta;
    bound.runs = runs_of(shape, batch);
    if (tiles != nullptr && shape.longest_run > kLongestUntiledRun && shape.row_count <= kMostTiledRows) {
      delta_by_tiles(queue, bound, tiles);
    } else {
      delta_by_rows(queue, bound, arrivals);
    }
  });
}

}  // namespace aprhost::cuda
