// The stages that carry a state from row to row: convolution and the gated delta rule.
#include <algorithm>
#include <cmath>

#include "plugins/backends/cpu/operation.hpp"

namespace aprhost::cpu {
namespace {

// Cuts the state into parts that do not affect each other, and takes each through the rows of each sequence.
class Recurrence : public Operation {
 public:
  void run() final {
    const Rows& rows = context_.rows;
    first_rows_.clear();
    for (size_t row = 0; row <= rows.count; ++row) {
      if (row == 0 || row == rows.count || rows.sequences[row] != rows.sequences[row - 1])
        first_rows_.push_back(row);
    }
    context_.team->run((first_rows_.size() - 1) * part_count_, {}, [&](size_t task, size_t, unsigned thread) {
      const size_t row = first_rows_[task / part_count_];
      const float* start = rows.positions[row] != 0 ? state(rows.start_states[rows.sequences[row]]) : nullptr;
      advance(task % part_count_, row, first_rows_[task / part_count_ + 1], start, thread);
    });
  }

 protected:
  Recurrence(const Stage& stage, Context& context, size_t part_count)
      : stage_(stage), node_(*stage.node), context_(context), part_count_(part_count) {
    first_rows_.reserve(context.limits.max_rows + 1);
    context.needs.keep(first_rows_);
  }

  // `start` is null for zeros. Any of the rows may end in that same slot.
  virtual void advance(size_t part, size_t first_row, size_t end_row, const float* start,
                       unsigned thread) const = 0;

  float* state(uint32_t slot) const { return context_.cache_of<float>(node_, CacheKind::kState, slot); }

  const Stage& stage_;
  const sdk::Node& node_;
  const Context& context_;

 private:
  size_t part_count_;
  std::vector<size_t> first_rows_;  // Of each sequence, and then the end.
};

// Its state has the neutral layout.
class Convolve : public Recurrence {
 public:
  Convolve(const Stage& stage, Context& context)
      : Recurrence(stage, context, divide_up(stage.node->width, kPartWidth)),
        taps_(context.graph.weight(node_, 0).row_values()) {
    context.reserve_cache(node_, CacheKind::kState, state_floats() * sizeof(float));
    context.needs.thread_scratch(taps_ * kPartWidth * sizeof(float));
  }

  void read_cache(uint32_t slot, size_t /*token_count*/, float* out) const override {
    std::copy_n(state(slot), state_floats(), out);
  }
  void write_cache(uint32_t slot, size_t /*token_count*/, const float* in) override {
    std::copy_n(in, state_floats(), state(slot));
  }

 private:
  static constexpr size_t kPartWidth = 512;

  size_t state_floats() const { return (taps_ - 1) * node_.width; }

  void advance(size_t part, size_t first_row, size_t end_row, const float* start,
               unsigned thread) const override {
    const size_t column = part * kPartWidth;
    const size_t width = std::min(kPartWidth, node_.width - column);
    auto* sums = reinterpret_cast<float*>(context_.scratch_of(thread));
    float* earlier = sums + kPartWidth;
    for (size_t tap = 0; tap + 1 < taps_; ++tap) {
      start != nullptr ? std::copy_n(start + tap * node_.width + column, width, earlier + tap * kPartWidth)
                       : std::fill_n(earlier + tap * kPartWidth, width, 0);
    }
    for (size_t row = first_row; row < end_row; ++row) {
      const uint32_t end_state = context_.rows.end_states[row];
      std::fill_n(sums, width, 0);
      for (size_t tap = 0; tap < taps_; ++tap) {
        const size_t back = taps_ - 1 - tap;
        const float* x = row - first_row >= back ? context_.operand(stage_.inputs[0], row - back, column).data
                                                 : earlier + (row - first_row + tap) * kPartWidth;
        const float* weights = context_.weights.vector(node_, 0) + tap * node_.width + column;
        for (size_t i = 0; i < width; ++i) sums[i] += weights[i] * x[i];
        if (end_state != APRH_NO_STATE && tap != 0)
          std::copy_n(x, width, state(end_state) + (tap - 1) * node_.width + column);
      }
      context_.kernels.combine({.x = {sums},
                                .activation = stage_.has_silu ? Activation::kSilu : Activation::kNone,
                                .row_count = 1,
                                .width = width,
                                .out = context_.values[stage_.outputs[0]].row(row) + column});
    }
  }

