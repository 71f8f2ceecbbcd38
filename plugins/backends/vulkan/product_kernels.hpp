// The shaders of matrix products, which experts use too.
#pragma once

#include "plugins/backends/vulkan/operation.hpp"

namespace aprhost::vulkan {

// As in shaders/product.glsl.
struct ProductArguments {
  uint32_t row_count, depth, width, x_stride, y_stride, slice_count, panel_bytes, panel_count, first_output;
  uint32_t activation, is_gated, bias_count, has_addend, has_norm;
  float epsilon, parameter;
  uint32_t first_expert, expert_count, picks_sources, scales_y, zero;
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
    uint32_t filling = 1;  // The workgroups that run at once. With far fewer, the depth is cut into splits.
    uint32_t time = 1;     // That those take, compared with the other kernels.

    uint64_t tile_count(uint32_t row_count, uint64_t panel_count) const {
      return divide_up(row_count, rows) * divide_up(panel_count, panels);
    }
    uint32_t split_count(uint32_t row_count, uint64_t stage_panels, uint32_t slice_count) const;
    // What the splits of one matrix leave in their scratch.
    uint64_t partial_floats(uint32_t row_count, uint64_t panel_count, uint32_t split_count) const {
      return split_count == 1 ? 0
                              : tile_count(row_count, panel_count) * split_count * rows * panels * kPanelRows;
    }
  };

  // Batches are judged in steps of this many rows, which divides the rows of every tile.
  static constexpr uint32_t kRowStep = 16;

  // `stage_panels` are those of all the products that run at the same time. With `keeps_f32`, no kernel
  // rounds to f16.
  ProductKernels(const Matrix& matrix, backends::Activation activation, uint64_t stage_panels,
                 Workshop& workshop, bool keeps_f32 = false);

  // Whether x comes from a Rounder.
  bool take_halves() const { return take_halves_; }
  // Of the smallest tile.
  uint32_t least_rows() const { return kernels_.front().rows; }
  // The one that should be fastest.
  const Kernel& for_rows(uint32_t count) const;

 private:
  bool take_halves_;
  uint32_t slice_count_;
  uint64_t stage_panels_;
  std::vector<Kernel> kernels_;  // By their rows.
};

// Rounds rows to f16, after an RMS norm unless that is null.
class Rounder {
 public:
  // A rounded row is no longer than a value's row that is this wide, or as wide as itself.
  static constexpr uint32_t kLeastWidth = 128;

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
