#include "aprhost/sdk/precision.hpp"

#include <algorithm>
#include <cmath>

namespace aprhost::sdk {
namespace {

// Scores that are not divided by the root of the head size, as in Gemma 4, can be very sharp.
bool is_unscaled_attention(const Node& node) { return node.op == Op::kAttention && node.scale == 1; }

// In a few layers of Qwen2.5 the keys are small differences on top of a bias of a hundred or more.
bool has_large_key_bias(const Graph& graph, const Node& attention) {
  constexpr float kLargeBias = 32;
  const Node* keys = &graph.nodes[attention.inputs[1]];
  if (keys->op == Op::kRope || keys->op == Op::kLongRope) keys = &graph.nodes[keys->inputs[0]];
  return keys->op == Op::kMatmul && keys->weights.size() == 2 &&
         std::ranges::any_of(graph.weight(*keys, 1).decode(),
                             [](float bias) { return std::abs(bias) > kLargeBias; });
}

}  // namespace

bool amplifies_errors(const Graph& graph) { return std::ranges::any_of(graph.nodes, is_unscaled_attention); }

bool needs_f32_cache(const Graph& graph, const Node& attention) {
  const Node& owner = graph.nodes[graph.cache_owner(attention)];
  return is_unscaled_attention(owner) || has_large_key_bias(graph, owner);
}

}  // namespace aprhost::sdk
