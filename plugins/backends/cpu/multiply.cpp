// All projections of one value: a norm, the rounding of the activations, the products, and what follows them.
#include <algorithm>

#include "plugins/backends/cpu/operation.hpp"

namespace aprhost::cpu {
namespace {

// Products wait for their bias, activation and addend in a tile of this size, which stays in the cache.
constexpr size_t kTileFloats = kBlockRows * 8 * kPanelRows;

class Multiply : public Operation {
 public:
  Multiply(const Stage& stage, Context& context)
      : stage_(stage), context_(context), depth_(context.graph.input_width(*stage.projections[0].main, 0)) {
    for (const Projection& projection : stage.projections) {
      panel_count_ += context.weights.matrix(*projection.main).panel_count;
      for (const sdk::Node* node : {projection.main, projection.factor}) {
        if (node != nullptr) add_input(context.weights.matrix(*node));
      }
    }
    Needs& needs = context.needs;
    needs.shared_scratch_bytes =
        std::max(needs.shared_scratch_bytes, (context.limits.max_rows + kSpareRows) * row_bytes_);
    needs.thread_scratch_bytes =
        std::max(needs.thread_scratch_bytes, own_inputs_offset() + (1 + kSpareRows) * row_bytes_);
  }

  void run() override {
    const size_t row_count = context_.rows.count;
    // One row is prepared by every thread for itself, which is quicker than waiting for one of them.
    const bool shares_inputs = row_count > 1;
    ThreadPool& pool = context_.pool;
    if (shares_inputs) {
      pool.run(row_count, row_grain(depth_), [&](size_t begin, size_t end, unsigned thread) {
        for (size_t row = begin; row < end; ++row) prepare(row, thread, context_.shared_scratch.at());
      });
    } else {
      ++run_count_;
    }

    const size_t least_panels = row_count == 1 ? 4 : 2;  // What kernels read at once.
    const size_t most_panels = kTileFloats / kPanelRows / std::min(row_count, kBlockRows);
    pool.run(divide_up(row_count, kBlockRows) * panel_count_,
             {least_panels, most_panels / least_panels * least_panels},
             [&](size_t begin, size_t end, unsigned thread) {
               std::byte* inputs = shares_inputs ? context_.shared_scratch.at() : own_inputs(thread);
               while (begin < end) begin += project(begin, end - begin, inputs, thread);
             });
  }

 private:
  // Where the rows that were prepared for one form lie: from `start` times the number of rows on.
  struct Input {
    size_t start = 0;
    size_t stride = 0;
  };
  struct alignas(kLineBytes) Prepared {
    uint64_t run_count = 0;
  };

  const MatrixKernels& kernels_for(Form form, size_t row_count) const {
    const MatrixKernels& prompt = context_.kernels.prompt_matrix[form];
    const bool may_differ = row_count > kSmallBatchRows && context_.limits.reproducible == 0;
    return may_differ && prompt.multiply != nullptr ? prompt : context_.kernels.matrix[form];
  }

  void add_input(const Matrix& matrix) {
    if (inputs_[matrix.form].stride != 0) return;
    const size_t bytes =
        matrix.block_count * std::max(kernels_for(matrix.form, 1).input_block_bytes,
                                      kernels_for(matrix.form, context_.limits.max_rows).input_block_bytes);
    // An odd number of lines spreads the rows over the cache's sets.
    inputs_[matrix.form] = {row_bytes_, (divide_up(bytes, kLineBytes) | 1) * kLineBytes};
    row_bytes_ += inputs_[matrix.form].stride;
    forms_.push_back(matrix.form);
  }

  size_t input_offset(Form form, size_t row) const {
    return inputs_[form].start * context_.rows.count + row * inputs_[form].stride;
  }

