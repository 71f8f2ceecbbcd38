// A mixture of experts. Each expert that was chosen is read once, for all the rows that chose it.
#include <algorithm>
#include <cmath>

#include "plugins/backends/cpu/prepared_rows.hpp"

namespace aprhost::cpu {
namespace {

// A *slot* is one row's visit to one expert. Slots are sorted by expert, and a row's sum is taken in that
// order, whatever the batch.
class Experts : public Operation {
 public:
  Experts(const Stage& stage, Context& context)
      : stage_(stage),
        node_(*stage.node),
        context_(context),
        gate_(context.weights.matrix(node_, 0)),
        up_(context.weights.matrix(node_, 1)),
        down_(context.weights.matrix(node_, 2)),
        hidden_width_(context.graph.weight(node_, 2).row_values()),
        inputs_(context, node_.width),
        hidden_inputs_(context, hidden_width_),
        choices_(size_t{context.limits.max_rows} * node_.top_k),
        slots_(choices_.size()),
        next_slots_(context.graph.input_width(node_, 1)) {
    inputs_.add(gate_);
    inputs_.add(up_);
    hidden_inputs_.add(down_);
    groups_.reserve(next_slots_.size() + slots_.size() / kBlockRows);
    context.needs.keep(choices_, slots_, next_slots_, groups_);
    // The prepared rows of x, and later those of the slots, come before the slots' hidden values.
    hidden_offset_ = std::max(inputs_.bytes(context.limits.max_rows), hidden_inputs_.bytes(slots_.size()));
    context.needs.shared_scratch(hidden_offset_ + slots_.size() * stride_of(hidden_width_) * sizeof(float));
    context.needs.thread_scratch(2 * kTileFloats * sizeof(float) + inputs_.bytes(kBlockRows));
  }

  void run() override {
    const sdk::Team& team = *context_.team;
    const Place rows = {context_.shared_scratch.at(), context_.rows.count};
    team.run(rows.row_count, row_grain(node_.width), [&](size_t begin, size_t end, unsigned) {
      for (size_t row = begin; row < end; ++row) {
        route(row);
        inputs_.prepare(context_.values[stage_.inputs[0]].row(row), rows, row);
      }
    });
    const Grain grain = panel_grain(sort_slots());
    team.run(groups_.size() * gate_.panel_count, grain, [&](size_t begin, size_t end, unsigned thread) {
      while (begin < end) begin += expand(begin, end - begin, rows, thread);
    });
    const Place slots = {rows.start, rows.row_count * node_.top_k};
    team.run(slots.row_count, row_grain(hidden_width_), [&](size_t begin, size_t end, unsigned) {
      for (size_t slot = begin; slot < end; ++slot) hidden_inputs_.prepare(hidden(slot), slots, slot);
    });
    team.run(down_.panel_count, grain,
             [&](size_t begin, size_t end, unsigned thread) { contract(begin, end - begin, slots, thread); });
  }

 private:
  using Place = PreparedRows::Place;
  struct Slot {
    uint32_t row;
    float share;
  };
  // Up to kBlockRows slots of one expert.
  struct Group {
    size_t expert;
    size_t first_slot;
    size_t slot_count;
  };

  float* tile(unsigned thread, size_t index) const {
    return reinterpret_cast<float*>(context_.scratch_of(thread)) + index * kTileFloats;
  }
  float* hidden(size_t slot) const {
    return reinterpret_cast<float*>(context_.shared_scratch.at(hidden_offset_)) +
           slot * stride_of(hidden_width_);
  }

  // Each choice's `token` is an expert, and its `logit` becomes the share.
  void route(size_t row) {
    const std::span<const float> scores(context_.values[stage_.inputs[1]].row(row), next_slots_.size());
    const std::span chosen(&choices_[row * node_.top_k], node_.top_k);
    sdk::select_top(scores, chosen);
    const float peak = chosen[0].logit;
    double total = 0;
    if (node_.normalize != 0) {
      for (const aprh_candidate& choice : chosen) total += std::exp(choice.logit - peak);
    } else {
      for (const float score : scores) total += std::exp(score - peak);
    }
    for (aprh_candidate& choice : chosen) choice.logit = std::exp(choice.logit - peak) / total;
  }

