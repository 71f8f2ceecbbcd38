// Which blocks of a model are worth a sketch. The first inputs lead from the logits to the embedding, and
// each `add` on that way ends a block.
#include <algorithm>
#include <numeric>
#include <set>

#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/precision.hpp"
#include "libs/probe/sketch.hpp"

namespace aprhost::probe {
namespace {

using sdk::Node;
using sdk::Op;

class Blocks {
 public:
  explicit Blocks(const sdk::Graph& model) : model_(model), readers_(model.nodes.size(), Op::kEmbed) {
    for (uint32_t node = model.nodes.size() - 1;; node = model.nodes[node].inputs[0]) {
      stream_.insert(node);
      if (model.nodes[node].op == Op::kAdd) ends_.push_back(node);
      if (model.nodes[node].inputs.empty()) break;
    }
    std::ranges::reverse(ends_);
    for (const Node& node : model.nodes) {
      for (const uint32_t input : node.inputs) readers_[input] = node.op;
    }
  }

  std::vector<Sketch> sketches() const {
    std::vector<Sketch> sketches;
    std::set<std::string> covered;
    for (size_t block = 0; block < std::max<size_t>(ends_.size(), 1); ++block) {
      std::set<size_t> kept = {block};
      bool is_new = false;
      bool has_large_bias = false;
      for (uint32_t index = block == 0 ? 0 : ends_[block - 1] + 1; index < model_.nodes.size(); ++index) {
        if (block_of(index) != block) break;
        const Node& node = model_.nodes[index];
        std::string traits = traits_of(index);
        if (node.op == Op::kAttention) {
          kept.insert(block_of(model_.cache_owner(node)));
          has_large_bias = node.scale != 1 && sdk::needs_f32_cache(model_, node);
          traits += sdk::concat(' ', kept.size(), has_large_bias ? " biased" : "");
        }
        is_new |= covered.insert(std::move(traits)).second;
      }
      if (is_new) sketches.push_back(shrink(model_, only(kept), has_large_bias));
    }
    return sketches;
  }

 private:
  // The output layer comes after the last block.
  size_t block_of(uint32_t node) const { return std::ranges::lower_bound(ends_, node) - ends_.begin(); }

  // What a backend may choose a kernel by.
  std::string traits_of(uint32_t index) const {
    const Node& node = model_.nodes[index];
    std::string traits = sdk::concat(node.head_size, node.window != 0 ? "w" : "", node.cap != 0 ? "c" : "",
                                     node.gain != 1 ? "g" : "", ' ', sdk::op_name(node.op));
    for (const uint32_t weight : node.weights) (traits += ' ') += model_.weights[weight].type().name;
    if (stream_.contains(index)) return traits;
    for (const uint32_t input : node.inputs)
      (traits += '<') += stream_.contains(input) ? "" : sdk::op_name(model_.nodes[input].op);
    return (traits += '>') += sdk::op_name(readers_[index]);
  }

  // The model without its other blocks.
  std::vector<Node> only(const std::set<size_t>& blocks) const {
    const auto source = [&](uint32_t node) {
      // What follows a block's end on the stream, such as a factor, lies in the next block.
      const auto is_left_out = [&] {
        const size_t block = block_of(node);
        const bool is_shared = block == ends_.size() || (block == 0 && node != ends_[0]);
        return stream_.contains(node) && !is_shared && !blocks.contains(block);
      };
      while (is_left_out()) node = model_.nodes[node].inputs[0];
      return node;
    };
    std::set<uint32_t> needed = {static_cast<uint32_t>(model_.nodes.size() - 1)};
    for (auto node = needed.end(); node != needed.begin();) {
      for (const uint32_t input : model_.nodes[*--node].inputs) needed.insert(source(input));
    }
    std::vector<Node> nodes;
    for (const uint32_t index : needed) {
      for (uint32_t& input : nodes.emplace_back(model_.nodes[index]).inputs)
        input = std::distance(needed.begin(), needed.find(source(input)));
    }
    return nodes;
  }

  const sdk::Graph& model_;
  std::set<uint32_t> stream_;   // The residual stream.
  std::vector<uint32_t> ends_;  // By block.
  std::vector<Op> readers_;     // By node: the last op that reads it.
};

}  // namespace

std::vector<Sketch> sketches_of(const sdk::Graph& model) { return Blocks(model).sketches(); }

bool depends_on_position(const std::vector<Node>& nodes) {
  return std::ranges::any_of(nodes, [](const Node& node) {
    return node.head_size != 0 || node.op == Op::kConvolution || node.op == Op::kEmbedPosition;
  });
}

std::string describe(const Sketch& sketch) {
  std::string_view block = "a feed-forward block";
  for (const Node& node : sketch.nodes) {
    if (node.op == Op::kEmbedPosition) block = "positions";
    if (node.op == Op::kAttention || node.op == Op::kExperts || node.op == Op::kGatedDelta)
      block = sdk::op_name(node.op);
  }
  std::set<std::string> types;
  for (const WeightSketch& weight : sketch.weights) {
    if (weight.shape.size() > 1) types.insert(weight.type);
  }
  return sdk::concat(block, " with ", sdk::join(types, "/"));
}

}  // namespace aprhost::probe
