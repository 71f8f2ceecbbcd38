// The shaders that multiply a matrix with a few rows, at the speed of memory. shaders/dots.glsl has the
// terms.
#pragma once

#include "plugins/backends/vulkan/operation.hpp"

namespace aprhost::vulkan {

// The most that a workgroup takes.
constexpr uint32_t kDotRows = 4;

enum class DotRole : uint32_t {
  kPlain,
  kNorms,    // x passes an RMS norm.
  kChooses,  // A row of y is an entry, whose expert the shader finds.
  kBlends,   // A row of x is all entries of a row, each of which meets its expert.
};

// Specialisation constants, of four bytes each.
struct DotJob {
  uint32_t rows = 1;  // That a workgroup takes: 1 or kDotRows.
  DotRole role = DotRole::kPlain;
  uint32_t activation = 0;
  float parameter = 0;
  uint32_t bias_count = 0;
  uint32_t has_addend = false;
  float epsilon = 0;
  uint32_t expert_count = 1;  // To choose from.
  uint32_t top_k = 1;
  uint32_t normalizes = false;
  uint32_t takes_share = false;  // The result is multiplied by its entry's share.
  uint32_t scales_y = false;     // The result is multiplied by what y holds.
};

// How a workgroup shares its work out.
struct DotShape {
  uint32_t threads, lanes, run;
};

// `panel_count` is that of all products that run at the same time, for one row.
DotShape usual_dot_shape(const Matrix& matrix, const DotJob& job, uint64_t panel_count,
                         const Adapter& adapter);

// Borrows the matrix.
class DotKernel {
 public:
  // What the job does not have stays empty.
  struct Operands {
    Region x;
    Region y;
    Region addend;  // Or the scores, for kChooses.
    Region biases;
    Region norm_scale;
    Region chosen;
  };

  // With as much of `shape` as the device allows.
  DotKernel(const Matrix& matrix, const DotJob& job, DotShape shape, const Adapter& adapter,
            Pipelines& pipelines);

  void record(Commands& commands, uint32_t row_count, const Operands& operands) const;

 private:
  const Matrix* matrix_;
  const Pipeline* pipeline_;
  uint32_t rows_;
  uint32_t panels_;
};

// What a row counts for in a submission. With few rows, reading a weight takes longer than multiplying it.
uint64_t dot_flops(const Matrix& matrix);

}  // namespace aprhost::vulkan
