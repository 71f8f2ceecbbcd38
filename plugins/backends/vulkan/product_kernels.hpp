// The shaders of matrix products, which experts use too.
#pragma once

#include "plugins/backends/vulkan/operation.hpp"

namespace aprhost::vulkan {

// As in shaders/product.glsl.
struct ProductArguments {
  uint32_t row_count, depth, width, x_stride, y_stride, slice_count, panel_bytes, panel_count, first_output;
  uint32_t activation, is_gated, bias_count, has_addend, has_norm;
  float epsilon, parameter;
  uint32_t first_expert, expert_count, picks_sources, scales_y;
};

// Those that follow from the matrix and the values.
ProductArguments arguments_for(const Matrix& matrix, const Value& x, const Value& y);

// The pipelines for one matrix.
class ProductKernels {
 public:
  // A pipeline, and what one of its workgroups takes.
  struct Kernel {
    const Pipeline* pipeline;
    uint32_t rows;
    uint32_t panels;
    uint32_t most_batch_rows;
    bool takes_halves = false;  // Its x comes from a Rounder.
  };

  // With `keeps_f32`, none of them rounds to f16.
  ProductKernels(const Matrix& matrix, Workshop& workshop, bool keeps_f32 = false);

  // Reproducible results get the same one for any number of rows. For experts, its `rows` depend on nothing
  // but `count`.
  const Kernel& for_rows(uint32_t count) const {
    return *std::ranges::lower_bound(kernels_, count, {}, &Kernel::most_batch_rows);
  }

 private:
  void add_for_rows(const Matrix& matrix, uint32_t rows, uint32_t most, Workshop& workshop);
  void add_for_halves(const Matrix& matrix, const MatrixShape& shape, Workshop& workshop);

  std::vector<Kernel> kernels_;
};

// Rounds rows to f16, after an RMS norm unless that is null.
class Rounder {
 public:
  Rounder(uint32_t most_rows, uint32_t depth, const sdk::Node* rms_norm, Workshop& workshop);

  // The result is good until the next call of any Rounder.
  Value record(const Pass& pass, const Value& x, uint32_t first, uint32_t count) const;

 private:
  uint32_t depth_;
  const sdk::Node* rms_norm_;
  const Pipeline* pipeline_ = nullptr;
  Region norm_scale_;
  Value halves_;
};

}  // namespace aprhost::vulkan
