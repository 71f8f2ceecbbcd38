// The shaders that multiply a matrix with a few rows, at the speed of memory. shaders/dots.glsl has the
// terms.
#pragma once

#include "plugins/backends/vulkan/operation.hpp"

namespace aprhost::vulkan {

// As in shaders/dots.glsl.
struct DotArguments {
  uint32_t row_count, depth, width, x_stride, y_stride, slice_count, panel_bytes, panel_count, first_output;
  uint32_t activation, is_gated, bias_count, has_addend;
  float epsilon, parameter;
  uint32_t first_expert, expert_count, top_k, scores_stride, normalizes, takes_share, resumes;
};

// Those that follow from the matrix and the values.
DotArguments dot_arguments(const Matrix& matrix, const Value& x, const Value& y);

enum class DotRole : uint32_t {
  kPlain,
  kNorms,    // x passes an RMS norm.
  kChooses,  // A row of y is an entry, whose expert the shader finds.
  kBlends,   // A row of x is all entries of a row, each of which meets its expert.
};

struct DotJob {
  DotRole role;
  uint32_t rows;         // That a workgroup takes.
  uint64_t panel_count;  // For one row, of all products that run at the same time.
  uint32_t slice_count;  // Of a row of x.
  uint32_t expert_count = 1;
  uint32_t entry_slices = 1;
};

// How a workgroup shares its work out.
struct DotShape {
  uint32_t threads, lanes, in_flight;
};

class DotKernel {
 public:
  DotKernel(const Form& form, const DotJob& job, const Adapter& adapter, Pipelines& pipelines);
  // With `shape`, or as much of it as the device allows.
  DotKernel(const Form& form, const DotJob& job, DotShape shape, const Adapter& adapter,
            Pipelines& pipelines);

  void dispatch(Commands& commands, const std::vector<Binding>& bindings,
                const DotArguments& arguments) const {
    commands.dispatch(pipeline_, bindings, arguments,
                      {divide_up(arguments.row_count, rows_), divide_up(arguments.panel_count, panels_), 1});
  }

 private:
  const Pipeline* pipeline_;
  uint32_t rows_;
  uint32_t panels_;
};

// What a row counts for in a submission. With few rows, reading a weight takes longer than multiplying it.
uint64_t dot_flops(const Matrix& matrix);

}  // namespace aprhost::vulkan
