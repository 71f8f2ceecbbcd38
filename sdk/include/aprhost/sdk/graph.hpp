// The model graph in C++. aprhost/abi/graph.h defines what each op computes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "aprhost/abi/backend.h"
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
  kSigmoid,
  kScale,
  kSoftcap,
  kSlice,
  kExperts,
  kConvolution,
  kGatedDelta,
  kLongRope,
};

enum class CacheKind : uint32_t {
  kPage = APRH_CACHE_PAGE,
  kWindowPage = APRH_CACHE_WINDOW_PAGE,
  kState = APRH_CACHE_STATE,
};

std::string_view op_name(Op op);

struct Node {
  Op op;
  std::string name;
  uint32_t width;
  std::vector<uint32_t> inputs;   // Earlier nodes.
  std::vector<uint32_t> weights;  // Indexes into Graph::weights.
  // Attributes. Those that the node does not have keep these values.
  float epsilon = 0;
  uint32_t head_size = 0;
  float scale = 0;
  float gain = 1;
  float cap = 0;
  uint32_t window = 0;
  uint32_t offset = 0;
  uint32_t top_k = 0;
  uint32_t normalize = 0;
  uint32_t short_length = 0;
};

struct Graph {
  // Borrows the weights. Refuses an unknown op, attribute or type, and validates the rest.
  static Graph from_abi(const aprh_graph& graph);

  // Throws kCannotLoad unless every node has inputs and weights of the shapes that its op needs.
  void validate() const;

  const Tensor& weight(const Node& node, size_t index) const { return weights[node.weights[index]]; }
  uint32_t input_width(const Node& node, size_t index) const { return nodes[node.inputs[index]].width; }
  uint32_t vocabulary_size() const { return nodes.back().width; }

  // The first attention node with the k and v of this one: the node whose cache it reads.
  uint32_t cache_owner(const Node& attention) const;
  // Empty unless the node has a cache of its own.
  std::optional<CacheKind> cache_kind(const Node& node) const;
  // The floats in the neutral layout for one position, or for one state: of such a node, or of all of a kind.
  size_t cache_values(const Node& node) const;
  size_t cache_values(CacheKind kind) const;
  // Zero if no node has a window.
  uint32_t largest_window() const;
  // The most tokens of a sequence that takes long_rope's short frequencies. UINT32_MAX without that op.
  uint32_t short_length() const;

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
