#include "plugins/backends/shared/plan.hpp"

#include <algorithm>
#include <map>
#include <optional>
#include <span>
#include <utility>

#include "plugins/backends/shared/delta.hpp"

namespace aprhost::backends {
namespace {

using sdk::Node;
using sdk::Op;
using Kind = Stage::Kind;

// Of the ops that are neither a product nor attention.
Kind kind_of(Op op) {
  switch (op) {
    case Op::kEmbed:
    case Op::kEmbedPosition: return Kind::kLookup;
    case Op::kRmsNorm:
    case Op::kLayerNorm: return Kind::kNorm;
    case Op::kRope:
    case Op::kLongRope: return Kind::kRope;
    case Op::kExperts: return Kind::kExperts;
    case Op::kConvolution: return Kind::kConvolve;
    case Op::kGatedDelta: return Kind::kDelta;
    default: return Kind::kCombine;
  }
}

bool writes_cache(Kind kind) {
  return kind == Kind::kStore || kind == Kind::kConvolve || kind == Kind::kDelta;
}

// Finds the patterns. A node is absorbed into another only if that is its one reader.
class Fuser {
 public:
  Fuser(const sdk::Graph& graph, Fusions fusions)
      : graph_(graph),
        fusions_(fusions),
        readers_(graph.nodes.size()),
        absorbed_(graph.nodes.size()),
        projections_(graph.nodes.size()) {
    for (const Node& node : graph.nodes) {
      widths_.push_back(node.width);
      const size_t input_count = shares_cache(node) ? 1 : node.inputs.size();
      for (size_t i = 0; i < input_count; ++i) ++readers_[node.inputs[i]];
    }
    // Backwards, so that the longest pattern wins.
    for (ValueId value = graph.nodes.size(); value-- > 0;) {
      if (!absorbed_[value]) absorb_into(value);
    }
    for (ValueId value = 0; value < graph.nodes.size(); ++value) {
      if (!absorbed_[value]) emit(value);
    }
    fuse_norms();
    if (writes_cache(stages_.back().kind)) copy_logits();
  }

  std::vector<Stage> take_stages() { return std::move(stages_); }
  std::vector<size_t> take_widths() { return std::move(widths_); }

 private:
  const Node& node(ValueId value) const { return graph_.nodes[value]; }
  bool is_private(ValueId value, Op op) const { return readers_[value] == 1 && node(value).op == op; }
  bool shares_cache(const Node& root) const { return root.op == Op::kAttention && !graph_.cache_kind(root); }
  // Of a norm, the elements of a group. Of a rope, the frequencies.
  size_t weight_length(const Node& root) const { return graph_.weight(root, 0).row_values(); }

  // matmul, activation(matmul), either of those times a matmul, or any of those plus a value.
  std::optional<Projection> match(ValueId value, int depth = 0) const {
    const Node& root = node(value);
    if (depth > 0 && readers_[value] != 1) return std::nullopt;
    if (root.op == Op::kMatmul) return Projection{.main = &root};
    if (activation_of(root) != Activation::kNone && is_private(root.inputs[0], Op::kMatmul)) {
      return Projection{&node(root.inputs[0]), activation_of(root), parameter_of(root)};
    }
    if (!(root.op == Op::kAdd && depth == 0) && !(root.op == Op::kMul && depth < 2)) return std::nullopt;
    for (const size_t side : {0, 1}) {
      std::optional<Projection> found = match(root.inputs[side], root.op == Op::kAdd ? 1 : 2);
      const ValueId other = root.inputs[1 - side];
      if (!found) continue;
      if (root.op == Op::kAdd) {
        found->addend = other;
        return found;
      }
      if (is_private(other, Op::kMatmul) && node(other).inputs[0] == found->main->inputs[0] &&
          &graph_.weight(node(other), 0).type() == &graph_.weight(*found->main, 0).type()) {
        found->factor = &node(other);
        return found;
      }
    }
    return std::nullopt;
  }

