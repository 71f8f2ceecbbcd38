#include "plugins/backends/cuda/context.hpp"

#include "aprhost/sdk/threads.hpp"

namespace aprhost::cuda {

Context::Context(const sdk::Graph& whole, const aprh_limits& most, Memory& device)
    : graph(whole),
      limits(most),
      memory(device),
      plan(whole, [](size_t width) -> size_t { return stride_of(width); },
           {.head_norms = true, .norm_addends = true, .around_delta = true}),
      weights(device, most.thread_count != 0 ? most.thread_count : sdk::available_threads()) {}

float* Context::allocate_value(uint32_t row_count, size_t width) {
  return memory.allocate<float>(size_t{row_count} * stride_of(width));
}

float* Context::buffer(ValueId value) {
  if (value == kNoValue) return nullptr;
  const bool shared = value < plan.logits;
  const auto [entry, is_new] = buffers_.try_emplace({shared, shared ? plan.offsets[value] : value});
  if (is_new) entry->second = allocate_value(limits.max_rows, plan.widths[value]);
  return entry->second;
}

Input Context::input(ValueId value, const Node* norm) {
  Input made = {buffer(value), static_cast<uint32_t>(plan.widths[value])};
  if (norm == nullptr) return made;
  made.norm_scale = weights.vector(graph.weight(*norm, 0));
  made.norm_bias = bias_of(*norm);
  made.epsilon = norm->epsilon;
  return made;
}

const float* Context::bias_of(const Node& node) {
  return node.weights.size() == 2 ? weights.vector(graph.weight(node, 1)) : nullptr;
}

Finish Context::result_of(const Stage& stage, ValueId addend) {
  return {
      .width = stage.node->width, .distance = 1, .residual = buffer(addend), .out = buffer(stage.outputs[0])};
}

}  // namespace aprhost::cuda
