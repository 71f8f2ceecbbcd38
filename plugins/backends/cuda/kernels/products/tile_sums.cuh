// How the sums of a tiled product leave a block. They pass through shared memory, where the depth warps and
// the terms are added, and where a thread gets one pair of several rows.
#pragma once

#include "plugins/backends/cuda/kernels/products/halves.cuh"
#include "plugins/backends/cuda/kernels/products/stages.cuh"

namespace aprhost::cuda {

// Lane 4g + t has [tile][n][i]: side i / 2 of pair g, times row 8n + 2t + i % 2.
template <TileShape kShape>
using TileSums = float[kShape.warp_tiles][kShape.pass_rows / 8][4];

// What takes the gains of a pair's weights out of its sums. The pair is one of all the experts'.
__device__ __forceinline__ float2 inverse_gains(const Matrix& matrix, uint32_t pair) {
  const auto gains = load<float2>(matrix.gains + 2 * size_t{pair});
  const float unit = is_float(matrix.form) ? 1 : 1 / half_gain(Form::kQ80);
  return {unit * inverse_of_gain(gains.x), unit * inverse_of_gain(gains.y)};
}

struct alignas(16) RowNote {
  size_t start;  // The index of its first result.
  float factor;
};
static_assert(sizeof(RowNote) == kRowNoteBytes);

// The job is kept in shared memory, since the loops have no registers to spare.
__device__ __forceinline__ TileJob& noted_job(const TileArguments& arguments) {
  return *reinterpret_cast<TileJob*>(ptx::shared_memory() + arguments.notes_offset);
}
__device__ __forceinline__ RowNote* noted_rows(const TileArguments& arguments) {
  return reinterpret_cast<RowNote*>(ptx::shared_memory() + arguments.notes_offset + kJobBytes);
}

// Where the sums of a split and a row start among the partial sums.
__device__ __forceinline__ float2* partials_of(const TileArguments& arguments, uint32_t segment,
                                               uint32_t split, uint32_t row) {
  const Product& product = arguments.product;
  return arguments.partials + (split * product.row_count + row) * arguments.pair_count +
         pairs_before(product, segment);
}

// The rows of a pass that one thread finishes, for one pair: every `stride`th from `first` on. It takes
// kCount of them at a time, and decides once for all of those what to do.
template <uint32_t kCount>
class PairRows {
 public:
  __device__ __forceinline__ PairRows(const TileArguments& arguments, const TileJob& job, uint32_t thread)
      : arguments_(arguments), job_(job) {
    const Tiling& tiling = arguments.tiling;
    const uint32_t pairs = tiling.block_tiles() * kTilePairs;
    first_ = thread / pairs;
    stride_ = tiling.depth_warps * (tiling.shape.warp_tiles == 1 ? 4 : 2);
    sums_ = reinterpret_cast<const float2*>(ptx::shared_memory()) + thread % pairs;
    pair_ = job.share.first_tile * kTilePairs + thread % pairs;
    const Matrix& matrix = arguments.product.matrices[job.share.segment];
    const uint32_t count = matrix.tile_count * kTilePairs;
    end_ = pair_ < count ? job.pass.row_count : 0;
    scales_ = inverse_gains(matrix, job.pass.expert * count + at_most(pair_, count - 1));
  }

  __device__ __forceinline__ void finish() const {
    const Finish& finish = arguments_.product.finishes[job_.share.segment];
    if (arguments_.tiling.splits > 1) return store_partials();
    const bool is_usual = finish.multiplier == nullptr &&
                          first_of_pair(pair_, finish.distance) + finish.distance < finish.width &&
                          (finish.activation == Activation::kNone || finish.activation == Activation::kSilu ||
                           finish.activation == Activation::kGeluTanh);
    if (is_usual) return finish_together(finish);
    finish_each(finish);
  }

 private:
  // Rows past the end repeat the last, and are not stored.
  __device__ __forceinline__ uint32_t row(uint32_t first, uint32_t i) const {
    return at_most(first + i * stride_, end_ - 1);
  }
  __device__ __forceinline__ bool has(uint32_t first, uint32_t i) const { return first + i * stride_ < end_; }

