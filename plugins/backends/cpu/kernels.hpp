// What an instruction set provides. Data only.
//
// Each instruction set has a folder, a namespace and compiler flags of its own. Its files share no inline
// function or template instance with any other file, not even from std::, because the linker could keep its
// copy for everyone. The templates in generic/ are safe: their argument is a type of that namespace.
//
// Kernels neither allocate, throw nor keep state; they may take 256 KiB of stack. Each result depends only on
// its own row of activations, to the bit: not on how many rows, panels or queries came in the same call. A
// NaN among a row's activations makes that row's results NaN.
#pragma once

#include "plugins/backends/cpu/layout.hpp"
#include "plugins/backends/shared/activation.hpp"

namespace aprhost::cpu {

// The most rows of activations in one Product, and in one for `prompt_matrix`.
constexpr size_t kBlockRows = 128;
constexpr size_t kPromptBlockRows = 256;
// This many rows of prepared inputs after a Product's last can be read. They hold anything.
constexpr size_t kSpareRows = 32;
// In batches of up to this many rows a row always has the same result, which speculation relies on.
constexpr size_t kSmallBatchRows = 16;

// out[row][16 * panel + i] = row i of the panel . inputs[row]
struct Product {
  const std::byte* panels;  // Aligned to 32 bytes.
  size_t panel_bytes;
  size_t panel_count;
  size_t block_count;       // In one panel.
  const std::byte* inputs;  // From `prepare`; each row is aligned to 64 bytes.
  size_t input_stride;      // In bytes.
  size_t row_count;         // At least 1.
  float* out;               // Each row is aligned to 64 bytes.
  size_t out_stride;        // In floats, as are all strides of float arrays.
  // `out` holds the sums of the blocks before these. The result has the bits that one product of all gives.
  bool continues;
  const std::byte* next;  // What is worth prefetching after the panels. Null means what follows them.
};

// The kernels for one Form. How activations are rounded and laid out is their own affair.
struct MatrixKernels {
  size_t input_block_bytes;  // What `prepare` writes for each block of the depth.
  // Converts one row of `depth` activations. Only for a float form can its last block be partial.
  void (*prepare)(const float* x, size_t depth, std::byte* input);
  void (*multiply)(const Product& product);
  bool can_continue;        // Whether `multiply` heeds Product::continues.
  float input_limit = 127;  // Where `prepare` rounds to bytes: the level of a block's largest activation.
};

// Whole blocks of 16 rows of a tensor become as many blocks of a panel.
struct Packing {
  const std::byte* rows;  // Perhaps unaligned. No byte outside the blocks is read.
  size_t stride;          // In bytes.
  size_t block_count;
  uintptr_t ahead;  // What lies this many bytes past each block is prefetched. It need not be valid.
  std::byte* out;
};

// Rows of floats. Each can be read up to a multiple of 16 values; what lies past its width is arbitrary.
struct Operand {
  const float* data;  // Null if it is absent.
  size_t stride;      // Zero repeats one row.
};

using backends::Activation;

// out = activation(x + bias) * (factor + factor_bias) + addend
struct Combination {
  Operand x;
  const float* bias;
  Activation activation;
  float parameter;  // Of the activation.
  Operand factor;
  const float* factor_bias;
  Operand addend;
  size_t row_count;
  size_t width;
  float* out;  // Exactly `width` values of each row are written.
  size_t out_stride;
};

struct Norm {
  const float* scale;
  const float* bias;  // Null for an RMS norm; else the mean is subtracted too.
  size_t width;
  float epsilon;
};

// Attention of some queries to one head of one chunk. For each query, with s its scores:
//
//   peak = max(s),  total = sum(exp(s - peak)),  mix = sum(exp(s - peak) * value)
struct Chunk {
  const float* queries;  // Already scaled.
  // Each query sees the positions from its start to its end: at least one, within the chunk. Both ascend.
  const uint32_t* starts;
  const uint32_t* ends;
  size_t query_count;
  size_t head_size;
  size_t stride;  // Of `queries` and `partials`: `head_size` rounded up to 16, plus 16.
  float cap;      // Of the scores, or zero.
  // Positions that a query does not see may hold NaNs.
  const std::byte* pages[kChunkPages];
  const std::byte* next_pages[kChunkPages];  // Worth prefetching.
  size_t scales_at;  // The bytes from a page's keys to its scales. Zero if every scale is one.
  float* partials;   // Each row starts with the mix and ends with peak and total.
  // For `prompt_attend`: kRoomBytes for each element of a head, rounded up to 32 of them. Aligned to 64
  // bytes.
  std::byte* room;
};

constexpr size_t kRoomBytes = (2 * kChunkPositions + 32) * sizeof(float);

// out[row] = activation(the sum over the taps of weights[tap] * x[row + tap + 1 - taps]), for each column.
struct Convolution {
  Operand x;
  Operand earlier;       // The `taps` - 1 rows before those of x.
  const float* weights;  // Only `width` values of each tap can be read.
  size_t weight_stride;
  size_t taps;
  bool has_silu;
  size_t row_count;
  size_t width;
  float* out;  // Exactly `width` values of each row are written.
  size_t out_stride;
};

constexpr size_t kStripColumns = 64;

struct DeltaGates {
  float decay;
  float strength;
};

// Takes some columns of one head's state through rows of the gated delta rule. They lie in f32 panels:
// [kStripColumns / 16][key_size][16].
struct DeltaStrip {
  const float* before;
  float* after;  // May be `before`.
  size_t key_size;
  size_t width;  // The columns in use. The others hold anything.
  float scale;
  float epsilon;
  size_t row_count;
  Operand q;
  Operand k;
  Operand v;
  const DeltaGates* gates;
  float* out;  // Exactly `width` values of each row are written.
  size_t out_stride;
};

struct Kernels {
  MatrixKernels matrix[kFormCount];
  void (*pack[kFormCount])(const Packing& packing);  // All instruction sets give the same bytes.
  void (*combine)(const Combination& combination);
  // Reads `x`, the scale and the bias as an Operand, and writes exactly `width` values.
  void (*normalize)(const Norm& norm, const float* x, float* out);
  // Writes x / scale as f16 and returns the scale, a power of two. That is one unless f16 lacks the range for
  // the largest value. Infinities become NaNs. `count` is a multiple of 16.
  float (*narrow)(const float* x, size_t count, uint16_t* out);
  void (*attend)(const Chunk& chunk);
  void (*attend_f32)(const Chunk& chunk);  // For f32 panels.
  // Merges a chunk's partials into those of the chunks before it. Both are laid out as in a Chunk.
  void (*merge)(const float* partials, size_t query_count, size_t stride, float* merged);
  void (*convolve)(const Convolution& convolution);
  void (*advance)(const DeltaStrip& strip);
  // Where set: quicker kernels that round differently, for batches of more than kSmallBatchRows rows whose
  // results need not be reproducible.
  MatrixKernels prompt_matrix[kFormCount];
  void (*prompt_attend)(const Chunk& chunk);
};

// Each may be called only on a processor that has its instruction set.
namespace scalar {
Kernels kernels();
void add_packers(Kernels& kernels);
}  // namespace scalar
namespace avx2 {
Kernels kernels();
void add_packers(Kernels& kernels);
}  // namespace avx2
namespace avxvnni {
Kernels kernels();
}
namespace avx512 {
Kernels kernels();
void add_packers(Kernels& kernels);
}  // namespace avx512
namespace avx512bf16 {
Kernels kernels();
}
namespace zen {
Kernels kernels();
}
namespace amx {
Kernels kernels();
}
namespace armv8 {
Kernels kernels();
}
namespace neon {
Kernels kernels();
}
namespace i8mm {
Kernels kernels();
}

}  // namespace aprhost::cpu
