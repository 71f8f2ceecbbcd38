#include "plugins/backends/cuda/recurrences.hpp"

#include "aprhost/sdk/backend.hpp"

namespace aprhost::cuda {

Recurrences::Recurrences(Context& context) : context_(context) {
  // The plan may run these in another order than the neutral layout has.
  for (const Node& node : context_.graph.nodes) {
    if (context_.graph.cache_kind(node) != sdk::CacheKind::kState) continue;
    const size_t values = context_.graph.cache_values(node);
    states_[&node] = context_.pipeline.states.emplace_back(
        States{context_.memory.allocate<float>(context_.limits.state_count * values), values});
  }
}

void Recurrences::add_convolution(const Stage& stage) {
  const sdk::Tensor& weight = context_.graph.weight(*stage.node, 0);
  Convolution convolution = {context_.buffer(stage.inputs[0]), context_.weights.vector(weight),
                             static_cast<uint32_t>(weight.row_values()), states_.at(stage.node),
                             context_.result_of(stage)};
  if (stage.has_silu) convolution.finish.activation = Activation::kSilu;
  context_.pipeline.launches.emplace_back(
      [convolution](Queue& queue, const Shape& shape, const BatchView& batch) {
        Convolution bound = convolution;
        bound.rows = batch.rows;
        convolve(queue, bound, shape.row_count);
      });
}

void Recurrences::add_delta(const Stage& stage) {
  const Node& node = *stage.node;
  const uint32_t head_count = context_.graph.input_width(node, 3);
  const Delta delta = {.q = context_.buffer(stage.inputs[0]),
                       .k = context_.buffer(stage.inputs[1]),
                       .v = context_.buffer(stage.inputs[2]),
                       .a = context_.buffer(stage.inputs[3]),
                       .b = context_.buffer(stage.inputs[4]),
                       .rate = context_.weights.vector(context_.graph.weight(node, 0)),
                       .bias = context_.weights.vector(context_.graph.weight(node, 1)),
                       .head_count = head_count,
                       .key_head_count = context_.graph.input_width(node, 1) / node.head_size,
                       .key_size = node.head_size,
                       .value_size = node.width / head_count,
                       .scale = node.scale,
                       .epsilon = node.epsilon,
                       .states = states_.at(&node),
                       .out = context_.buffer(stage.outputs[0])};
  context_.pipeline.launches.emplace_back([delta](Queue& queue, const Shape& shape, const BatchView& batch) {
    Delta bound = delta;
    bound.rows = batch.rows;
    gated_delta(queue, bound, shape.row_count);
  });
}

}  // namespace aprhost::cuda
