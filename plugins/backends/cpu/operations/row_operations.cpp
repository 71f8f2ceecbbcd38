// The stages that take one row at a time.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <exception>

#include "plugins/backends/cpu/operations/row_operations.hpp"

namespace aprhost::cpu {
namespace {

using sdk::Op;

class Lookup : public Operation {
 public:
  Lookup(const Stage& stage, const Context& context) : stage_(stage), node_(*stage.node), context_(context) {}

  void run() override {
    // It reads the model's file, which can fail, and a loop's body must not throw.
    std::atomic<bool> failed = false;
    std::exception_ptr failure;
    context_.team->run(context_.rows.count, row_grain(node_.width),
                       [&](size_t begin, size_t end, unsigned thread) {
                         try {
                           for (size_t row = begin; row < end; ++row) look_up(row, thread);
                         } catch (...) {
                           if (!failed.exchange(true)) failure = std::current_exception();
                         }
                       });
    if (failure) std::rethrow_exception(failure);
  }

 private:
  void look_up(size_t row, unsigned thread) const {
    const size_t entry = node_.op == Op::kEmbed ? context_.rows.tokens[row] : context_.rows.positions[row];
    context_.weights.look_up(node_, entry, context_.values[stage_.outputs[0]].row(row), thread);
  }

  const Stage& stage_;
  const sdk::Node& node_;
  const Context& context_;
};

class RowStage {
 public:
  RowStage(const Stage& stage, const Context& context)
      : stage_(stage), node_(*stage.node), context_(context) {}

  void compute(size_t row) const {
    float* out = context_.values[stage_.outputs[0]].row(row);
    switch (stage_.kind) {
      case Stage::Kind::kNorm: return normalize(row, out);
      case Stage::Kind::kAngles: return tabulate(row, out);
      case Stage::Kind::kRope:
        for (size_t i = 0; i < node_.width; i += node_.head_size)
          rotate(input(0, row) + i, angles_of(context_, stage_.inputs[1], row), node_.head_size, 1, out + i);
        return;
      default: return combine(row, out);
    }
  }

 private:
  const float* input(size_t index, size_t row) const {
    return context_.values[stage_.inputs[index]].row(row);
  }

  void normalize(size_t row, float* out) const {
    const Norm& norm = context_.norm_of(node_);
    for (size_t i = 0; i < node_.width; i += norm.width)
      context_.kernels.normalize(norm, input(0, row) + i, out + i);
  }

  void tabulate(size_t row, float* out) const {
    const Rows& rows = context_.rows;
    const float* frequencies = context_.weights.vector(
        node_, backends::frequencies_for(node_, rows.long_sequences, rows.sequences[row]));
    const size_t half = context_.graph.weight(node_, 0).row_values();
    for (size_t i = 0; i < half; ++i) {
      const float angle = static_cast<float>(rows.positions[row]) * frequencies[i];
      out[i] = std::cos(angle) * node_.gain;
      out[half + i] = std::sin(angle) * node_.gain;
    }
  }

  void combine(size_t row, float* out) const {
    if (node_.op == Op::kSlice) {
      std::copy_n(input(0, row) + node_.offset, node_.width, out);
      return;
    }
    Combination combination = {.x = {input(0, row)},
                               .activation = backends::activation_of(node_),
                               .parameter = backends::parameter_of(node_),
                               .row_count = 1,
                               .width = node_.width,
                               .out = out};
    if (node_.op == Op::kAdd) combination.addend = {input(1, row)};
    if (node_.op == Op::kMul) combination.factor = {input(1, row)};
    context_.kernels.combine(combination);
  }

  const Stage& stage_;
  const sdk::Node& node_;
  const Context& context_;
};

}  // namespace

bool is_row_stage(const Stage& stage) {
  using enum Stage::Kind;
  return stage.kind == kNorm || stage.kind == kAngles || stage.kind == kRope || stage.kind == kCombine;
}

size_t RowStages::width() const {
  size_t width = 0;
  for (const Stage& stage : stages_) width += stage.node->width;
  return width;
}

void RowStages::compute(size_t row) const {
  for (const Stage& stage : stages_) RowStage(stage, context_).compute(row);
}

void RowStages::run() const {
  if (stages_.empty()) return;
  context_.team->run(context_.rows.count, row_grain(width()), [&](size_t begin, size_t end, unsigned) {
    for (size_t row = begin; row < end; ++row) compute(row);
  });
}

void Operation::run_after(const RowStages& before) {
  before.run();
  run();
}

std::unique_ptr<Operation> make_lookup(const Stage& stage, Context& context) {
  return std::make_unique<Lookup>(stage, context);
}

Angles angles_of(const Context& context, ValueId value, size_t row) {
  return value == kNoValue ? Angles{}
                           : Angles{context.values[value].row(row), context.values[value].width / 2};
}

void rotate(const float* __restrict x, Angles angles, size_t head_size, float gain, float* __restrict out) {
  const auto [table, half] = angles;
  for (size_t i = 0; i < half; ++i) out[i] = (x[i] * table[i] - x[half + i] * table[half + i]) * gain;
  for (size_t i = 0; i < half; ++i) out[half + i] = (x[i] * table[half + i] + x[half + i] * table[i]) * gain;
  for (size_t i = 2 * half; i < head_size; ++i) out[i] = x[i] * gain;
}

Grain row_grain(size_t width) { return {divide_up(4096, width), divide_up(1 << 16, width)}; }

}  // namespace aprhost::cpu
