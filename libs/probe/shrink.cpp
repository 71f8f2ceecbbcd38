// The widths of a sketch, and sizes of weights that keep its values near 1: there no fault hides, and no
// rounding error grows.
#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "libs/probe/sketch.hpp"

namespace aprhost::probe {
namespace {

using sdk::Node;
using sdk::Op;
using Fill = WeightSketch::Fill;

constexpr uint32_t kLargestBlock = 256;
constexpr uint32_t kMostHeadsWidth = 1024;
constexpr uint32_t kMostExperts = 8;
constexpr uint32_t kMostChosenExperts = 3;
constexpr uint32_t kWindow = 40;
constexpr float kEmbeddingSize = 0.4F;  // Less than a block adds to it.
constexpr float kScoreSize = 1.5F;      // Of attention: some positions stand out.
constexpr float kCap = 2;

uint32_t shortened(uint32_t width, uint32_t least) { return std::min(width, least + width % kLargestBlock); }

class Shrinker {
 public:
  Shrinker(const sdk::Graph& model, std::vector<Node> nodes, bool has_large_bias)
      : model_(model),
        real_(std::move(nodes)),
        has_large_bias_(has_large_bias),
        least_width_(depends_on_position(real_) ? kLargestBlock : 2 * kLargestBlock),
        sketch_{real_},
        sizes_(real_.size(), 1),
        is_key_(real_.size()),
        sliced_widths_(real_.size()) {}

  Sketch sketch() && {
    for (Node& node : sketch_.nodes) node.width = 0;
    sketch_.nodes.back().width = kSketchVocabulary;
    for (size_t index = real_.size(); index-- > 0;) {
      set_attributes(sketch_.nodes[index]);
      set_input_widths(index);
      set_input_sizes(index);
    }
    for (size_t index = 0; index < real_.size(); ++index) {
      Node& node = sketch_.nodes[index];
      node.name = sdk::op_name(node.op);
      if (node.op == Op::kSlice) node.offset = width(node, 0) - node.offset;
      for (size_t i = 0; i < node.weights.size(); ++i) {
        const auto [place, is_new] = weight_indexes_.emplace(real_[index].weights[i], sketch_.weights.size());
        if (is_new) sketch_.weights.push_back(weight_of(index, i));
        node.weights[i] = place->second;
      }
    }
    return std::move(sketch_);
  }

 private:
  uint32_t& width(const Node& node, size_t input) { return sketch_.nodes[node.inputs[input]].width; }
  uint32_t real_width(const Node& node, size_t input) const { return real_[node.inputs[input]].width; }

  // Of attention or gated_delta: the heads of keys that it has, and that it keeps. The next product still
  // gets whole blocks.
  std::pair<uint32_t, uint32_t> key_heads(const Node& real) const {
    const uint32_t all = real_width(real, 1) / real.head_size;
    const uint32_t group_width = real.width / all;
    uint32_t kept = std::min(all, 2 * group_width <= kMostHeadsWidth ? 2U : 1U);
    while (kept * group_width % std::gcd(real.width, kLargestBlock) != 0) ++kept;
    return {all, kept};
  }

  // The width that heads give a value, or zero if it may have any.
  uint32_t width_of_heads(const Node& real) const {
    if (real.op == Op::kAttention || real.op == Op::kGatedDelta) {
      const auto [all, kept] = key_heads(real);
      return real.width / all * kept;
    }
    if (real.op == Op::kMatmul || real.op == Op::kSlice) return 0;
    uint32_t found = 0;
    for (const uint32_t input : real.inputs) found = std::max(found, width_of_heads(real_[input]));
    return found;
  }

  void set_attributes(Node& node) const {
    if (node.epsilon != 0) node.epsilon = 1e-5F;
    // A head of gated_delta is about 0.7 / head_size, but can be next to nothing. This keeps its norm from
    // blowing rounding errors up.
    if (node.op == Op::kRmsNorm && real_[node.inputs[0]].op == Op::kGatedDelta)
      node.epsilon = std::pow(0.7F / real_[node.inputs[0]].head_size, 2.0F);
    if (node.gain != 1) node.gain = 1.25F;
    if (node.cap != 0) node.cap = kCap;
    if (node.window != 0) node.window = kWindow;
    if (node.short_length != 0) node.short_length = kWindow;
    if (node.op == Op::kScale) node.scale = 0.75F;
    node.top_k = std::min(node.top_k, kMostChosenExperts);
  }