  void absorb_tree(ValueId value, ValueId addend) {
    if (node(value).op == Op::kMatmul) return;
    for (const ValueId input : node(value).inputs) {
      if (input == addend) continue;
      absorbed_[input] = true;
      absorb_tree(input, addend);
    }
  }

  // Attention takes in the rope of q and of k, and before that a norm of each head.
  void absorb_into_heads(const Node& attention) {
    for (size_t i = 0; i < (shares_cache(attention) ? 1 : 3); ++i) {
      ValueId input = attention.inputs[i];
      if (i != 2 && readers_[input] == 1 && kind_of(node(input).op) == Kind::kRope &&
          node(input).head_size == attention.head_size) {
        absorbed_[input] = true;
        input = node(input).inputs[0];
      }
      if (fusions_.head_norms && is_private(input, Op::kRmsNorm) &&
          weight_length(node(input)) == attention.head_size) {
        absorbed_[input] = true;
      }
    }
  }

  bool takes_addend(ValueId value) const {
    return is_private(value, Op::kExperts) || (fusions_.norm_addends && is_private(value, Op::kRmsNorm));
  }

  // q, k and v may be adjacent slices of a convolution with a silu.
  void absorb_into_delta(const Node& delta) {
    if (node(delta.inputs[0]).op != Op::kSlice) return;
    const ValueId mixed = node(delta.inputs[0]).inputs[0];
    uint32_t offset = 0;
    for (const ValueId part : std::span(delta.inputs).first(3)) {
      if (!is_private(part, Op::kSlice) || node(part).inputs[0] != mixed || node(part).offset != offset)
        return;
      offset += node(part).width;
    }
    if (offset != node(mixed).width || readers_[mixed] != 3 || node(mixed).op != Op::kSilu) return;
    const ValueId convolution = node(mixed).inputs[0];
    if (!is_private(convolution, Op::kConvolution) || weight_length(node(convolution)) != kDeltaTaps) return;
    for (const ValueId value : {delta.inputs[0], delta.inputs[1], delta.inputs[2], mixed, convolution})
      absorbed_[value] = true;
  }

  // One factor may be a norm of each head of a gated_delta.
  void absorb_into_gate(const Node& mul) {
    for (const ValueId norm : mul.inputs) {
      if (!is_private(norm, Op::kRmsNorm) || !is_private(node(norm).inputs[0], Op::kGatedDelta)) continue;
      const Node& delta = node(node(norm).inputs[0]);
      const size_t size = weight_length(node(norm));
      if (size != delta.width / graph_.input_width(delta, 3) || size > kDeltaNormSize) continue;
      absorbed_[norm] = absorbed_[node(norm).inputs[0]] = true;
      return absorb_into_delta(delta);
    }
  }

  void absorb_into(ValueId value) {
    const Node& root = node(value);
    if (root.op == Op::kAttention) {
      absorb_into_heads(root);
    } else if (const std::optional<Projection> projection = match(value)) {
      projections_[value] = *projection;
      projections_[value].out = value;
      absorb_tree(value, projection->addend);
    } else if (root.op == Op::kAdd) {
      const ValueId term = root.inputs[takes_addend(root.inputs[1]) ? 1 : 0];
      if (takes_addend(term)) absorbed_[term] = true;
    } else if (root.op == Op::kSilu && is_private(root.inputs[0], Op::kConvolution)) {
      absorbed_[root.inputs[0]] = true;
    } else if (fusions_.around_delta && root.op == Op::kGatedDelta) {
      absorb_into_delta(root);
    } else if (fusions_.around_delta && root.op == Op::kMul) {
      absorb_into_gate(root);
    } else if (fusions_.delta_slices && root.op == Op::kGatedDelta) {
      for (const ValueId part : std::span(root.inputs).first(3))
        absorbed_[part] = is_private(part, Op::kSlice);
    }
  }

  // All ropes with the same frequencies and gain share a table.
  ValueId angles_of(const Node& rope) {
    const auto [entry, is_new] = angles_.try_emplace({rope.weights, rope.gain}, widths_.size());
    if (is_new) {
      widths_.push_back(2 * weight_length(rope));
      stages_.push_back({Kind::kAngles, &rope, {}, {entry->second}});
    }
    return entry->second;
  }