  // In shared memory they are [depth warp][row][term][pair].
  template <uint32_t kRows>
  __device__ __forceinline__ void read_sums(uint32_t first, float2 (&sums)[kRows]) const {
    const Tiling& tiling = arguments_.tiling;
    const uint32_t terms = arguments_.rows.term_count;
#pragma unroll
    for (uint32_t i = 0; i < kRows; ++i) sums[i] = sums_[row(first, i) * terms * tiling.sums_stride()];
#pragma unroll 1
    for (uint32_t part = 1; part < tiling.depth_warps * terms; ++part) {
      const uint32_t later =
          terms == 1 ? part * tiling.shape.pass_rows : part / 2 * tiling.shape.pass_rows + part % 2;
#pragma unroll
      for (uint32_t i = 0; i < kRows; ++i) {
        const float2 other = sums_[(row(first, i) * terms + later) * tiling.sums_stride()];
        sums[i] = {sums[i].x + other.x, sums[i].y + other.y};
      }
    }
  }

  __device__ __forceinline__ float2 scaled(float2 sums, uint32_t row) const {
    const float factor = noted_rows(arguments_)[row].factor;
    return {sums.x * scales_.x * factor, sums.y * scales_.y * factor};
  }

  __device__ __forceinline__ void store_partials() const {
    float2* out = partials_of(arguments_, job_.share.segment, blockIdx.y, job_.pass.first_row) + pair_;
#pragma unroll 1
    for (uint32_t first = first_; first < end_; first += kCount * stride_) {
      float2 sums[kCount];
      read_sums(first, sums);
#pragma unroll
      for (uint32_t i = 0; i < kCount; ++i) {
        if (has(first, i)) out[row(first, i) * arguments_.pair_count] = sums[i];
      }
    }
  }

  __device__ __forceinline__ void finish_each(const Finish& finish) const {
#pragma unroll 1
    for (uint32_t row = first_; row < end_; row += stride_) {
      Ending ending(finish, arguments_.product.rows, job_.pass.first_row + row, pair_);
      ending.read_inputs(finish);
      float2 sums[1];
      read_sums(row, sums);
      ending.store(finish, scaled(sums[0], row));
    }
  }

  // What an Ending does, in a fifth of the time. Its sigmoid is off by a few last bits, which is nothing
  // beside the rounding to f16.
  __device__ __forceinline__ void finish_together(const Finish& finish) const {
    const uint32_t distance = finish.distance;
    const uint32_t column = first_of_pair(pair_, distance);
    const float2 biases = {finish.biases[0] != nullptr ? finish.biases[0][column] : -0.0F,
                           finish.biases[1] != nullptr ? finish.biases[1][column + distance] : -0.0F};
    const RowNote* notes = noted_rows(arguments_);
#pragma unroll 1
    for (uint32_t first = first_; first < end_; first += kCount * stride_) {
      float2 inputs[kCount];
      read_inputs(finish, column, first, inputs);
      float2 results[kCount];
      read_sums(first, results);
#pragma unroll
      for (uint32_t i = 0; i < kCount; ++i) {
        const float2 sums = scaled(results[i], row(first, i));
        results[i] = {sums.x + biases.x, sums.y + biases.y};
      }
      activate_all(finish, results);
#pragma unroll
      for (uint32_t i = 0; i < kCount; ++i) {
        const float2 x = results[i];
        const float2 in = inputs[i];
        results[i] = finish.angles != nullptr
                         ? float2{fmaf(x.x, in.x, -x.y * in.y), fmaf(x.x, in.y, x.y * in.x)}
                         : float2{(distance == 0 ? x.x * x.y : x.x) + in.x, x.y + in.y};
      }
      const auto each = [&](auto store) {
#pragma unroll
        for (uint32_t i = 0; i < kCount; ++i) {
          const size_t start = notes[row(first, i)].start;
          if (has(first, i)) store(start, results[i]);
        }
      };
      if (finish.out == nullptr) {
        const Cache& cache = finish.cache;
        uint16_t* const sides[2] = {cache.halves() + cache.offset(0, column),
                                    cache.halves() + cache.offset(0, column + distance)};
        each([&](size_t start, float2 x) {
          const uint32_t halves = ptx::round_to_halves(cache.to_stored(x.x), cache.to_stored(x.y));
          sides[0][start] = static_cast<uint16_t>(halves);
          if (distance != 0) sides[1][start] = static_cast<uint16_t>(halves >> 16);
        });
      } else if (float* out = finish.out + column; distance == 1) {
        each([&](size_t start, float2 x) { *reinterpret_cast<float2*>(out + start) = x; });
      } else {
        each([&](size_t start, float2 x) {
          out[start] = x.x;
          if (distance != 0) out[start + distance] = x.y;
        });
      }
    }
  }

