// Matrix products of a few rows, with the norm before them and the bias, activation, gate and residual after.
#include <optional>

#include "plugins/backends/vulkan/dot_kernel.hpp"

namespace aprhost::vulkan {
namespace {

constexpr uint32_t kDotRows = 4;

class DotProducts {
 public:
  DotProducts(const Stage& stage, const sdk::Node* norm, ValueId x, Workshop& workshop) : x_(x) {
    // A layer norm needs its mean before any product, so it runs on its own.
    if (norm != nullptr && norm->op == sdk::Op::kLayerNorm) {
      normalize_ = make_normalizer(*norm, workshop);
      normed_ = workshop.scratch(Workshop::Scratch::kNormed, workshop.limits.max_rows, norm->width);
    } else if (norm != nullptr) {
      rms_norm_ = norm;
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
      const auto kernel = [&](uint32_t rows) {
        const DotJob job = {rms_norm_ != nullptr ? DotRole::kNorms : DotRole::kPlain, rows, panel_count,
                            product.matrix->slice_count};
        return DotKernel(product.matrix->packer->form, job, workshop.adapter, workshop.pipelines);
      };
      // Reproducible results get the same kernel for any number of rows.
      if (!workshop.limits.reproducible) product.for_one = kernel(1);
      if (workshop.limits.reproducible || workshop.limits.max_rows > 1) product.for_more = kernel(kDotRows);
    }
  }

  void operator()(const Pass& pass) const {
    if (normalize_) normalize_(pass, pass.values[x_], kNoValue, normed_);
    const Value& x = normalize_ ? normed_ : pass.values[x_];
    pass.each_window(row_bytes_, row_flops_, [&](uint32_t first, uint32_t count) {
      for (const Product& product : products_) record(pass, product, x, first, count);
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

  void record(const Pass& pass, const Product& product, const Value& x, uint32_t first,
              uint32_t count) const {
    const backends::Projection& projection = product.projection;
    const Value& y = pass.values[projection.out];
    const Region in = x.rows(first, count);
    DotArguments arguments = dot_arguments(*product.matrix, x, y);
    arguments.row_count = count;
    arguments.activation = static_cast<uint32_t>(projection.activation);
    arguments.parameter = projection.parameter;
    arguments.bias_count = product.biases.bytes / y.row_bytes();
    arguments.has_addend = projection.addend != kNoValue;
    arguments.epsilon = rms_norm_ != nullptr ? rms_norm_->epsilon : 0;
    const DotKernel& kernel = count == 1 && product.for_one ? *product.for_one : *product.for_more;
    for (const Matrix::Piece& piece : product.matrix->pieces) {
      arguments.panel_count = piece.panel_count;
      arguments.first_output = piece.first_panel * product.matrix->panel_outputs();
      kernel.dispatch(pass.commands,
                      {{0, piece.region},
                       {1, in},
                       {2, y.rows(first, count), kWritten},
                       {3, pass.rows_or(projection.addend, first, count, in)},
                       {4, arguments.bias_count != 0 ? product.biases : in},
                       {5, rms_norm_ != nullptr ? norm_scale_ : in},
                       {6, y.rows(first, count), kWritten}},
                      arguments);
    }
  }

  ValueId x_;
  Normalizer normalize_;
  Value normed_;
  const sdk::Node* rms_norm_ = nullptr;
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