  size_t taps_;
};

// A part is one strip of one head; see DeltaStrip.
class Delta : public Recurrence {
 public:
  Delta(const Stage& stage, Context& context, size_t head_count)
      : Recurrence(stage, context, head_count * divide_up(stage.node->width / head_count, kStripColumns)),
        head_count_(head_count),
        value_size_(node_.width / head_count),
        head_strips_(divide_up(value_size_, kStripColumns)),
        key_heads_(context.graph.input_width(node_, 1) / node_.head_size) {
    context.reserve_cache(node_, CacheKind::kState,
                          head_count * head_strips_ * strip_floats() * sizeof(float));
    context.needs.thread_scratch(context.limits.max_rows * sizeof(DeltaGates));
  }

  void read_cache(uint32_t slot, size_t /*token_count*/, float* out) const override {
    for_each_run(slot, [&](const float* run, size_t count) { out = std::copy_n(run, count, out); });
  }
  void write_cache(uint32_t slot, size_t /*token_count*/, const float* in) override {
    for_each_run(slot, [&](float* run, size_t count) {
      std::copy_n(in, count, run);
      in += count;
    });
  }

 private:
  size_t strip_floats() const { return node_.head_size * kStripColumns; }

  // Visits a state in the order of the neutral layout.
  template <class Visit>
  void for_each_run(uint32_t slot, Visit visit) const {
    for (size_t head = 0; head < head_count_; ++head) {
      float* panels = state(slot) + head * head_strips_ * strip_floats();
      for (size_t i = 0; i < node_.head_size; ++i) {
        for (size_t j = 0; j < value_size_; j += kPanelRows)
          visit(panels + j * node_.head_size + i * kPanelRows, std::min(kPanelRows, value_size_ - j));
      }
    }
  }

  DeltaGates gates_of(size_t row, size_t head) const {
    const double a =
        double{context_.values[stage_.inputs[3]].row(row)[head]} + context_.weights.vector(node_, 1)[head];
    const double b = context_.values[stage_.inputs[4]].row(row)[head];
    const double softplus = std::max(a, 0.0) + std::log1p(std::exp(-std::abs(a)));
    return {static_cast<float>(std::exp(context_.weights.vector(node_, 0)[head] * softplus)),
            static_cast<float>(1 / (1 + std::exp(-b)))};
  }

  // Rows are taken together up to each that ends in a slot, and work in that slot.
  void advance(size_t part, size_t first_row, size_t end_row, const float* start,
               unsigned thread) const override {
    const size_t head = part / head_strips_;
    const size_t key_column = head % key_heads_ * node_.head_size;
    const size_t first_value = part % head_strips_ * kStripColumns;
    const size_t column = head * value_size_ + first_value;
    const Buffer& out = context_.values[stage_.outputs[0]];
    auto* gates = reinterpret_cast<DeltaGates*>(context_.scratch_of(thread));
    const float* before = start != nullptr ? start + part * strip_floats() : nullptr;
    for (size_t row = first_row; row < end_row; ++row) {
      gates[row] = gates_of(row, head);
      if (context_.rows.end_states[row] == APRH_NO_STATE) continue;
      float* after = state(context_.rows.end_states[row]) + part * strip_floats();
      if (before == nullptr) std::fill_n(after, strip_floats(), 0);
      context_.kernels.advance({.before = before != nullptr ? before : after,
                                .after = after,
                                .key_size = node_.head_size,
                                .width = std::min(kStripColumns, value_size_ - first_value),
                                .scale = node_.scale,
                                .epsilon = node_.epsilon,
                                .row_count = row + 1 - first_row,
                                .q = context_.operand(stage_.inputs[0], first_row, key_column),
                                .k = context_.operand(stage_.inputs[1], first_row, key_column),
                                .v = context_.operand(stage_.inputs[2], first_row, column),
                                .gates = gates + first_row,
                                .out = out.row(first_row) + column,
                                .out_stride = out.stride});
      before = after;
      first_row = row + 1;
    }
  }

  size_t head_count_;
  size_t value_size_;
  size_t head_strips_;
  size_t key_heads_;
};

}  // namespace

std::unique_ptr<Operation> make_convolve(const Stage& stage, Context& context) {
  return std::make_unique<Convolve>(stage, context);
}

std::unique_ptr<Operation> make_delta(const Stage& stage, Context& context) {
  return std::make_unique<Delta>(stage, context, context.graph.input_width(*stage.node, 3));
}

}  // namespace aprhost::cpu
