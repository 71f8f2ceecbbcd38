#include "aprhost/sdk/graph.hpp"

#include <algorithm>

#include "aprhost/sdk/boundary.hpp"

namespace aprhost::sdk {
namespace {

enum Attribute : uint32_t { kEpsilon = 1, kHeadSize = 2, kScale = 4 };

struct Signature {
  std::string_view name;
  size_t inputs;
  size_t least_weights;
  size_t most_weights;
  uint32_t attributes;
};

// In the order of Op.
constexpr Signature kSignatures[] = {
    {"embed", 0, 1, 1, 0},
    {"embed_position", 0, 1, 1, 0},
    {"matmul", 1, 1, 2, 0},
    {"rms_norm", 1, 1, 1, kEpsilon},
    {"layer_norm", 1, 2, 2, kEpsilon},
    {"rope", 1, 1, 1, kHeadSize},
    {"attention", 3, 0, 0, kHeadSize | kScale},
    {"add", 2, 0, 0, 0},
    {"mul", 2, 0, 0, 0},
    {"silu", 1, 0, 0, 0},
    {"gelu_tanh", 1, 0, 0, 0},
};

const Signature& signature(Op op) { return kSignatures[static_cast<size_t>(op)]; }

// The entries point into `node`.
std::vector<aprh_entry> attributes_of(const Node& node) {
  const uint32_t present = signature(node.op).attributes;
  std::vector<aprh_entry> entries;
  if (present & kEpsilon) entries.push_back({to_abi("epsilon"), {APRH_VALUE_F32, 0, 1, &node.epsilon}});
  if (present & kHeadSize) entries.push_back({to_abi("head_size"), {APRH_VALUE_U32, 0, 1, &node.head_size}});
  if (present & kScale) entries.push_back({to_abi("scale"), {APRH_VALUE_F32, 0, 1, &node.scale}});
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
  node.epsilon = given.number("epsilon").value_or(0);
  node.head_size = given.integer("head_size").value_or(0);
  node.scale = given.number("scale").value_or(0);
  for (const aprh_entry& expected : attributes_of(node)) {
    const std::string_view key = view(expected.key);
    if (!given.find(key)) fail(Status::kCannotLoad, "op ", found->name, " needs the attribute '", key, "'");
    given.erase(key);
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

void validate_shapes(const Graph& graph, const Node& node) {
  size_t same_width_inputs = node.inputs.size();
  size_t first_vector = 0;
  switch (node.op) {
    case Op::kEmbed:
    case Op::kEmbedPosition:
      require_weight(graph.weight(node, 0),
                     {std::max<uint64_t>(graph.weight(node, 0).row_count(), 1), node.width});
      return;
    case Op::kMatmul:
      require_weight(graph.weight(node, 0), {node.width, graph.input_width(node, 0)});
      same_width_inputs = 0;
      first_vector = 1;
      break;
    case Op::kRope:
      require(node.head_size != 0 && node.head_size % 2 == 0 && node.width % node.head_size == 0,
              "the width is not a multiple of an even head size");
      require_weight(graph.weight(node, 0), {node.head_size / 2});
      first_vector = 1;
      break;
    case Op::kAttention: {
      const uint32_t kv_width = graph.input_width(node, 1);
      require(node.head_size != 0 && kv_width % node.head_size == 0 && node.width % kv_width == 0 &&
                  graph.input_width(node, 2) == kv_width,
              "the widths of q, k and v do not divide into heads");
      same_width_inputs = 1;
      break;
    }
    default: break;
  }
  for (size_t i = 0; i < same_width_inputs; ++i) {
    require(graph.input_width(node, i) == node.width, "an input has another width");
  }
  for (size_t i = first_vector; i < node.weights.size(); ++i)
    require_weight(graph.weight(node, i), {node.width});
}

}  // namespace

std::string_view op_name(Op op) { return signature(op).name; }

Graph Graph::from_abi(const aprh_graph& abi) {
  Graph graph;
  for (const aprh_node* node : std::span(abi.nodes, abi.node_count))
    graph.nodes.push_back(node_from_abi(*node));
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