  // The cosines and the sines, or else the residuals.
  __device__ __forceinline__ void read_inputs(const Finish& finish, uint32_t column, uint32_t first,
                                              float2 (&inputs)[kCount]) const {
#pragma unroll
    for (float2& input : inputs) input = {-0.0F, -0.0F};
    if (finish.angles == nullptr && finish.residual == nullptr) return;
    const uint32_t stride = stride_of(finish.angles != nullptr ? 2 * finish.distance : finish.width);
    const float* values =
        finish.angles != nullptr ? finish.angles + pair_ % finish.distance : finish.residual + column;
    values += size_t{job_.pass.first_row} * stride;
#pragma unroll
    for (uint32_t i = 0; i < kCount; ++i)
      inputs[i] = {values[row(first, i) * stride], values[row(first, i) * stride + finish.distance]};
  }

  static __device__ __forceinline__ void activate_all(const Finish& finish, float2 (&results)[kCount]) {
    if (finish.activation == Activation::kNone) return;
    // The argument of the sigmoid is x (a + b x^2).
    const float a = finish.activation == Activation::kSilu ? 1 : 1.5957691216F;
    const float b = finish.activation == Activation::kSilu ? 0 : 1.5957691216F * 0.044715F;
    const auto activated = [&](float x) { return __fdividef(x, 1 + __expf(-x * fmaf(b * x, x, a))); };
#pragma unroll
    for (float2& result : results) result.x = activated(result.x);
    if (finish.distance == 0) return;
#pragma unroll
    for (float2& result : results) result.y = activated(result.y);
  }

  const TileArguments& arguments_;
  const TileJob& job_;
  uint32_t first_;
  uint32_t stride_;
  uint32_t end_;
  uint32_t pair_;
  const float2* sums_;
  float2 scales_;
};

// For all the multiplying warps.
template <TileShape kShape>
__device__ __forceinline__ void finish_tiles(const TileArguments& arguments, const TileSums<kShape>& sums) {
  const Tiling& tiling = arguments.tiling;
  const uint32_t thread = ptx::pinned_thread_index() - kCopyWarps * kLanes;
  const uint32_t warp = thread / kLanes;
  float2* own = reinterpret_cast<float2*>(ptx::shared_memory()) +
                (arguments.depth_of(warp) * kShape.pass_rows + thread % 4 * 2) * tiling.sums_stride() +
                arguments.column_of(warp) * kShape.warp_tiles * kTilePairs + thread % kLanes / 4;
  const TileJob job = noted_job(arguments);
  const PairRows<at_most(kShape.pass_rows * kShape.warp_tiles / 4, kShape.registers <= 64 ? 4 : 8)> rows(
      arguments, job, thread);
  meet();
#pragma unroll
  for (uint32_t row = 0; row < kShape.pass_rows / 4; ++row) {
#pragma unroll
    for (uint32_t tile = 0; tile < kShape.warp_tiles; ++tile) {
      own[(row / 2 * 8 + row % 2) * tiling.sums_stride() + tile * kTilePairs] = {
          sums[tile][row / 2][row % 2], sums[tile][row / 2][2 + row % 2]};
    }
  }
  meet();
  rows.finish();
}

// For the copying warps, which are done a stage earlier.
__device__ __forceinline__ void note_rows(const TileArguments& arguments) {
  const Product& product = arguments.product;
  const TileJob& job = noted_job(arguments);
  RowNote note = {};
  if (arguments.tiling.splits == 1 && threadIdx.x < job.pass.row_count) {
    const uint32_t row = job.pass.first_row + threadIdx.x;
    note = {index_of(product.finishes[job.share.segment], product.rows, row, 0),
            arguments.rows.factors[rounded_row(product, row)]};
  }
  meet();
  if (threadIdx.x < job.pass.row_count) noted_rows(arguments)[threadIdx.x] = note;
  meet();
}

}  // namespace aprhost::cuda
