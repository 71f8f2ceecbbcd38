// Matrix products, with the norm before them and the bias, activation, gate and residual after them.
#include "plugins/backends/vulkan/operation.hpp"

namespace aprhost::vulkan {
namespace {

constexpr uint32_t kFewRows = 4;
constexpr uint32_t kTileSize = 64;

struct Arguments {
  uint32_t row_count, depth, width, x_stride, y_stride, slice_count, panel_bytes, panel_count, first_output;
  uint32_t activation, is_gated, bias_count, has_addend, has_norm;
  float epsilon;
};

// A pipeline, and what one of its workgroups takes.
struct Kernel {
  const Pipeline* pipeline;
  uint32_t rows;
  uint32_t panels;
  uint32_t most_batch_rows;
};

// For ever more rows. Reproducible results need the same one for any number.
std::vector<Kernel> kernels_for(const Form& form, Workshop& workshop) {
  const auto for_rows = [&](uint32_t rows, uint32_t most) {
    std::vector<uint32_t> constants = form.constants();
    constants.push_back(rows);
    return Kernel{workshop.pipelines.request(Shader::kMultiplyRows, constants), rows, 1, most};
  };
  if (workshop.limits.reproducible) return {for_rows(kFewRows, UINT32_MAX)};
  std::vector<Kernel> kernels = {for_rows(1, 1)};
  if (workshop.limits.max_rows > 1) kernels.push_back(for_rows(kFewRows, kMostUntiledRows));
  if (workshop.limits.max_rows > kMostUntiledRows) {
    kernels.push_back({workshop.pipelines.request(Shader::kMultiplyTiles, form.constants()), kTileSize,
                       kTileSize / kPanelRows, UINT32_MAX});
  }
  return kernels;
}

class Product {
 public:
  // `rms_norm` may be null.
  Product(const backends::Projection& projection, const sdk::Node* rms_norm, Workshop& workshop)
      : projection_(projection), rms_norm_(rms_norm) {
    const auto weight = [&](const sdk::Node* node, size_t index) {
      return node != nullptr && index < node->weights.size() ? &workshop.graph.weight(*node, index) : nullptr;
    };
    matrix_ =
        workshop.weights.matrix(workshop.graph.weight(*projection.main, 0), weight(projection.factor, 0));
    kernels_ = kernels_for(matrix_->packer->form, workshop);
    if (weight(projection.main, 1) != nullptr || weight(projection.factor, 1) != nullptr) {
      biases_ = workshop.weights.vectors(weight(projection.main, 1), weight(projection.factor, 1));
    }
    if (rms_norm != nullptr) norm_scale_ = workshop.weights.vectors(weight(rms_norm, 0), nullptr);
  }

  void record(const Pass& pass, const Value& x) const {
    const Value& y = pass.values[projection_.out];
    pass.each_window(std::max(x.row_bytes(), y.row_bytes()), [&](uint32_t first, uint32_t count) {
      const Kernel& kernel = *std::ranges::lower_bound(kernels_, count, {}, &Kernel::most_batch_rows);
      // A binding that the shader does not read still needs a buffer.
      const Region in = x.rows(first, count);
      const bool has_addend = projection_.addend != kNoValue;
      Arguments arguments = arguments_for(x, y, count);
      for (const Matrix::Piece& piece : matrix_->pieces) {
        arguments.panel_count = piece.panel_count;
        arguments.first_output = piece.first_output;
        pass.commands.dispatch(
            kernel.pipeline,
            {{0, piece.region},
             {1, in},
             {2, y.rows(first, count), kWritten},
             {3, has_addend ? pass.values[projection_.addend].rows(first, count) : in},
             {4, arguments.bias_count != 0 ? biases_ : in},
             {5, arguments.has_norm ? norm_scale_ : in}},
            arguments, {divide_up(count, kernel.rows), divide_up(piece.panel_count, kernel.panels), 1});
      }
    });
  }

 private:
  Arguments arguments_for(const Value& x, const Value& y, uint32_t row_count) const {
    return {.row_count = row_count,
            .depth = static_cast<uint32_t>(matrix_->main->row_values()),
            .width = projection_.main->width,
            .x_stride = x.stride,
            .y_stride = y.stride,
            .slice_count = matrix_->slice_count,
            .panel_bytes = matrix_->panel_bytes,
            .activation = static_cast<uint32_t>(projection_.activation),
            .is_gated = projection_.factor != nullptr,
            .bias_count = static_cast<uint32_t>(biases_.bytes / y.row_bytes()),
            .has_addend = projection_.addend != kNoValue,
            .has_norm = rms_norm_ != nullptr,
            .epsilon = rms_norm_ != nullptr ? rms_norm_->epsilon : 0};
  }

  backends::Projection projection_;
  const sdk::Node* rms_norm_;
  const Matrix* matrix_;
  std::vector<Kernel> kernels_;
  Region biases_;
  Region norm_scale_;
};

}  // namespace

Operation make_multiply(const Stage& stage, Workshop& workshop) {
  // A layer norm needs its mean before any product, so it runs on its own.
  const bool has_layer_norm = stage.node != nullptr && stage.node->op == sdk::Op::kLayerNorm;
  Normalizer normalize;
  Value normed;
  if (has_layer_norm) {
    normalize = make_normalizer(*stage.node, workshop);
    Value& scratch = workshop.normed[stage.node->width];
    if (scratch.stride == 0) {
      scratch = workshop.arena.reserve_value(workshop.limits.max_rows, stage.node->width, "activations");
    }
    normed = scratch;
  }
  std::vector<Product> products;
  products.reserve(stage.projections.size());
  for (const backends::Projection& projection : stage.projections) {
    products.emplace_back(projection, has_layer_norm ? nullptr : stage.node, workshop);
  }
  return [&stage, normalize, normed, products](const Pass& pass) {
    const Value& x = pass.values[stage.inputs[0]];
    if (normalize) normalize(pass, x, normed);
    for (const Product& product : products) product.record(pass, normalize ? normed : x);
  };
}

}  // namespace aprhost::vulkan
