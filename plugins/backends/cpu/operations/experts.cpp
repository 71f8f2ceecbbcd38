// A mixture of experts. Each expert that was chosen is read once, for all the rows that chose it.
#include <algorithm>
#include <cmath>

#include "plugins/backends/cpu/operations/panel_loop.hpp"
#include "plugins/backends/cpu/operations/prepared_rows.hpp"

namespace aprhost::cpu {
namespace {

// With fewer of the result's panels than this for each thread, products get short and threads idle.
constexpr size_t kLeastThreadPanels = 8;
constexpr size_t kLeastGroupSlots = 32;
constexpr size_t kSumColumns = 256;

void add_share(const float* __restrict x, float share, size_t width, float* __restrict sums) {
  for (size_t i = 0; i < width; ++i) sums[i] += share * x[i];
}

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
        next_slots_(context.graph.input_width(node_, 1)),
        may_spread_(context.thread_count > 1 &&
                    down_.panel_count < kLeastThreadPanels * context.thread_count) {
    inputs_.add(gate_);
    inputs_.add(up_);
    hidden_inputs_.add(down_);
    groups_.reserve(next_slots_.size() + slots_.size() / kLeastGroupSlots);
    context.needs.keep(choices_, slots_, next_slots_, groups_);
    // The prepared rows of x, and later those of the slots, come before the slots' hidden values. Their
    // results replace those.
    hidden_offset_ = std::max(inputs_.bytes(context.limits.max_rows), hidden_inputs_.bytes(slots_.size()));
    const size_t slot_floats = stride_of(std::max<size_t>(hidden_width_, may_spread_ ? node_.width : 0));
    context.needs.shared_scratch(hidden_offset_ + slots_.size() * slot_floats * sizeof(float));
    context.needs.thread_scratch(2 * kTileFloats * sizeof(float) + inputs_.bytes(kBlockRows));
  }

  void run() override {
    const sdk::Team& team = *context_.team;
    prefetch(next_slots_.data(), next_slots_.size() * sizeof(next_slots_[0]));
    const Place rows = {context_.shared_scratch.at(), context_.rows.count};
    team.run(rows.row_count, row_grain(node_.width), [&](size_t begin, size_t end, unsigned) {
      for (size_t row = begin; row < end; ++row) {
        route(row);
        inputs_.prepare(context_.values[stage_.inputs[0]].row(row), rows, row);
      }
    });
    const size_t most_slots = sort_slots();
    prefetch_chosen();
    const Grain grain = panel_grain(most_slots);
    const auto loop_of = [&](size_t group_count, size_t panel_count, size_t panel_bytes) {
      return PanelLoop({group_count, most_slots, panel_count, panel_bytes, grain}, context_.thread_count);
    };
    context_.scratch_tags.clear();
    const PanelLoop expansion =
        loop_of(groups_.size(), gate_.panel_count, gate_.panel_bytes + up_.panel_bytes);
    expansion.run(team, [&](size_t group, size_t panel, size_t count, unsigned thread) {
      expand(group, panel, count, expansion.goes_on(), rows, thread);
    });
    const Place slots = {rows.start, rows.row_count * node_.top_k};
    team.run(slots.row_count, row_grain(hidden_width_), [&](size_t begin, size_t end, unsigned) {
      for (size_t slot = begin; slot < end; ++slot) hidden_inputs_.prepare(hidden(slot), slots, slot);
    });
    // Sharing out the groups too takes one more loop, which a single row is slower to repay.
    if (!may_spread_ ||
        (rows.row_count == 1 && 2 * down_.panel_count >= kLeastThreadPanels * context_.thread_count)) {
      return loop_of(1, down_.panel_count, groups_.size() * down_.panel_bytes)
          .run(team, [&](size_t, size_t panel, size_t count, unsigned thread) {
            contract(panel, count, slots, thread);
          });
    }
    loop_of(groups_.size(), down_.panel_count, down_.panel_bytes)
        .run(team, [&](size_t group, size_t panel, size_t count, unsigned thread) {
          contract_group(groups_[group], panel, count, slots, thread);
        });
    const size_t pieces = divide_up(node_.width, kSumColumns);
    team.run(rows.row_count * pieces, row_grain(node_.top_k * kSumColumns),
             [&](size_t begin, size_t end, unsigned) {
               for (size_t index = begin; index < end; ++index)
                 sum_results(index / pieces, index % pieces * kSumColumns);
             });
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

  float* result(size_t slot) const { return hidden(0) + slot * stride_of(node_.width); }
  float* out(size_t row) const { return context_.values[stage_.outputs[0]].row(row); }

  // Each choice's `token` is an expert, and its `logit` becomes the share. They end up in the order of the
  // experts.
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
    std::ranges::sort(chosen, {}, &aprh_candidate::token);
  }