  void set_input_widths(size_t index) {
    const Node& real = real_[index];
    Node& node = sketch_.nodes[index];
    // What other layers had of it is gone, but it may come from a table of whole blocks.
    if (sliced_widths_[index] != 0 && sliced_widths_[index] < real.width) {
      const uint32_t block = std::gcd(real.width, kLargestBlock);
      node.width = (node.width + block - 1) / block * block;
    }
    if (node.op == Op::kMatmul) {
      const uint32_t of_heads = width_of_heads(real_[node.inputs[0]]);
      width(node, 0) = of_heads != 0 ? of_heads : shortened(real_width(node, 0), least_width_);
    } else if (node.op == Op::kSlice) {
      node.offset = width(node, 0) += node.width;  // From the end, until all slices are known.
      sliced_widths_[node.inputs[0]] += real.width;
    } else if (node.op == Op::kAttention || node.op == Op::kGatedDelta) {
      const auto [all, kept] = key_heads(real);
      for (size_t i = 0; i < node.inputs.size(); ++i) width(node, i) = real_width(node, i) / all * kept;
    } else {
      for (size_t i = 0; i < node.inputs.size(); ++i) width(node, i) = node.width;
      if (node.op == Op::kExperts) width(node, 1) = std::min(real_width(node, 1), kMostExperts);
    }
  }

  // A size is handed back until a norm or a product can give it.
  void set_input_sizes(size_t index) {
    const Node& node = sketch_.nodes[index];
    if (node.op == Op::kAttention) {
      sizes_[node.inputs[0]] = kScoreSize / (node.scale * std::sqrt(node.head_size));
      is_key_[node.inputs[1]] = true;
    } else if (node.op == Op::kRope || node.op == Op::kLongRope) {
      sizes_[node.inputs[0]] = sizes_[index] / node.gain;
      is_key_[node.inputs[0]] = is_key_[index];
    } else if (node.op == Op::kMatmul && node.weights[0] == real_[0].weights[0]) {
      sizes_[node.inputs[0]] = 1 / (kEmbeddingSize * std::sqrt(width(node, 0)));  // A tied embedding.
    }
  }

  WeightSketch weight_of(size_t index, size_t which) {
    const Node& node = sketch_.nodes[index];
    const sdk::Tensor& real = model_.weight(real_[index], which);
    const std::string type(real.type().name);
    const float size = sizes_[index];
    const auto product = [&](sdk::Shape shape, float result) -> WeightSketch {
      return {type, shape, Fill::kRandom, result / std::sqrt(static_cast<float>(shape.back()))};
    };
    switch (node.op) {
      case Op::kEmbed: return {type, {kSketchVocabulary, node.width}, Fill::kRandom, kEmbeddingSize};
      case Op::kEmbedPosition: return {type, {kSketchPositions, node.width}, Fill::kRandom, kEmbeddingSize};
      case Op::kMatmul:
        if (which == 0) return product({node.width, width(node, 0)}, size);
        return {type,
                {node.width},
                has_large_bias_ && is_key_[index] ? Fill::kLargeBias : Fill::kRandom,
                size / 2};
      case Op::kRmsNorm:
      case Op::kLayerNorm: {
        const bool has_groups = real.row_values() < real_[index].width && node.width % real.row_values() == 0;
        const sdk::Shape shape = {has_groups ? real.row_values() : node.width};
        return which == 0 ? WeightSketch{type, shape, Fill::kPositive, size}
                          : WeightSketch{type, shape, Fill::kRandom, size / 2};
      }
      case Op::kExperts: {
        const uint64_t hidden = shortened(model_.weight(real_[index], 2).row_values(), kLargestBlock);
        // The mean of several experts is smaller than each.
        return which < 2 ? product({width(node, 1), hidden, node.width}, 1)
                         : product({width(node, 1), node.width, hidden}, 2);
      }
      case Op::kConvolution: return product({node.width, real.row_values()}, 1);
      case Op::kGatedDelta:
        return which == 0 ? WeightSketch{type, {width(node, 3)}, Fill::kPositive, -0.1F}
                          : WeightSketch{type, {width(node, 3)}, Fill::kRandom, 0.5F};
      default: return {type, real.shape(), Fill::kFrequencies, which == 0 ? 1 : 0.5F};
    }
  }

  const sdk::Graph& model_;
  std::vector<Node> real_;
  bool has_large_bias_;
  uint32_t least_width_;  // Larger where few rows of `reference` say all.
  Sketch sketch_;
  std::vector<float> sizes_;  // By node.
  std::vector<bool> is_key_;
  std::vector<uint32_t> sliced_widths_;          // How much of its real width the slices take.
  std::map<uint32_t, uint32_t> weight_indexes_;  // By those of the model.
};

}  // namespace

Sketch shrink(const sdk::Graph& model, std::vector<Node> nodes, bool has_large_bias) {
  return Shrinker(model, std::move(nodes), has_large_bias).sketch();
}

}  // namespace aprhost::probe
