// Matrix products, with the norm before them and the bias, activation, gate and residual after them.
#include "aprhost/sdk/precision.hpp"
#include "plugins/backends/vulkan/product_kernels.hpp"
#include "plugins/backends/vulkan/splits.hpp"

namespace aprhost::vulkan {
namespace {

// Null if there is no such node or weight.
const sdk::Tensor* weight_of(const sdk::Graph& graph, const sdk::Node* node, size_t index) {
  return node != nullptr && index < node->weights.size() ? &graph.weight(*node, index) : nullptr;
}

class Product {
 public:
  // `rms_norm` may be null.
  Product(const backends::Projection& projection, const sdk::Node* rms_norm, bool keeps_f32,
          Workshop& workshop)
      : projection_(projection),
        rms_norm_(rms_norm),
        matrix_(workshop.weights.matrix(workshop.graph.weight(*projection.main, 0),
                                        weight_of(workshop.graph, projection.factor, 0))),
        kernels_(*matrix_, projection.activation, workshop, keeps_f32) {
    const sdk::Tensor* bias = weight_of(workshop.graph, projection.main, 1);
    const sdk::Tensor* factor_bias = weight_of(workshop.graph, projection.factor, 1);
    if (bias != nullptr || factor_bias != nullptr) biases_ = workshop.weights.vectors(bias, factor_bias);
    if (rms_norm != nullptr)
      norm_scale_ = workshop.weights.vectors(&workshop.graph.weight(*rms_norm, 0), nullptr);
  }

  bool takes_halves() const { return kernels_.take_halves(); }
  uint64_t panel_count() const { return matrix_->expert_panels(); }

  // The most that its splits leave in their scratch. Only batches of few tiles have any.
  uint64_t partial_floats(uint32_t most_rows, uint64_t stage_panels) const {
    constexpr uint32_t kRowStep = 16;  // It divides the rows of every tile.
    uint64_t floats = 0;
    for (uint32_t count = kRowStep; count < most_rows + kRowStep; count += kRowStep) {
      const ProductKernels::Kernel& kernel = kernels_.for_rows(count, stage_panels);
      const uint32_t splits = kernel.split_count(count, stage_panels, matrix_->slice_count);
      floats = std::max(floats, kernel.partial_floats(count, panel_count(), splits));
    }
    return floats;
  }

  // `x` has only the rows from `first` on.
  void record(const Pass& pass, const Value& x, uint32_t first, uint32_t count, uint64_t stage_panels,
              const Region& partials) const {
    const Value& y = pass.values[projection_.out];
    const ProductKernels::Kernel& kernel = kernels_.for_rows(count, stage_panels);
    uint32_t splits = kernel.split_count(count, stage_panels, matrix_->slice_count);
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
  Region biases_;
  Region norm_scale_;
};

// A row for each product, since they run at the same time. It is empty if none has splits.
Value partials_for(const std::vector<Product>& products, uint64_t stage_panels, Workshop& workshop) {
  uint64_t floats = 0;
  for (const Product& product : products)
    floats = std::max(floats, product.partial_floats(workshop.limits.max_rows, stage_panels));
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
  std::vector<Product> products;
  products.reserve(stage.projections.size());
  size_t widest = std::max<size_t>(workshop.widths[stage.inputs[0]], Rounder::kLeastWidth);
  for (const backends::Projection& projection : stage.projections) {
    products.emplace_back(projection, rms_norm, keeps_f32, workshop);
    widest = std::max(widest, workshop.widths[projection.out]);
  }
  const uint32_t depth = workshop.widths[stage.inputs[0]];
  const Rounder rounder(workshop.limits.max_rows, depth, rms_norm, workshop);
  uint64_t panels = 0;
  for (const Product& product : products) panels += product.panel_count();
  const Value partials = partials_for(products, panels, workshop);
  // The budget of a submission is meant for the matrix units, if there are any.
  const uint64_t row_flops =
      2 * panels * kPanelRows * depth * (workshop.adapter.matrices && keeps_f32 ? 8 : 1);
  return
      [&stage, normalize, normed, products, widest, rounder, panels, partials, row_flops](const Pass& pass) {
        if (normalize) normalize(pass, pass.values[stage.inputs[0]], kNoValue, normed);
        const Value& x = normalize ? normed : pass.values[stage.inputs[0]];
        pass.each_window(stride_of(widest) * sizeof(float), row_flops, [&](uint32_t first, uint32_t count) {
          const Value rows = products[0].takes_halves() ? rounder.record(pass, x, first, count)
                                                        : Value{x.rows(first, count), x.stride};
          for (size_t i = 0; i < products.size(); ++i)
            products[i].record(pass, rows, first, count, panels, partials.rows(i, 1));
        });
      };
}

}  // namespace aprhost::vulkan