  // A thread's scratch holds two tiles, a normalised row, and its own prepared inputs.
  float* tile(unsigned thread, size_t index) const {
    return reinterpret_cast<float*>(context_.scratch_of(thread)) + index * kTileFloats;
  }
  size_t own_inputs_offset() const { return (2 * kTileFloats + stride_of(depth_)) * sizeof(float); }

  std::byte* own_inputs(unsigned thread) {
    std::byte* inputs = context_.scratch_of(thread) + own_inputs_offset();
    if (prepared_[thread].run_count != run_count_) prepare(0, thread, inputs);
    prepared_[thread].run_count = run_count_;
    return inputs;
  }

  void prepare(size_t row, unsigned thread, std::byte* inputs) const {
    const float* x = context_.values[stage_.inputs[0]].row(row);
    if (stage_.node != nullptr) {
      context_.kernels.normalize(norm_of(*stage_.node, context_.weights), x, tile(thread, 2));
      x = tile(thread, 2);
    }
    for (const Form form : forms_)
      kernels_for(form, context_.rows.count).prepare(x, depth_, inputs + input_offset(form, row));
  }

  // Indexes run through the panels of all projections, for one block of rows after another. Does up to `most`
  // of them, within one projection, and returns how many.
  size_t project(size_t index, size_t most, const std::byte* inputs, unsigned thread) const {
    const Weights& weights = context_.weights;
    const size_t row = index / panel_count_ * kBlockRows;
    const size_t row_count = std::min(kBlockRows, context_.rows.count - row);
    size_t panel = index % panel_count_;
    const Projection* projection = stage_.projections.data();
    for (; panel >= weights.matrix(*projection->main).panel_count; ++projection)
      panel -= weights.matrix(*projection->main).panel_count;
    const size_t panel_count = std::min(most, weights.matrix(*projection->main).panel_count - panel);
    const size_t column = panel * kPanelRows;

    const auto multiply = [&](const sdk::Node* node, float* out) {
      if (node == nullptr) return Operand{};
      const Matrix& matrix = weights.matrix(*node);
      const MatrixKernels& kernels = kernels_for(matrix.form, context_.rows.count);
      kernels.multiply({.panels = matrix.panels + panel * matrix.panel_bytes,
                        .panel_bytes = matrix.panel_bytes,
                        .panel_count = panel_count,
                        .block_count = matrix.block_count,
                        .inputs = inputs + input_offset(matrix.form, row),
                        .input_stride = inputs_[matrix.form].stride,
                        .row_count = row_count,
                        .out = out,
                        .out_stride = panel_count * kPanelRows});
      return Operand{out, panel_count * kPanelRows};
    };
    const auto bias = [&](const sdk::Node* node) {
      const float* all = node != nullptr ? weights.vector(*node, 1) : nullptr;
      return all != nullptr ? all + column : nullptr;
    };
    const Buffer& out = context_.values[projection->out];
    context_.kernels.combine(
        {.x = multiply(projection->main, tile(thread, 0)),
         .bias = bias(projection->main),
         .activation = projection->activation,
         .factor = multiply(projection->factor, tile(thread, 1)),
         .factor_bias = bias(projection->factor),
         .addend = context_.operand(projection->addend, row, column),
         .row_count = row_count,
         .width = std::min<size_t>(panel_count * kPanelRows, projection->main->width - column),
         .out = out.row(row) + column,
         .out_stride = out.stride});
    return panel_count;
  }

  const Stage& stage_;
  const Context& context_;
  size_t depth_;
  size_t panel_count_ = 0;  // Of all projections.
  std::vector<Form> forms_;
  Input inputs_[kFormCount];
  size_t row_bytes_ = 0;  // Of one row, prepared for all forms.
  uint64_t run_count_ = 0;
  std::vector<Prepared> prepared_ = std::vector<Prepared>(context_.pool.size());
};

}  // namespace

std::unique_ptr<Operation> make_multiply(const Stage& stage, Context& context) {
  return std::make_unique<Multiply>(stage, context);
}

}  // namespace aprhost::cpu