  // Returns the size of the largest group.
  size_t sort_slots() {
    const std::span choices(choices_.data(), context_.rows.count * node_.top_k);
    std::ranges::fill(next_slots_, 0);
    for (const aprh_candidate& choice : choices) ++next_slots_[choice.token];
    const size_t most = std::ranges::max(next_slots_);
    groups_.clear();
    for (size_t expert = 0, first = 0; expert < next_slots_.size(); ++expert) {
      const size_t end = first + next_slots_[expert];
      next_slots_[expert] = first;
      for (; first < end; first += groups_.back().slot_count)
        groups_.push_back({expert, first, std::min(end - first, kBlockRows)});
    }
    for (uint32_t i = 0; i < choices.size(); ++i)
      slots_[next_slots_[choices[i].token]++] = {i / node_.top_k, choices[i].logit};
    return std::min(most, kBlockRows);
  }

  // Indexes run through the panels of gate and up, for one group after another. Does up to `most` of them,
  // within one group, and returns how many.
  size_t expand(size_t index, size_t most, Place rows, unsigned thread) const {
    const Group& group = groups_[index / gate_.panel_count];
    const size_t panel = index % gate_.panel_count;
    const Place own = {reinterpret_cast<std::byte*>(tile(thread, 2)), group.slot_count};
    for (size_t i = 0; i < group.slot_count; ++i)
      inputs_.copy(rows, slots_[group.first_slot + i].row, own, i);
    const auto product = [&](const Matrix& stack, size_t tile_index) {
      return inputs_.multiply(stack.expert(group.expert).part(panel, most), own, 0, group.slot_count,
                              tile(thread, tile_index));
    };
    const Operand gate = product(gate_, 0);
    context_.kernels.combine({.x = gate,
                              .activation = Activation::kSilu,
                              .factor = product(up_, 1),
                              .row_count = group.slot_count,
                              .width = gate.stride,
                              .out = hidden(group.first_slot) + panel * kPanelRows,
                              .out_stride = stride_of(hidden_width_)});
    return gate.stride / kPanelRows;
  }

  // Some columns of the result, from all groups.
  void contract(size_t panel, size_t panel_count, Place slots, unsigned thread) const {
    const size_t column = panel * kPanelRows;
    const size_t width = std::min(panel_count * kPanelRows, node_.width - column);
    const auto out = [&](size_t row) { return context_.values[stage_.outputs[0]].row(row) + column; };
    const auto add = [width](const float* __restrict x, float share, float* __restrict sums) {
      for (size_t i = 0; i < width; ++i) sums[i] += share * x[i];
    };
    for (size_t row = 0; row < context_.rows.count; ++row) std::fill_n(out(row), width, 0);
    for (const Group& group : groups_) {
      const Operand y = hidden_inputs_.multiply(down_.expert(group.expert).part(panel, panel_count), slots,
                                                group.first_slot, group.slot_count, tile(thread, 0));
      for (size_t i = 0; i < group.slot_count; ++i) {
        const Slot slot = slots_[group.first_slot + i];
        add(y.data + i * y.stride, slot.share, out(slot.row));
      }
    }
    for (size_t row = 0; stage_.inputs[2] != kNoValue && row < context_.rows.count; ++row)
      add(context_.operand(stage_.inputs[2], row, column).data, 1, out(row));
  }

  const Stage& stage_;
  const sdk::Node& node_;
  const Context& context_;
  const Matrix& gate_;
  const Matrix& up_;
  const Matrix& down_;
  size_t hidden_width_;
  size_t hidden_offset_;
  PreparedRows inputs_;
  PreparedRows hidden_inputs_;
  std::vector<aprh_candidate> choices_;  // [row][top_k]
  std::vector<Slot> slots_;
  std::vector<size_t> next_slots_;  // By expert.
  std::vector<Group> groups_;
};

}  // namespace

std::unique_ptr<Operation> make_experts(const Stage& stage, Context& context) {
  return std::make_unique<Experts>(stage, context);
}

}  // namespace aprhost::cpu
