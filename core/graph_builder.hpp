// Builds a graph one op at a time, so that a model reads like its paper.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>

#include "aprhost/sdk/graph.hpp"

namespace aprhost::core {

// The result of a node: [tokens, width].
struct Value {
  uint32_t node;
};

// Each [experts, outputs, inputs].
struct Experts {
  const sdk::Tensor& gate;
  const sdk::Tensor& up;
  const sdk::Tensor& down;
  uint32_t top_k;
  bool normalize;
};

struct GatedDelta {
  Value q, k, v, a, b;
  const sdk::Tensor& rate;
  const sdk::Tensor& bias;
  uint32_t head_size;
  float scale;
  float epsilon;
};

// Weights with one name are one weight: that is how a tied embedding is shared.
class GraphBuilder {
 public:
  // Goes in front of the names of the nodes that follow: "layer.3".
  void set_scope(std::string scope) { scope_ = std::move(scope); }

  Value embed(const sdk::Tensor& table);
  Value embed_position(const sdk::Tensor& table);
  Value matmul(Value x, const sdk::Tensor& weight, const std::optional<sdk::Tensor>& bias = std::nullopt);
  Value rms_norm(Value x, const sdk::Tensor& scale, float epsilon);
  Value layer_norm(Value x, const sdk::Tensor& scale, const sdk::Tensor& bias, float epsilon);
  Value rope(Value x, const sdk::Tensor& frequencies, uint32_t head_size, float gain = 1);
  Value long_rope(Value x, const sdk::Tensor& short_frequencies, const sdk::Tensor& long_frequencies,
                  uint32_t short_length, uint32_t head_size, float gain = 1);
  Value attention(Value q, Value k, Value v, uint32_t head_size, float scale, uint32_t window = 0,
                  float cap = 0);
  Value add(Value a, Value b);
  Value mul(Value a, Value b);
  Value silu(Value x);
  Value gelu_tanh(Value x);
  Value sigmoid(Value x);
  Value scale(Value x, float factor);
  Value softcap(Value x, float cap);
  Value slice(Value x, uint32_t offset, uint32_t width);
  Value experts(Value x, Value scores, const Experts& experts);
  Value convolution(Value x, const sdk::Tensor& weight);
  Value gated_delta(const GatedDelta& delta);

  // The last value made is the logits. Validates the graph.
  sdk::Graph finish() &&;

 private:
  Value append(sdk::Node node);
  uint32_t intern(const sdk::Tensor& weight);
  uint32_t width(Value x) const { return graph_.nodes[x.node].width; }

  sdk::Graph graph_;
  std::unordered_map<std::string, uint32_t> weight_indexes_;
  std::string scope_;
};

}  // namespace aprhost::core
