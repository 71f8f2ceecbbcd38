// The stages that carry a state from row to row: convolution and the gated delta rule.
#include <algorithm>
#include <cmath>

#include "plugins/backends/cpu/operations/operation.hpp"

namespace aprhost::cpu {
namespace {

// Cuts the state into parts that do not affect each other, and takes each through the rows of each sequence.
class Recurrence : public Operation {
 public:
  void run() final {
    const Rows& rows = context_.rows;
    sequences_.clear();
    for (size_t row = 0; row < rows.count; ++row) {
      if (row == 0 || rows.sequences[row] != rows.sequences[row - 1]) {
        const float* start =
            rows.positions[row] != 0 ? state(rows.start_states[rows.sequences[row]]) : nullptr;
        sequences_.push_back({row, row, start});
      }
      ++sequences_.back().end_row;
    }
    advance_all();
  }

 protected:
  struct Sequence {
    size_t first_row;
    size_t end_row;
    const float* start;  // Null for zeros. Any of the rows may end in that same slot.
  };

  Recurrence(const Stage& stage, Context& context) : stage_(stage), node_(*stage.node), context_(context) {
    sequences_.reserve(context.limits.max_rows);
    context.needs.keep(sequences_);
  }

  virtual void advance_all() = 0;

  float* state(uint32_t slot) const { return context_.cache_of<float>(node_, CacheKind::kState, slot); }

  const Stage& stage_;
  const sdk::Node& node_;
  const Context& context_;
  std::vector<Sequence> sequences_;
};

// Its state has the neutral layout.
class Convolve : public Recurrence {
 public:
  Convolve(const Stage& stage, Context& context)
      : Recurrence(stage, context), taps_(context.graph.weight(node_, 0).row_values()) {
    context.reserve_cache(node_, CacheKind::kState, state_floats() * sizeof(float));
    context.needs.thread_scratch(taps_ * kPartWidth * sizeof(float));
    blocks_.reserve(context.limits.max_rows);
    context.needs.keep(blocks_);
  }

  void read_cache(uint32_t slot, size_t /*token_count*/, float* out) const override {
    std::copy_n(state(slot), state_floats(), out);
  }
  void write_cache(uint32_t slot, size_t /*token_count*/, const float* in) override {
    std::copy_n(in, state_floats(), state(slot));
  }

 private:
  static constexpr size_t kPartWidth = 512;
  static constexpr size_t kLeastBlockRows = 8;

  // Rows of a sequence. Only its first block reads or writes a state; the others need only the inputs.
  struct Block {
    const Sequence* sequence;
    size_t first_row;
    size_t end_row;
  };

  size_t state_floats() const { return (taps_ - 1) * node_.width; }

  void advance_all() override {
    const size_t part_count = divide_up(node_.width, kPartWidth);
    const size_t fair_rows = divide_up(context_.rows.count * part_count, size_t{2} * context_.thread_count);
    const size_t block_rows = std::max({fair_rows, kLeastBlockRows, taps_});
    blocks_.clear();
    for (const Sequence& sequence : sequences_) {
      for (size_t row = sequence.first_row; row < sequence.end_row; row += block_rows)
        blocks_.push_back({&sequence, row, std::min(row + block_rows, sequence.end_row)});
    }
    context_.team->run(blocks_.size() * part_count, {}, [&](size_t task, size_t, unsigned thread) {
      advance(blocks_[task / part_count], task % part_count * kPartWidth, thread);
    });
  }

  void advance(const Block& block, size_t column, unsigned thread) const {
    const auto [first_row, end_row, start] = *block.sequence;
    const size_t width = std::min(kPartWidth, node_.width - column);
    if (block.first_row != first_row)
      return convolve(block, column, context_.operand(stage_.inputs[0], block.first_row + 1 - taps_, column));
    auto* earlier = reinterpret_cast<float*>(context_.scratch_of(thread));
    for (size_t tap = 0; tap + 1 < taps_; ++tap) {
      if (start != nullptr) {
        std::copy_n(start + tap * node_.width + column, width, earlier + tap * kPartWidth);
      } else {
        std::fill_n(earlier + tap * kPartWidth, width, 0);
      }
    }
    convolve(block, column, {earlier, kPartWidth});
    for (size_t row = first_row; row < end_row; ++row) {
      const uint32_t end_state = context_.rows.end_states[row];
      for (size_t tap = 1; tap < taps_ && end_state != APRH_NO_STATE; ++tap) {
        const size_t back = taps_ - 1 - tap;
        const float* x = row - first_row >= back ? context_.operand(stage_.inputs[0], row - back, column).data
                                                 : earlier + (row - first_row + tap) * kPartWidth;
        std::copy_n(x, width, state(end_state) + (tap - 1) * node_.width + column);
      }
    }
  }

