#include "core/graph_builder.hpp"

#include "aprhost/sdk/error.hpp"

namespace aprhost::core {

using sdk::Op;

Value GraphBuilder::embed(const sdk::Tensor& table) {
  return append(
      {.op = Op::kEmbed, .width = static_cast<uint32_t>(table.row_values()), .weights = {intern(table)}});
}

Value GraphBuilder::embed_position(const sdk::Tensor& table) {
  return append({.op = Op::kEmbedPosition,
                 .width = static_cast<uint32_t>(table.row_values()),
                 .weights = {intern(table)}});
}

Value GraphBuilder::matmul(Value x, const sdk::Tensor& weight, const std::optional<sdk::Tensor>& bias) {
  sdk::Node node{.op = Op::kMatmul,
                 .width = static_cast<uint32_t>(weight.row_count()),
                 .inputs = {x.node},
                 .weights = {intern(weight)}};
  if (bias) node.weights.push_back(intern(*bias));
  return append(std::move(node));
}

Value GraphBuilder::rms_norm(Value x, const sdk::Tensor& scale, float epsilon) {
  return append({.op = Op::kRmsNorm,
                 .width = width(x),
                 .inputs = {x.node},
                 .weights = {intern(scale)},
                 .epsilon = epsilon});
}

Value GraphBuilder::layer_norm(Value x, const sdk::Tensor& scale, const sdk::Tensor& bias, float epsilon) {
  return append({.op = Op::kLayerNorm,
                 .width = width(x),
                 .inputs = {x.node},
                 .weights = {intern(scale), intern(bias)},
                 .epsilon = epsilon});
}

Value GraphBuilder::rope(Value x, const sdk::Tensor& frequencies, uint32_t head_size, float gain) {
  return append({.op = Op::kRope,
                 .width = width(x),
                 .inputs = {x.node},
                 .weights = {intern(frequencies)},
                 .head_size = head_size,
                 .gain = gain});
}

Value GraphBuilder::long_rope(Value x, const sdk::Tensor& short_frequencies,
                              const sdk::Tensor& long_frequencies, uint32_t short_length, uint32_t head_size,
                              float gain) {
  return append({.op = Op::kLongRope,
                 .width = width(x),
                 .inputs = {x.node},
                 .weights = {intern(short_frequencies), intern(long_frequencies)},
                 .head_size = head_size,
                 .gain = gain,
                 .short_length = short_length});
}

Value GraphBuilder::attention(Value q, Value k, Value v, uint32_t head_size, float scale, uint32_t window,
                              float cap) {
  return append({.op = Op::kAttention,
                 .width = width(q),
                 .inputs = {q.node, k.node, v.node},
                 .head_size = head_size,
                 .scale = scale,
                 .cap = cap,
                 .window = window});
}

Value GraphBuilder::add(Value a, Value b) {
  return append({.op = Op::kAdd, .width = width(a), .inputs = {a.node, b.node}});
}

Value GraphBuilder::mul(Value a, Value b) {
  return append({.op = Op::kMul, .width = width(a), .inputs = {a.node, b.node}});
}

Value GraphBuilder::silu(Value x) { return append({.op = Op::kSilu, .width = width(x), .inputs = {x.node}}); }

Value GraphBuilder::gelu_tanh(Value x) {
  return append({.op = Op::kGeluTanh, .width = width(x), .inputs = {x.node}});
}

Value GraphBuilder::sigmoid(Value x) {
  return append({.op = Op::kSigmoid, .width = width(x), .inputs = {x.node}});
}

Value GraphBuilder::scale(Value x, float factor) {
  return append({.op = Op::kScale, .width = width(x), .inputs = {x.node}, .scale = factor});
}

Value GraphBuilder::softcap(Value x, float cap) {
  return append({.op = Op::kSoftcap, .width = width(x), .inputs = {x.node}, .cap = cap});
}

Value GraphBuilder::slice(Value x, uint32_t offset, uint32_t width) {
  return append({.op = Op::kSlice, .width = width, .inputs = {x.node}, .offset = offset});
}

Value GraphBuilder::experts(Value x, Value scores, const Experts& experts) {
  return append({.op = Op::kExperts,
                 .width = width(x),
                 .inputs = {x.node, scores.node},
                 .weights = {intern(experts.gate), intern(experts.up), intern(experts.down)},
                 .top_k = experts.top_k,
                 .normalize = experts.normalize});
}

Value GraphBuilder::convolution(Value x, const sdk::Tensor& weight) {
  return append({.op = Op::kConvolution, .width = width(x), .inputs = {x.node}, .weights = {intern(weight)}});
}

Value GraphBuilder::gated_delta(const GatedDelta& delta) {
  return append({.op = Op::kGatedDelta,
                 .width = width(delta.v),
                 .inputs = {delta.q.node, delta.k.node, delta.v.node, delta.a.node, delta.b.node},
                 .weights = {intern(delta.rate), intern(delta.bias)},
                 .epsilon = delta.epsilon,
                 .head_size = delta.head_size,
                 .scale = delta.scale});
}

sdk::Graph GraphBuilder::finish() && {
  graph_.validate();
  return std::move(graph_);
}

Value GraphBuilder::append(sdk::Node node) {
  node.name = sdk::concat(scope_, scope_.empty() ? "" : ".", sdk::op_name(node.op));
  graph_.nodes.push_back(std::move(node));
  return {static_cast<uint32_t>(graph_.nodes.size() - 1)};
}

uint32_t GraphBuilder::intern(const sdk::Tensor& weight) {
  const auto [entry, is_new] = weight_indexes_.try_emplace(weight.name(), graph_.weights.size());
  if (is_new) graph_.weights.push_back(weight);
  return entry->second;
}

}  // namespace aprhost::core
