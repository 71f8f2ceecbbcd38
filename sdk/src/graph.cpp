#include "aprhost/sdk/graph.hpp"

#include <algorithm>

#include "aprhost/sdk/boundary.hpp"
#include "aprhost/sdk/sized.hpp"

namespace aprhost::sdk {
namespace {

// Bit i stands for kAttributes[i].
enum AttributeBit : uint32_t {
  kEpsilon = 1U << 0,
  kScale = 1U << 1,
  kGain = 1U << 2,
  kCap = 1U << 3,
  kHeadSize = 1U << 4,
  kWindow = 1U << 5,
  kOffset = 1U << 6,
  kTopK = 1U << 7,
  kNormalize = 1U << 8,
  kShortLength = 1U << 9,
};

struct Attribute {
  std::string_view key;
  float Node::*number;      // Either this
  uint32_t Node::*integer;  // or this.
};

constexpr Attribute kAttributes[] = {
    {"epsilon", &Node::epsilon, nullptr},     {"scale", &Node::scale, nullptr},
    {"gain", &Node::gain, nullptr},           {"cap", &Node::cap, nullptr},
    {"head_size", nullptr, &Node::head_size}, {"window", nullptr, &Node::window},
    {"offset", nullptr, &Node::offset},       {"top_k", nullptr, &Node::top_k},
    {"normalize", nullptr, &Node::normalize}, {"short_length", nullptr, &Node::short_length},
};

struct Signature {
  std::string_view name;
  size_t inputs;
  size_t least_weights;
  size_t most_weights;
  uint32_t attributes;
  uint32_t optional_attributes = 0;
};

// In the order of Op.
constexpr Signature kSignatures[] = {
    {"embed", 0, 1, 1, 0},
    {"embed_position", 0, 1, 1, 0},
    {"matmul", 1, 1, 2, 0},
    {"rms_norm", 1, 1, 1, kEpsilon},
    {"layer_norm", 1, 2, 2, kEpsilon},
    {"rope", 1, 1, 1, kHeadSize, kGain},
    {"attention", 3, 0, 0, kHeadSize | kScale, kWindow | kCap},
    {"add", 2, 0, 0, 0},
    {"mul", 2, 0, 0, 0},
    {"silu", 1, 0, 0, 0},
    {"gelu_tanh", 1, 0, 0, 0},
    {"sigmoid", 1, 0, 0, 0},
    {"scale", 1, 0, 0, kScale},
    {"softcap", 1, 0, 0, kCap},
    {"slice", 1, 0, 0, 0, kOffset},
    {"experts", 2, 3, 3, kTopK, kNormalize},
    {"convolution", 1, 1, 1, 0},
    {"gated_delta", 5, 2, 2, kHeadSize | kScale | kEpsilon},
    {"long_rope", 1, 2, 2, kHeadSize | kShortLength, kGain},
};

const Signature& signature(Op op) { return kSignatures[static_cast<size_t>(op)]; }

// The entries point into `node`.
std::vector<aprh_entry> attributes_of(const Node& node) {
  const Node plain{};
  std::vector<aprh_entry> entries;
  uint32_t bit = 1;
  for (const auto& [key, number, integer] : kAttributes) {
    const bool is_set = number ? node.*number != plain.*number : node.*integer != plain.*integer;
    if ((signature(node.op).attributes | (is_set ? signature(node.op).optional_attributes : 0)) & bit) {
      entries.push_back({to_abi(key), number ? aprh_value{APRH_VALUE_F32, 0, 1, &(node.*number)}
                                             : aprh_value{APRH_VALUE_U32, 0, 1, &(node.*integer)}});
    }
    bit <<= 1;
  }
  return entries;
}

Node node_from_abi(const aprh_node& abi) {
  const auto* found = std::ranges::find(kSignatures, view(abi.op), &Signature::name);
  if (found == std::end(kSignatures)) fail(Status::kCannotLoad, "unknown op '", view(abi.op), "'");
  Node node{.op = static_cast<Op>(found - kSignatures),
            .name = std::string(view(abi.name)),
            .width = abi.width,
            .inputs = {abi.inputs, abi.inputs + abi.input_count},
            .weights = {abi.weights, abi.weights + abi.weight_count}};

  Metadata given = Metadata::from_abi({abi.attributes, abi.attribute_count});
  uint32_t bit = 1;
  for (const auto& [key, number, integer] : kAttributes) {
    if (((found->attributes | found->optional_attributes) & bit) != 0 && given.find(key)) {
      if (number) node.*number = given.number(key).value_or(0);
      if (integer) node.*integer = given.integer(key).value_or(0);
      given.erase(key);
    } else if ((found->attributes & bit) != 0) {
      fail(Status::kCannotLoad, "op ", found->name, " needs the attribute '", key, "'");
    }
    bit <<= 1;
  }
  if (given.size() != 0) {
    fail(Status::kCannotLoad, "unknown attribute '", given.begin()->key, "' of op ", found->name);
  }
  return node;
}

void require(bool condition, std::string_view problem) {
  if (!condition) fail(Status::kCannotLoad, problem);
}

void require_weight(const Tensor& weight, const Shape& shape) {
  if (weight.shape() != shape) {
    fail(Status::kCannotLoad, "weight '", weight.name(), "' has shape ", to_string(weight.shape()),
         "; expected ", to_string(shape));
  }
  if (weight.type().decode == nullptr || (shape.size() == 1 && weight.type().name != "f32")) {
    fail(Status::kCannotLoad, "weight '", weight.name(), "' has the unsupported type ", weight.type().name);
  }
}

void require_vectors(const Graph& graph, const Node& node, size_t first, uint64_t length) {
  for (size_t i = first; i < node.weights.size(); ++i) require_weight(graph.weight(node, i), {length});
}

void validate_attention(const Graph& graph, const Node& node) {
  const uint32_t kv_width = graph.input_width(node, 1);
  require(node.head_size != 0 && kv_width % node.head_size == 0 && node.width % kv_width == 0 &&
              graph.input_width(node, 2) == kv_width,
          "the widths of q, k and v do not divide into heads");
  require(node.cap >= 0, "the cap is negative");
  const Node& owner = graph.nodes[graph.cache_owner(node)];
  require(owner.window == node.window && owner.head_size == node.head_size,
          "it shares a cache that has another window or head size");
}

void validate_experts(const Graph& graph, const Node& node) {
  const uint64_t count = graph.input_width(node, 1);
  const uint64_t hidden = std::max<uint64_t>(graph.weight(node, 2).row_values(), 1);
  require(node.top_k >= 1 && node.top_k <= count, "top_k is not between 1 and the number of experts");
  require_weight(graph.weight(node, 0), {count, hidden, node.width});
  require_weight(graph.weight(node, 1), {count, hidden, node.width});
  require_weight(graph.weight(node, 2), {count, node.width, hidden});
}

void validate_gated_delta(const Graph& graph, const Node& node) {
  const uint32_t key_width = graph.input_width(node, 0);
  const uint32_t heads = graph.input_width(node, 3);
  require(node.head_size != 0 && key_width % node.head_size == 0 &&
              heads % (key_width / node.head_size) == 0 && node.width % heads == 0 &&
              graph.input_width(node, 1) == key_width && graph.input_width(node, 2) == node.width &&
              graph.input_width(node, 4) == heads,
          "the widths of q, k, v, a and b do not divide into heads");
  require_vectors(graph, node, 0, heads);
}

void validate_shapes(const Graph& graph, const Node& node) {
  const uint64_t length = node.weights.empty() ? 0 : graph.weight(node, 0).row_values();
  size_t same_width_inputs = 1;
  switch (node.op) {
    case Op::kEmbed:
    case Op::kEmbedPosition:
      require_weight(graph.weight(node, 0),
                     {std::max<uint64_t>(graph.weight(node, 0).row_count(), 1), node.width});
      return;
    case Op::kMatmul:
      require_weight(graph.weight(node, 0), {node.width, graph.input_width(node, 0)});
      require_vectors(graph, node, 1, node.width);
      return;
    case Op::kSlice:
      require(uint64_t{node.offset} + node.width <= graph.input_width(node, 0), "it ends after its input");
      return;
    case Op::kGatedDelta: validate_gated_delta(graph, node); return;
    case Op::kRmsNorm:
      require_vectors(graph, node, 0, length != 0 && node.width % length == 0 ? length : node.width);
      break;
    case Op::kLayerNorm: require_vectors(graph, node, 0, node.width); break;
    case Op::kLongRope:
      require(node.short_length == graph.short_length(), "an earlier node has another short_length");
      [[fallthrough]];
    case Op::kRope:
      require(node.head_size != 0 && node.head_size % 2 == 0 && node.width % node.head_size == 0,
              "the width is not a multiple of an even head size");
      require_vectors(graph, node, 0, std::clamp<uint64_t>(length, 1, node.head_size / 2));
      break;
    case Op::kAttention: validate_attention(graph, node); break;
    case Op::kSoftcap: require(node.cap > 0, "the cap is not positive"); break;
    case Op::kExperts: validate_experts(graph, node); break;
    case Op::kConvolution:
      require_weight(graph.weight(node, 0), {node.width, std::max<uint64_t>(length, 2)});
      require(graph.weight(node, 0).type().name == "f32", "its weight is not f32");
      break;
    default: same_width_inputs = node.inputs.size(); break;
  }
  for (size_t i = 0; i < same_width_inputs; ++i) {
    require(graph.input_width(node, i) == node.width, "an input has another width");
  }
}

}  // namespace

std::string_view op_name(Op op) { return signature(op).name; }

Graph Graph::from_abi(const aprh_graph& theirs) {
  const aprh_graph abi = complete(&theirs);
  Graph graph;
  for (const aprh_node* node : std::span(abi.nodes, abi.node_count))
    graph.nodes.push_back(node_from_abi(complete(node)));
  for (const aprh_tensor* weight : std::span(abi.weights, abi.weight_count)) {
    graph.weights.push_back(Tensor::from_abi(*weight));
  }
  graph.validate();
  return graph;
}

void Graph::validate() const {
  require(!nodes.empty(), "the graph has no nodes");
  for (size_t index = 0; index < nodes.size(); ++index) {
    const Node& node = nodes[index];
    with_subject(node.name, [&] {
      const Signature& expected = signature(node.op);
      require(node.width != 0, "the width is zero");
      require(node.inputs.size() == expected.inputs && node.weights.size() >= expected.least_weights &&
                  node.weights.size() <= expected.most_weights,
              "wrong number of inputs or weights");
      for (const uint32_t input : node.inputs) require(input < index, "an input is not an earlier node");
      for (const uint32_t weight : node.weights) require(weight < weights.size(), "a weight does not exist");
      validate_shapes(*this, node);
    });
  }
}

uint32_t Graph::cache_owner(const Node& attention) const {
  // It reads k and v, so it comes after them.
  for (uint32_t index = std::max(attention.inputs[1], attention.inputs[2]) + 1;; ++index) {
    const Node& node = nodes[index];
    if (node.op == Op::kAttention && node.inputs[1] == attention.inputs[1] &&
        node.inputs[2] == attention.inputs[2]) {
      return index;
    }
  }
}

std::optional<CacheKind> Graph::cache_kind(const Node& node) const {
  if (node.op == Op::kConvolution || node.op == Op::kGatedDelta) return CacheKind::kState;
  if (node.op != Op::kAttention || &nodes[cache_owner(node)] != &node) return std::nullopt;
  return node.window != 0 ? CacheKind::kWindowPage : CacheKind::kPage;
}

size_t Graph::cache_values(const Node& node) const {
  if (node.op == Op::kConvolution) return (weight(node, 0).row_values() - 1) * node.width;
  if (node.op == Op::kGatedDelta) return size_t{node.head_size} * node.width;
  return size_t{2} * input_width(node, 1);
}

size_t Graph::cache_values(CacheKind kind) const {
  size_t count = 0;
  for (const Node& node : nodes) {
    if (cache_kind(node) == kind) count += cache_values(node);
  }
  return count;
}

uint32_t Graph::largest_window() const { return std::ranges::max_element(nodes, {}, &Node::window)->window; }

uint32_t Graph::short_length() const {
  const auto rope = std::ranges::find(nodes, Op::kLongRope, &Node::op);
  return rope != nodes.end() ? rope->short_length : UINT32_MAX;
}

AbiGraph::AbiGraph(Graph graph) : graph_(std::move(graph)), weights_(graph_.weights) {
  for (const Node& node : graph_.nodes) {
    const std::vector<aprh_entry>& attributes = attributes_.emplace_back(attributes_of(node));
    nodes_.push_back({sizeof(aprh_node), node.width, to_abi(op_name(node.op)), to_abi(node.name),
                      node.inputs.data(), node.inputs.size(), node.weights.data(), node.weights.size(),
                      attributes.data(), attributes.size()});
  }
  for (const aprh_node& node : nodes_) node_pointers_.push_back(&node);
  abi_ = {sizeof abi_, 0, node_pointers_.data(), nodes_.size(), weights_.data(), graph_.weights.size()};
}

}  // namespace aprhost::sdk