  void convolve(const Block& block, size_t column, Operand earlier) const {
    const Buffer& out = context_.values[stage_.outputs[0]];
    context_.kernels.convolve({.x = context_.operand(stage_.inputs[0], block.first_row, column),
                               .earlier = earlier,
                               .weights = context_.weights.vector(node_, 0) + column,
                               .weight_stride = node_.width,
                               .taps = taps_,
                               .has_silu = stage_.has_silu,
                               .row_count = block.end_row - block.first_row,
                               .width = std::min(kPartWidth, node_.width - column),
                               .out = out.row(block.first_row) + column,
                               .out_stride = out.stride});
  }

  size_t taps_;
  std::vector<Block> blocks_;
};

// A part is one strip of one head, or some panels of it if threads would be idle otherwise; see DeltaStrip.
class Delta : public Recurrence {
 public:
  Delta(const Stage& stage, Context& context, size_t head_count)
      : Recurrence(stage, context),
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

  Operand input(size_t index, size_t row, size_t column) const {
    return context_.operand(stage_.inputs[index], row, stage_.first_columns[index] + column);
  }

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

  void advance_all() override {
    const auto head_parts = [&](size_t columns) { return divide_up(value_size_, columns); };
    // The longest sequence decides when the loop ends.
    size_t most_rows = 0;
    for (const Sequence& sequence : sequences_)
      most_rows = std::max(most_rows, sequence.end_row - sequence.first_row);
    const size_t work = head_count_ * context_.rows.count;
    size_t columns = kStripColumns;
    while (columns > kPanelRows && work * head_parts(columns) < most_rows * context_.thread_count)
      columns /= 2;
    const size_t part_count = head_count_ * head_parts(columns);
    context_.team->run(sequences_.size() * part_count, {}, [&](size_t task, size_t, unsigned thread) {
      const size_t part = task % part_count;
      const size_t first_value = part % head_parts(columns) * columns;
      advance(sequences_[task / part_count], part / head_parts(columns), first_value,
              std::min(columns, value_size_ - first_value), thread);
    });
  }

  // Rows are taken together up to each that ends in a slot, and work in that slot.
  void advance(const Sequence& sequence, size_t head, size_t first_value, size_t width,
               unsigned thread) const {
    auto [first_row, end_row, start] = sequence;
    const size_t key_column = head % key_heads_ * node_.head_size;
    const size_t column = head * value_size_ + first_value;
    const size_t offset = head * head_strips_ * strip_floats() + first_value * node_.head_size;
    const Buffer& out = context_.values[stage_.outputs[0]];
    auto* gates = reinterpret_cast<DeltaGates*>(context_.scratch_of(thread));
    const float* before = start != nullptr ? start + offset : nullptr;
    for (size_t row = first_row; row < end_row; ++row) {
      gates[row] = gates_of(row, head);
      if (context_.rows.end_states[row] == APRH_NO_STATE) continue;
      float* after = state(context_.rows.end_states[row]) + offset;
      if (before == nullptr) std::fill_n(after, round_up(width, kPanelRows) * node_.head_size, 0);
      context_.kernels.advance({.before = before != nullptr ? before : after,
                                .after = after,
                                .key_size = node_.head_size,
                                .width = width,
                                .scale = node_.scale,
                                .epsilon = node_.epsilon,
                                .row_count = row + 1 - first_row,
                                .q = input(0, first_row, key_column),
                                .k = input(1, first_row, key_column),
                                .v = input(2, first_row, column),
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