  // An input of attention before what that has absorbed.
  struct Heads {
    ValueId value;
    ValueId angles = kNoValue;
    const Node* norm = nullptr;
  };

  Heads heads_of(ValueId value) {
    Heads heads = {value};
    for (; absorbed_[heads.value]; heads.value = node(heads.value).inputs[0]) {
      const Node& step = node(heads.value);
      if (kind_of(step.op) == Kind::kRope) heads.angles = angles_of(step);
      if (step.op == Op::kRmsNorm) heads.norm = &step;
    }
    return heads;
  }

  void emit_attention(ValueId value) {
    const Node& root = node(value);
    const Heads q = heads_of(root.inputs[0]);
    if (!shares_cache(root)) {
      const Heads k = heads_of(root.inputs[1]);
      const Heads v = heads_of(root.inputs[2]);
      stages_.push_back({Kind::kStore, &root, {k.value, k.angles, v.value}, {}, {}, {k.norm, v.norm}});
    }
    stages_.push_back({Kind::kAttend, &root, {q.value, q.angles}, {value}, {}, {q.norm}});
  }

  void emit_delta(const Node& delta, ValueId out, const Node* norm = nullptr, ValueId gate = kNoValue) {
    Stage stage = {Kind::kDelta, &delta, delta.inputs, {out}, {}, {norm}};
    stage.inputs.push_back(gate);
    for (size_t i = 0; fusions_.delta_slices && i < stage.first_columns.size(); ++i) {
      if (!absorbed_[delta.inputs[i]]) continue;
      stage.inputs[i] = node(delta.inputs[i]).inputs[0];
      stage.first_columns[i] = node(delta.inputs[i]).offset;
    }
    if (fusions_.around_delta && absorbed_[delta.inputs[0]]) {
      const Node& silu = node(node(delta.inputs[0]).inputs[0]);
      stage.convolution = &node(silu.inputs[0]);
      std::fill_n(stage.inputs.begin(), 3, stage.convolution->inputs[0]);
    }
    stages_.push_back(std::move(stage));
  }

  // Projections of one value run together, unless one has to wait for its addend. The logits come last.
  void emit(const Projection& projection) {
    const ValueId x = projection.main->inputs[0];
    const auto [entry, is_new] = multiplies_.try_emplace(x, stages_.size());
    if (is_new || projection.addend != kNoValue || projection.out == graph_.nodes.size() - 1) {
      entry->second = stages_.size();
      stages_.push_back({Kind::kMultiply, nullptr, {x, projection.addend}});
    }
    stages_[entry->second].projections.push_back(projection);
    stages_[entry->second].outputs.push_back(projection.out);
  }

  void emit(ValueId value) {
    const Node& root = node(value);
    if (projections_[value].main != nullptr) return emit(projections_[value]);
    if (root.op == Op::kAttention) return emit_attention(value);
    if (root.op == Op::kGatedDelta) return emit_delta(root, value);
    // An add, a mul or a silu may stand for the node that it has absorbed.
    const auto inner = std::ranges::find_if(root.inputs, [&](ValueId input) { return absorbed_[input]; });
    const bool has_inner = inner != root.inputs.end();
    const Node& main = has_inner ? node(*inner) : root;
    const auto other = [&] { return root.inputs[inner == root.inputs.begin() ? 1 : 0]; };
    if (has_inner && root.op == Op::kMul) return emit_delta(node(main.inputs[0]), value, &main, other());
    Stage stage = {kind_of(main.op), &main, main.inputs, {value}};
    if (stage.kind == Kind::kRope) stage.inputs.push_back(angles_of(main));
    if (stage.kind == Kind::kNorm || stage.kind == Kind::kExperts) {
      stage.inputs.push_back(has_inner ? other() : kNoValue);
    }
    stage.has_silu = has_inner && root.op == Op::kSilu;
    stages_.push_back(std::move(stage));
  }

