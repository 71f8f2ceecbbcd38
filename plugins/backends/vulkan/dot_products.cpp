// Matrix products of a few rows, with the norm before them and the bias, activation, gate and residual after.
#include <optional>

#include "plugins/backends/vulkan/dot_kernel.hpp"

namespace aprhost::vulkan {
namespace {

class DotProducts {
 public:
  DotProducts(const Stage& stage, const sdk::Node* norm, ValueId x, Workshop& workshop) : x_(x) {
    const sdk::Node* rms_norm = nullptr;
    // A layer norm needs its mean before any product, so it runs on its own.
    if (norm != nullptr && norm->op == sdk::Op::kLayerNorm) {
      normalize_ = make_normalizer(*norm, workshop);
      normed_ = workshop.scratch(Workshop::Scratch::kNormed, workshop.limits.max_rows, norm->width);
    } else if (norm != nullptr) {
      rms_norm = norm;
      norm_scale_ = workshop.weights.vectors(&workshop.graph.weight(*norm, 0), nullptr);
    }
    size_t widest = workshop.widths[x];
    uint64_t panel_count = 0;
    for (const backends::Projection& projection : stage.projections) {
      const Matrix* matrix = workshop.weights.matrix_of(workshop.graph, projection);
      products_.push_back({projection, matrix, workshop.weights.biases_of(workshop.graph, projection)});
      widest = std::max(widest, workshop.widths[projection.out]);
      panel_count += matrix->expert_panels();
      row_flops_ += dot_flops(*matrix);
    }
    row_bytes_ = stride_of(widest) * sizeof(float);
    for (Product& product : products_) {
      const backends::Projection& projection = product.projection;
      const auto kernel = [&](uint32_t rows) {
        const DotJob job = {.rows = rows,
                            .role = rms_norm != nullptr ? DotRole::kNorms : DotRole::kPlain,
                            .activation = static_cast<uint32_t>(projection.activation),
                            .parameter = projection.parameter,
                            .bias_count = static_cast<uint32_t>(product.biases.bytes / sizeof(float) /
                                                                stride_of(product.matrix->width)),
                            .has_addend = projection.addend != kNoValue,
                            .epsilon = rms_norm != nullptr ? rms_norm->epsilon : 0};
        return DotKernel(*product.matrix, job,
                         usual_dot_shape(*product.matrix, job, panel_count, workshop.adapter),
                         workshop.adapter, workshop.pipelines);
      };
      // Reproducible results get the same kernel for any number of rows.
      if (!workshop.limits.reproducible) product.for_one = kernel(1);
      if (workshop.limits.reproducible || workshop.limits.max_rows > 1) product.for_more = kernel(kDotRows);
    }
  }

  void operator()(const Pass& pass) const {
    if (normalize_) normalize_(pass, pass.values[x_], kNoValue, normed_);
    const Value& x = normalize_ ? normed_ : pass.values[x_];
    pass.each_window(row_bytes_, row_flops_, 1, [&](uint32_t first, uint32_t count) {
      for (const Product& product : products_) {
        const DotKernel& kernel = count == 1 && product.for_one ? *product.for_one : *product.for_more;
        kernel.record(pass.commands, count,
                      {.x = x.rows(first, count),
                       .y = pass.values[product.projection.out].rows(first, count),
                       .addend = pass.rows_or(product.projection.addend, first, count, {}),
                       .biases = product.biases,
                       .norm_scale = norm_scale_});
      }
    });
  }

 private:
  struct Product {
    backends::Projection projection;
    const Matrix* matrix;
    Region biases;
    std::optional<DotKernel> for_one;
    std::optional<DotKernel> for_more;
  };

  ValueId x_;
  Normalizer normalize_;
  Value normed_;
  Region norm_scale_;
  std::vector<Product> products_;
  uint64_t row_bytes_ = 0;  // Of the widest value.
  uint64_t row_flops_ = 0;
};

// Whether a product can apply the norm of the stage before it, and so need not wait for that stage.
bool can_repeat_norm(const Stage& before, const Stage& stage, const backends::Plan& plan,
                     const sdk::Graph& graph) {
  if (before.kind != Stage::Kind::kNorm || before.outputs[0] != stage.inputs[0] || stage.node != nullptr ||
      before.node->op != sdk::Op::kRmsNorm || before.inputs[1] != kNoValue ||
      graph.weight(*before.node, 0).row_values() != before.node->width) {
    return false;
  }
  return std::ranges::none_of(
      stage.outputs, [&](ValueId out) { return plan.offsets[out] == plan.offsets[before.inputs[0]]; });
}

}  // namespace

Operation make_dot_products(const backends::Plan& plan, size_t index, Workshop& workshop) {
  const Stage& stage = plan.stages[index];
  // The rows that go past the first output stage may be fewer than those before it.
  if (index != 0 && index != plan.first_output_stage) {
    const Stage& before = plan.stages[index - 1];
    if (can_repeat_norm(before, stage, plan, workshop.graph))
      return DotProducts(stage, before.node, before.inputs[0], workshop);
  }
  return DotProducts(stage, stage.node, stage.inputs[0], workshop);
}

}  // namespace aprhost::vulkan
