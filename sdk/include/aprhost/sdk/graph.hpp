// The model graph in C++. aprhost/abi/graph.h defines what each op computes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "aprhost/abi/graph.h"
#include "aprhost/sdk/metadata.hpp"
#include "aprhost/sdk/tensor.hpp"

namespace aprhost::sdk {

enum class Op {
  kEmbed,
  kEmbedPosition,
  kMatmul,
  kRmsNorm,
  kLayerNorm,
  kRope,
  kAttention,
  kAdd,
  kMul,
  kSilu,
  kGeluTanh,
};

std::string_view op_name(Op op);

struct Node {
  Op op;
  std::string name;
  uint32_t width;
  std::vector<uint32_t> inputs;   // Earlier nodes.
  std::vector<uint32_t> weights;  // Indexes into Graph::weights.
  // Attributes. Those that the op does not have are zero.
  float epsilon = 0;
  uint32_t head_size = 0;
  float scale = 0;
};

struct Graph {
  // Borrows the weights. Refuses an unknown op, attribute or type, and validates the rest.
  static Graph from_abi(const aprh_graph& graph);

  // Throws kCannotLoad unless every node has inputs and weights of the shapes that its op needs.
  void validate() const;

  const Tensor& weight(const Node& node, size_t index) const { return weights[node.weights[index]]; }
  uint32_t input_width(const Node& node, size_t index) const { return nodes[node.inputs[index]].width; }
  uint32_t vocabulary_size() const { return nodes.back().width; }

  std::vector<Node> nodes;
  std::vector<Tensor> weights;
};

// A graph together with its description for the ABI.
class AbiGraph {
 public:
  explicit AbiGraph(Graph graph);

  const aprh_graph* get() const { return &abi_; }
  const Graph& graph() const { return graph_; }

 private:
  Graph graph_;
  AbiTensors weights_;
  std::vector<std::vector<aprh_entry>> attributes_;
  std::vector<aprh_node> nodes_;
  std::vector<const aprh_node*> node_pointers_;
  aprh_graph abi_;
};

}  // namespace aprhost::sdk
