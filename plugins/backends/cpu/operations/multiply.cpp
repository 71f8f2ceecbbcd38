// All projections of one value: a norm, the rounding of the activations, the products, and what follows them.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "plugins/backends/cpu/operations/panel_loop.hpp"
#include "plugins/backends/cpu/operations/prepared_rows.hpp"
#include "plugins/backends/cpu/operations/row_operations.hpp"

namespace aprhost::cpu {
namespace {

// A row has outliers if its largest magnitude is this many times the mean one. For a bell curve it is 4.
constexpr float kOutlierRatio = 40;

// The size is a multiple of kPanelRows. A sum in one lane would wait for itself.
bool has_outliers(std::span<const float> x) {
  float largest[kPanelRows] = {};
  float totals[kPanelRows] = {};
  for (size_t start = 0; start < x.size(); start += kPanelRows) {
    for (size_t i = 0; i < kPanelRows; ++i) {
      largest[i] = std::max(largest[i], std::abs(x[start + i]));
      totals[i] += std::abs(x[start + i]);
    }
  }
  return std::ranges::max(largest) * x.size() >
         kOutlierRatio * std::accumulate(totals, std::end(totals), 0.0F);
}

// x = coarse + rest, where integers up to `limit`, with a scale for each block, hold `coarse` exactly. `x`
// may be `coarse`.
void split(std::span<const float> x, size_t block_values, float limit, float* coarse, float* rest) {
  for (size_t start = 0; start < x.size(); start += block_values) {
    float step = 1e-30F;
    for (const float value : x.subspan(start, block_values)) step = std::max(step, std::abs(value) / limit);
    for (size_t i = start; i < start + block_values; ++i) {
      const float rounded = std::rint(x[i] / step) * step;
      rest[i] = x[i] - rounded;
      coarse[i] = rounded;
    }
  }
}

class Multiply : public Operation {
 public:
  Multiply(const Stage& stage, Context& context)
      : stage_(stage),
        context_(context),
        depth_(context.graph.input_width(*stage.projections[0].main, 0)),
        inputs_(context, depth_) {
    for (const Projection& projection : stage.projections) {
      panel_count_ += context.weights.matrix(*projection.main).panel_count;
      for (const sdk::Node* node : {projection.main, projection.factor}) {
        if (node != nullptr) inputs_.add(context.weights.matrix(*node));
      }
    }
    if (stage.outputs[0] == context.graph.nodes.size() - 1) has_rest_.resize(context.limits.max_rows);
    targets_.reserve(stage.projections.size());
    context.needs.keep(has_rest_, targets_);
    context.needs.shared_scratch(inputs_.bytes(context.limits.max_rows + has_rest_.size()));
    context.needs.thread_scratch(own_inputs_offset() + inputs_.bytes(1));
  }

  void bind() override {
    const Weights& weights = context_.weights;
    const auto buffer = [&](ValueId value) { return value != kNoValue ? &context_.values[value] : nullptr; };
    x_ = buffer(stage_.inputs[0]);
    if (stage_.node != nullptr) norm_ = context_.norm_of(*stage_.node);
    for (const Projection& projection : stage_.projections) {
      const sdk::Node* factor = projection.factor;
      targets_.push_back({.main = weights.matrix(*projection.main),
                          .factor = factor != nullptr ? weights.matrix(*factor) : Matrix{},
                          .bias = weights.vector(*projection.main, 1),
                          .factor_bias = factor != nullptr ? weights.vector(*factor, 1) : nullptr,
                          .activation = projection.activation,
                          .parameter = projection.parameter,
                          .width = projection.main->width,
                          .addend = projection.addend,
                          .out = buffer(projection.out)});
    }
  }

  void run() override { run_after({{}, context_}); }

  void run_after(const RowStages& before) override {
    prefetch(targets_.data(), targets_.size() * sizeof(Target));
    const size_t row_count = context_.rows.count;
    split_values_ = !has_rest_.empty() && inputs_.rounds_to_bytes(form()) ? kLayouts[form()].block_values : 0;
    // One row is prepared by every thread for itself, which is quicker than waiting for one of them.
    const bool shares_inputs = row_count > 1 || split_values_ != 0;
    const Place shared = {context_.shared_scratch.at(), split_values_ != 0 ? 2 * row_count : row_count};
    const sdk::Team& team = *context_.team;
    if (shares_inputs) {
      team.run(row_count, row_grain(before.width() + depth_), [&](size_t begin, size_t end, unsigned thread) {
        for (size_t row = begin; row < end; ++row) {
          before.compute(row);
          prepare(row, thread, shared);
        }
      });
    } else {
      before.run();
      context_.scratch_tags.clear();
    }
    const PreparedRows::Blocking blocking = inputs_.blocking(row_count);
    const size_t block_rows = choose_rows(blocking);
    const PanelLoop loop = loop_of(block_rows, blocking);
    goes_on_ = loop.goes_on();
    loop.run(team, [&](size_t block, size_t panel, size_t count, unsigned thread) {
      const Place place = shares_inputs ? shared : own_inputs(panel, thread);
      const size_t row = block * block_rows;
      for (const size_t end = panel + count; panel < end;)
        panel += project(row, std::min(block_rows, row_count - row), panel, end - panel, place, thread);
    });
  }

 private:
  using Place = PreparedRows::Place;

  // A projection with its weights.
  struct Target {
    Matrix main;
    Matrix factor;  // It has no panels if there is none.
    const float* bias;
    const float* factor_bias;
    Activation activation;
    float parameter;
    size_t width;
    ValueId addend;
    const Buffer* out;
  };

  Form form() const { return targets_[0].main.form; }