  // A norm that only feeds one multiplication is applied while that prepares its input.
  void fuse_norms() {
    std::vector<size_t> reads(widths_.size());
    for (const Stage& stage : stages_) {
      for (const ValueId input : stage.inputs) {
        if (input != kNoValue) ++reads[input];
      }
    }
    for (Stage& stage : stages_) {
      if (stage.kind != Kind::kMultiply) continue;
      const ValueId x = stage.inputs[0];
      if (reads[x] != 1 || kind_of(node(x).op) != Kind::kNorm || weight_length(node(x)) != node(x).width)
        continue;
      absorbed_[x] = true;
      stage.node = &node(x);
      stage.inputs[0] = node(x).inputs[0];
    }
    std::erase_if(stages_, [&](const Stage& stage) {
      return stage.kind == Kind::kNorm && absorbed_[stage.outputs[0]];
    });
  }

  // A stage that writes the cache takes all rows, and only the wanted ones may reach the logits.
  void copy_logits() {
    const Node* last = stages_.back().node;
    const auto all_rows = static_cast<ValueId>(widths_.size());
    widths_.push_back(last->width);
    const ValueId logits = std::exchange(stages_.back().outputs[0], all_rows);
    stages_.push_back({Kind::kCombine, last, {all_rows}, {logits}});
  }

  const sdk::Graph& graph_;
  Fusions fusions_;
  std::vector<size_t> readers_;
  std::vector<bool> absorbed_;
  std::vector<Projection> projections_;
  std::map<std::pair<std::vector<uint32_t>, float>, ValueId> angles_;  // By frequencies and gain.
  std::map<ValueId, size_t> multiplies_;  // The latest stage that multiplies a value.
  std::vector<Stage> stages_;
  std::vector<size_t> widths_;
};

}  // namespace

Activation activation_of(const Node& node) {
  switch (node.op) {
    case Op::kSilu: return Activation::kSilu;
    case Op::kGeluTanh: return Activation::kGeluTanh;
    case Op::kSigmoid: return Activation::kSigmoid;
    case Op::kScale: return Activation::kScale;
    case Op::kSoftcap: return Activation::kSoftcap;
    default: return Activation::kNone;
  }
}

float parameter_of(const Node& activation) {
  return activation.op == Op::kSoftcap ? activation.cap : activation.scale;
}

Plan::Plan(const sdk::Graph& graph, size_t (*stride_of)(size_t width), Fusions fusions)
    : logits(graph.nodes.size() - 1) {
  Fuser fuser(graph, fusions);
  stages = fuser.take_stages();
  widths = fuser.take_widths();

  std::vector<size_t> last_use(widths.size());
  for (size_t index = 0; index < stages.size(); ++index) {
    for (const ValueId value : stages[index].outputs) last_use[value] = index;
    const bool is_late = fusions.late_stores && stages[index].kind == Kind::kStore;
    for (const ValueId value : stages[index].inputs) {
      if (value != kNoValue) last_use[value] = is_late ? index + 1 : index;
    }
    if (writes_cache(stages[index].kind)) first_output_stage = index + 1;
  }

  offsets.resize(widths.size());
  std::vector<ValueId> live;
  std::multimap<size_t, size_t> vacant;  // Offsets, by width.
  for (size_t index = 0; index < stages.size(); ++index) {
    if (index == first_output_stage) carried = live;
    for (const ValueId value : stages[index].outputs) {
      if (value == logits) continue;
      if (const auto found = vacant.find(widths[value]); found != vacant.end()) {
        offsets[value] = vacant.extract(found).mapped();
      } else {
        offsets[value] = floats_per_row;
        floats_per_row += stride_of(widths[value]);
      }
      live.push_back(value);
    }
    for (const ValueId value : live) {
      if (last_use[value] == index) vacant.emplace(widths[value], offsets[value]);
    }
    std::erase_if(live, [&](ValueId value) { return last_use[value] == index; });
  }
}

}  // namespace aprhost::backends