  // Each choice's `token` becomes its slot. Returns the size of the largest group.
  size_t sort_slots() {
    const std::span choices(choices_.data(), context_.rows.count * node_.top_k);
    std::ranges::fill(next_slots_, 0);
    for (const aprh_candidate& choice : choices) ++next_slots_[choice.token];
    const size_t most = std::ranges::max(next_slots_);
    // A pair of panels of the most popular expert is to be a small part of a thread's work.
    const size_t most_slots = std::clamp(choices.size() * gate_.panel_count / context_.thread_count / 8,
                                         kLeastGroupSlots, kBlockRows);
    groups_.clear();
    for (size_t expert = 0, first = 0; expert < next_slots_.size(); ++expert) {
      const size_t end = first + next_slots_[expert];
      next_slots_[expert] = first;
      for (; first < end; first += groups_.back().slot_count)
        groups_.push_back({expert, first, std::min(end - first, most_slots)});
    }
    for (uint32_t i = 0; i < choices.size(); ++i) {
      choices[i].token = static_cast<int32_t>(next_slots_[choices[i].token]++);
      slots_[choices[i].token] = {i / node_.top_k, choices[i].logit};
    }
    return std::min(most, most_slots);
  }

  void prefetch_chosen() const {
    if (gate_.mapped == nullptr && up_.mapped == nullptr && down_.mapped == nullptr) return;
    context_.team->run(groups_.size(), {}, [&](size_t index, size_t, unsigned) {
      for (const Matrix* stack : {&gate_, &up_, &down_}) stack->expert(groups_[index].expert).prefetch();
    });
  }

  // Some panels of a group's gate and up.
  void expand(size_t group_index, size_t panel, size_t panel_count, bool goes_on, Place rows,
              unsigned thread) {
    const Group& group = groups_[group_index];
    size_t first_row = slots_[group.first_slot].row;
    if (group.slot_count > 1) {
      const Place own = {reinterpret_cast<std::byte*>(tile(thread, 2)), group.slot_count};
      if (context_.scratch_tags.replace(thread, group_index)) {
        for (size_t i = 0; i < group.slot_count; ++i)
          inputs_.copy(rows, slots_[group.first_slot + i].row, own, i);
      }
      rows = own;
      first_row = 0;
    }
    const auto product = [&](const Matrix& matrix, size_t tile_index) {
      return inputs_.multiply(matrix, rows, first_row, group.slot_count, tile(thread, tile_index), thread);
    };
    Matrix gate_part = gate_.expert(group.expert).part(panel, panel_count);
    Matrix up_part = up_.expert(group.expert).part(panel, panel_count);
    read_in_turn(gate_part, up_part, goes_on);
    prefetch_start(gate_part);
    const Operand gate = product(gate_part, 0);
    context_.kernels.combine({.x = gate,
                              .activation = Activation::kSilu,
                              .factor = product(up_part, 1),
                              .row_count = group.slot_count,
                              .width = gate.stride,
                              .out = hidden(group.first_slot) + panel * kPanelRows,
                              .out_stride = stride_of(hidden_width_)});
  }

  Operand down(const Group& group, size_t panel, size_t panel_count, Place slots, unsigned thread) const {
    return hidden_inputs_.multiply(down_.expert(group.expert).part(panel, panel_count), slots,
                                   group.first_slot, group.slot_count, tile(thread, 0), thread);
  }

  void add_addend(size_t row, size_t column, size_t width) const {
    if (stage_.inputs[2] != kNoValue)
      add_share(context_.operand(stage_.inputs[2], row, column).data, 1, width, out(row) + column);
  }

  // Some columns of the result, from all groups.
  void contract(size_t panel, size_t panel_count, Place slots, unsigned thread) const {
    const size_t column = panel * kPanelRows;
    const size_t width = std::min(panel_count * kPanelRows, node_.width - column);
    for (size_t row = 0; row < context_.rows.count; ++row) std::fill_n(out(row) + column, width, 0);
    for (const Group& group : groups_) {
      if (&group != &groups_.back())
        prefetch_start(down_.expert((&group)[1].expert).part(panel, panel_count));
      const Operand y = down(group, panel, panel_count, slots, thread);
      for (size_t i = 0; i < group.slot_count; ++i) {
        const Slot slot = slots_[group.first_slot + i];
        add_share(y.data + i * y.stride, slot.share, width, out(slot.row) + column);
      }
    }
    for (size_t row = 0; row < context_.rows.count; ++row) add_addend(row, column, width);
  }

  // Some columns of the results of one group's slots.
  void contract_group(const Group& group, size_t panel, size_t panel_count, Place slots,
                      unsigned thread) const {
    const Operand y = down(group, panel, panel_count, slots, thread);
    context_.kernels.combine({.x = y,
                              .row_count = group.slot_count,
                              .width = y.stride,
                              .out = result(group.first_slot) + panel * kPanelRows,
                              .out_stride = stride_of(node_.width)});
  }

  void sum_results(size_t row, size_t column) const {
    const size_t width = std::min(kSumColumns, node_.width - column);
    std::fill_n(out(row) + column, width, 0);
    for (const aprh_candidate& choice : std::span(&choices_[row * node_.top_k], node_.top_k))
      add_share(result(choice.token) + column, choice.logit, width, out(row) + column);
    add_addend(row, column, width);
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
  std::vector<uint32_t> next_slots_;  // By expert.
  std::vector<Group> groups_;
  bool may_spread_;  // Whether there is room for every slot's result.
};

}  // namespace

std::unique_ptr<Operation> make_experts(const Stage& stage, Context& context) {
  return std::make_unique<Experts>(stage, context);
}

}  // namespace aprhost::cpu