  // Panels are counted through all projections. This makes `panel` one of the projection that it returns.
  const Target& locate(size_t& panel) const {
    const Target* target = targets_.data();
    for (; panel >= target->main.panel_count; ++target) panel -= target->main.panel_count;
    return *target;
  }

  PanelLoop loop_of(size_t block_rows, const PreparedRows::Blocking& blocking) const {
    const size_t row_count = context_.rows.count;
    const size_t panel_bytes = targets_[0].main.panel_bytes + targets_[0].factor.panel_bytes;
    return {{divide_up(row_count, block_rows), block_rows, panel_count_, panel_bytes, blocking.panels},
            context_.thread_count};
  }

  // The rows in a block. Smaller blocks give work to more threads than there are panels, and each decodes the
  // weights again.
  size_t choose_rows(const PreparedRows::Blocking& blocking) const {
    const size_t row_count = context_.rows.count;
    size_t best = std::min(blocking.rows, row_count);
    size_t best_time = loop_of(best, blocking).time();
    for (size_t count = divide_up(row_count, best) + 1, rows = best; rows > blocking.row_step;
         count += count / 8 + 1) {
      rows = round_up(divide_up(row_count, count), blocking.row_step);
      // From here on even a perfect share takes longer.
      if (count * panel_count_ * (row_count / count + kDecodeRows) >= best_time * context_.thread_count)
        break;
      if (const size_t time = loop_of(rows, blocking).time(); time < best_time) {
        best = rows;
        best_time = time;
      }
    }
    return best;
  }

  // A thread's scratch holds two tiles, two rows, and its own prepared inputs.
  float* tile(unsigned thread, size_t index) const {
    return reinterpret_cast<float*>(context_.scratch_of(thread)) + index * kPromptTileFloats;
  }
  size_t own_inputs_offset() const { return 2 * (kPromptTileFloats + stride_of(depth_)) * sizeof(float); }

  Place own_inputs(size_t first_panel, unsigned thread) {
    const Place place = {context_.scratch_of(thread) + own_inputs_offset(), 1};
    if (!context_.scratch_tags.replace(thread, 0)) return place;
    const Target& target = locate(first_panel);
    prefetch(norm_.scale, norm_.width * sizeof(float));
    prefetch_start(target.main.part(first_panel, 2));
    prepare(0, thread, place);
    return place;
  }

  void prepare(size_t row, unsigned thread, Place place) {
    const float* x = x_->row(row);
    float* own = tile(thread, 2);
    if (norm_.scale != nullptr) {
      context_.kernels.normalize(norm_, x, own);
      x = own;
    }
    if (split_values_ != 0) {
      float* rest = own + stride_of(depth_);
      has_rest_[row] = has_outliers({x, depth_});
      if (has_rest_[row]) {
        split({x, depth_}, split_values_, inputs_.input_limit(form()), own, rest);
        x = own;
      } else {
        std::fill_n(rest, depth_, 0);
      }
      inputs_.prepare(rest, place, context_.rows.count + row);
    }
    inputs_.prepare(x, place, row);
  }

  // A row without a rest gains zeros, so its result does not depend on the others.
  void add_rests(const Matrix& matrix, Place place, size_t row, size_t row_count, unsigned thread) const {
    if (split_values_ == 0 || std::count(&has_rest_[row], &has_rest_[row] + row_count, 1) == 0) return;
    const Operand rests =
        inputs_.multiply(matrix, place, context_.rows.count + row, row_count, tile(thread, 1), thread);
    context_.kernels.combine({.x = {tile(thread, 0), rests.stride},
                              .addend = rests,
                              .row_count = row_count,
                              .width = rests.stride,
                              .out = tile(thread, 0),
                              .out_stride = rests.stride});
  }

  // Does up to `most` panels, within one projection, and returns how many.
  size_t project(size_t row, size_t row_count, size_t panel, size_t most, Place place,
                 unsigned thread) const {
    const Target& target = locate(panel);
    Matrix main = target.main.part(panel, most);
    Matrix second = target.factor.panel_count != 0 ? target.factor.part(panel, most) : Matrix{};
    read_in_turn(main, second, goes_on_);
    const size_t column = panel * kPanelRows;

    const Operand product = inputs_.multiply(main, place, row, row_count, tile(thread, 0), thread);
    add_rests(main, place, row, row_count, thread);
    Operand factor = {};
    if (second.panel_count != 0)
      factor = inputs_.multiply(second, place, row, row_count, tile(thread, 1), thread);
    const auto part = [&](const float* bias) { return bias != nullptr ? bias + column : nullptr; };
    const Buffer& out = *target.out;
    context_.kernels.combine({.x = product,
                              .bias = part(target.bias),
                              .activation = target.activation,
                              .parameter = target.parameter,
                              .factor = factor,
                              .factor_bias = part(target.factor_bias),
                              .addend = context_.operand(target.addend, row, column),
                              .row_count = row_count,
                              .width = std::min<size_t>(product.stride, target.width - column),
                              .out = out.row(row) + column,
                              .out_stride = out.stride});
    return main.panel_count;
  }

  const Stage& stage_;
  const Context& context_;
  const Buffer* x_ = nullptr;
  Norm norm_ = {};
  std::vector<Target> targets_;
  size_t depth_;
  PreparedRows inputs_;
  bool goes_on_ = false;    // Of the running loop.
  size_t panel_count_ = 0;  // Of all projections.
  // The logits' input can have outliers, whose scale would round the values beside them away. Such a row is
  // split in blocks of this size, and its rest is prepared as one more row. Zero where none is split.
  size_t split_values_ = 0;
  std::vector<uint8_t> has_rest_;  // By row. Empty unless this makes the logits.
};

}  // namespace

std::unique_ptr<Operation> make_multiply(const Stage& stage, Context& context) {
  return std::make_unique<Multiply>(stage, context);
}

}  // namespace aprhost::cpu
