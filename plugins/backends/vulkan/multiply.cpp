// Matrix products, with the norm before them and the bias, activation, gate and residual after them.
#include "aprhost/sdk/precision.hpp"
#include "plugins/backends/vulkan/product_kernels.hpp"
#include "plugins/backends/vulkan/splits.hpp"

namespace aprhost::vulkan {
namespace {

class Product {
 public:
  // `rms_norm` may be null.
  Product(const backends::Projection& projection, const sdk::Node* rms_norm, bool keeps_f32,
          uint64_t stage_panels, Workshop& workshop)
      : projection_(projection),
        rms_norm_(rms_norm),
        matrix_(workshop.weights.matrix_of(workshop.graph, projection)),
        kernels_(*matrix_, projection.activation, stage_panels, workshop, keeps_f32),
        stage_panels_(stage_panels),
        biases_(workshop.weights.biases_of(workshop.graph, projection)) {
    if (rms_norm != nullptr)
      norm_scale_ = workshop.weights.vectors(&workshop.graph.weight(*rms_norm, 0), nullptr);
  }

  bool takes_halves() const { return kernels_.take_halves(); }
  uint32_t least_rows() const { return kernels_.least_rows(); }
  uint64_t panel_count() const { return matrix_->expert_panels(); }

  // The most that its splits leave in their scratch. Only batches of few tiles have any.
  uint64_t partial_floats(uint32_t most_rows) const {
    constexpr uint32_t kRowStep = ProductKernels::kRowStep;
    uint64_t floats = 0;
    for (uint32_t count = kRowStep; count < most_rows + kRowStep; count += kRowStep) {
      const ProductKernels::Kernel& kernel = kernels_.for_rows(count);
      const uint32_t splits = kernel.split_count(count, stage_panels_, matrix_->slice_count);
      floats = std::max(floats, kernel.partial_floats(count, panel_count(), splits));
    }
    return floats;
  }

  // `x` has only the rows from `first` on.
  void record(const Pass& pass, const Value& x, uint32_t first, uint32_t count,
              const Region& partials) const {
    const Value& y = pass.values[projection_.out];
    const ProductKernels::Kernel& kernel = kernels_.for_rows(count);
    uint32_t splits = kernel.split_count(count, stage_panels_, matrix_->slice_count);
    if ((kMostSplitGroups + kernel.partial_floats(count, panel_count(), splits)) * sizeof(float) >
        partials.bytes)
      splits = 1;
    // The shader of halves has no norm, and the other no splits.
    const Binding fifth = takes_halves() ? Binding{5, splits > 1 ? partials : y.rows(first, count), kWritten}
                                         : Binding{5, rms_norm_ != nullptr ? norm_scale_ : x.region};
    ProductArguments arguments = arguments_for(*matrix_, x, y);
    arguments.row_count = count;
    arguments.activation = static_cast<uint32_t>(projection_.activation);
    arguments.parameter = projection_.parameter;
    arguments.bias_count = biases_.bytes / y.row_bytes();
    arguments.has_addend = projection_.addend != kNoValue;
    arguments.has_norm = rms_norm_ != nullptr;
    arguments.epsilon = rms_norm_ != nullptr ? rms_norm_->epsilon : 0;
    for (const Matrix::Piece& piece : matrix_->pieces) {
      arguments.panel_count = piece.panel_count;
      arguments.first_output = piece.first_panel * matrix_->panel_outputs();
      pass.commands.dispatch(
          kernel.pipeline,
          {{0, piece.region},
           {1, x.region},
           {2, y.rows(first, count), kWritten},
           {3, pass.rows_or(projection_.addend, first, count, x.region)},
           {4, arguments.bias_count != 0 ? biases_ : x.region},
           fifth},
          arguments, {divide_up(count, kernel.rows), divide_up(piece.panel_count, kernel.panels), splits});
    }
  }

 private:
  backends::Projection projection_;
  const sdk::Node* rms_norm_;
  const Matrix* matrix_;
  ProductKernels kernels_;
  uint64_t stage_panels_;
  Region biases_;
  Region norm_scale_;
};

// A row for each product, since they run at the same time. It is empty if none has splits.
Value partials_for(const std::vector<Product>& products, Workshop& workshop) {
  uint64_t floats = 0;
  for (const Product& product : products)
    floats = std::max(floats, product.partial_floats(workshop.limits.max_rows));
  if (floats == 0) return {};
  const uint64_t most = workshop.adapter.range_bytes / kAlignment * (kAlignment / sizeof(float));
  return workshop.scratch(Workshop::Scratch::kPartials, products.size(),
                          std::min(kMostSplitGroups + floats, most));
}

}  // namespace

Operation make_multiply(const Stage& stage, Workshop& workshop) {
  // A layer norm needs its mean before any product, so it runs on its own.
  const bool has_layer_norm = stage.node != nullptr && stage.node->op == sdk::Op::kLayerNorm;
  Normalizer normalize;
  Value normed;
  if (has_layer_norm) {
    normalize = make_normalizer(*stage.node, workshop);
    normed = workshop.scratch(Workshop::Scratch::kNormed, workshop.limits.max_rows, stage.node->width);
  }
  const sdk::Node* rms_norm = has_layer_norm ? nullptr : stage.node;
  // The products of a stage share their input, rounded or not.
  const bool keeps_f32 = sdk::amplifies_errors(workshop.graph) &&
                         std::ranges::any_of(stage.projections, [&](const backends::Projection& projection) {
                           return !workshop.graph.weight(*projection.main, 0).type().is_quantized();
                         });
  uint64_t panels = 0;
  for (const backends::Projection& projection : stage.projections)
    panels += workshop.weights.matrix_of(workshop.graph, projection)->expert_panels();
  std::vector<Product> products;
  products.reserve(stage.projections.size());
  size_t widest = std::max<size_t>(workshop.widths[stage.inputs[0]], Rounder::kLeastWidth);
  for (const backends::Projection& projection : stage.projections) {
    products.emplace_back(projection, rms_norm, keeps_f32, panels, workshop);
    widest = std::max(widest, workshop.widths[projection.out]);
  }
  const uint32_t depth = workshop.widths[stage.inputs[0]];
  const Rounder rounder(workshop.limits.max_rows, depth, rms_norm, workshop);
  const Value partials = partials_for(products, workshop);
  // The budget of a submission is meant for the matrix units, if there are any.
  const uint64_t row_flops =
      2 * panels * kPanelRows * depth * (workshop.adapter.matrices && keeps_f32 ? 8 : 1);
  return [&stage, normalize, normed, products, widest, rounder, partials, row_flops](const Pass& pass) {
    if (normalize) normalize(pass, pass.values[stage.inputs[0]], kNoValue, normed);
    const Value& x = normalize ? normed : pass.values[stage.inputs[0]];
    const uint64_t row_bytes = stride_of(widest) * sizeof(float);
    pass.each_window(row_bytes, row_flops, products[0].least_rows(), [&](uint32_t first, uint32_t count) {
      const Value rows = products[0].takes_halves() ? rounder.record(pass, x, first, count)
                                                    : Value{x.rows(first, count), x.stride};
      for (size_t i = 0; i < products.size(); ++i)
        products[i].record(pass, rows, first, count, partials.rows(i, 1));
    });
  };
}

}  // namespace aprhost::vulkan
