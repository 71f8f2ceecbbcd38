// Matrices times up to eight rows at a time, of any width and with any norm. A row's result does not depend
// on the others.
//
// A block stages the rows in shared memory, as many chunks at a time as fit. `split` warps share each tile,
// chunk by chunk. The order of every sum follows from the matrix and the device alone.
#include "plugins/backends/cuda/kernels/products/dots.cuh"

namespace aprhost::cuda {
namespace {

constexpr uint32_t kGenerationWarps = 16;
constexpr uint32_t kWarpSums = kGenerationPassRows * kTilePairs;
constexpr uint32_t kAheadChunks = 3;  // That each warp asks L2 for.

// The slab follows it.
struct GenerationShared {
  Moments moments[kGenerationPassRows];
  float2 sums[kGenerationWarps][kWarpSums];  // [warp][row][pair]
};

struct GenerationArguments {
  Product product;
  uint32_t block_tiles;
  uint32_t split;
  uint32_t slab_chunks;
};

using PassSums = float[twos_of(kGenerationPassRows)][4];

// For a whole warp: `measure` with many loads in flight.
__device__ __forceinline__ Moments measure_quickly(const Input& input, const float* row) {
  if (input.norm_bias != nullptr) return measure(input, row);
  float squares = 0;
#pragma unroll 16
  for (uint32_t k = 4 * lane_index(); k < input.width; k += kChunkValues)
    squares += sum_of_squares(load<float4>(row + k));
  return rms_moments(input, row, sum_of_lanes<kLanes>(squares));
}

__device__ __forceinline__ void stage_pass(const Input& input, Pass pass, const Slab& slab, bool as_floats,
                                           GenerationShared& shared) {
#pragma unroll 1
  for (uint32_t row = 0; row < pass.row_count; ++row) {
    const float* values = row_of(input, pass.first_row + row);
    if (input.norm_scale == nullptr) {
      stage_plain<4>(values, slab, row, ptx::warp_index(), as_floats);
    } else {
      stage_normed(input, values, shared.moments[row], slab, row, ptx::warp_index(), as_floats);
    }
  }
}

// For a warp, which takes every `split`-th chunk of `tile` from `chunk` on, to the end of the slab.
__device__ __forceinline__ void multiply_slab(const Matrix& matrix, uint32_t tile, uint32_t split,
                                              const Slab& slab, uint32_t& chunk, PassSums& sums) {
  with_form(matrix.form, [&](auto tag) {
    const uint32_t lane = ptx::pinned_thread_index() % kLanes;
#pragma unroll 1
    for (; chunk < slab.first_chunk + slab.chunk_count; chunk += split) {
      if (const uint32_t ahead = chunk + kAheadChunks * split; ahead < matrix.chunk_count)
        ptx::prefetch_to_l2(chunk_of(matrix, tile, ahead), matrix.chunk_bytes);
      multiply_chunk<decltype(tag)::kValue, kGenerationPassRows>(chunk_of(matrix, tile, chunk), slab,
                                                                 chunk - slab.first_chunk, lane, sums);
    }
  });
}

__device__ __forceinline__ void finish_pass(const GenerationArguments& arguments, Pass pass, Share share,
                                            const GenerationShared& shared) {
  const Product& product = arguments.product;
  const Finish& finish = product.finishes[share.segment];
  const uint32_t pairs = arguments.block_tiles * kTilePairs;
  for (uint32_t i = threadIdx.x; i < pass.row_count * pairs; i += blockDim.x) {
    const uint32_t row = i / pairs;
    const uint32_t pair = i % pairs;
    Ending ending(finish, product.rows, pass.first_row + row, share.first_tile * kTilePairs + pair);
    ending.read_inputs(finish);
    float2 total = {0, 0};
    for (uint32_t n = 0; n < arguments.split; ++n) {
      const float2 part =
          shared.sums[pair / kTilePairs * arguments.split + n][row * kTilePairs + pair % kTilePairs];
      total = {total.x + part.x, total.y + part.y};
    }
    ending.store(finish, total);
  }
}

// Blocks that read the same tiles for other rows are neighbours, so that the L2 cache serves all but one.
__global__ void __launch_bounds__(kGenerationWarps* kLanes, 1)
    generation_kernel(const __grid_constant__ GenerationArguments arguments) {
  const Product& product = arguments.product;
  const Input& input = product.input;
  const uint32_t passes = pass_count(product, kGenerationPassRows);
  const Pass pass = pass_of(product, blockIdx.x % passes, kGenerationPassRows);
  if (pass.row_count == 0) return ptx::await_inputs();
  const Share share = share_of(product, blockIdx.x / passes, arguments.block_tiles);
  const Matrix& matrix = product.matrices[share.segment];
  const uint32_t warp = ptx::warp_index();
  const bool has_tile =
      warp / arguments.split < at_most(arguments.block_tiles, matrix.tile_count - share.first_tile);
  const uint32_t tile = pass.expert * matrix.tile_count + share.first_tile + warp / arguments.split;
  uint32_t chunk = warp % arguments.split;
  for (uint32_t i = chunk; has_tile && i < at_most(kAheadChunks * arguments.split, matrix.chunk_count);
       i += arguments.split)
    ptx::prefetch_to_l2(chunk_of(matrix, tile, i), matrix.chunk_bytes);
  ptx::await_inputs();

  GenerationShared& shared = *shared_at<GenerationShared>(0);
  if (input.norm_scale != nullptr && warp < pass.row_count) {
    const Moments moments = measure_quickly(input, row_of(input, pass.first_row + warp));
    if (lane_index() == 0) shared.moments[warp] = moments;
  }
  PassSums sums = {};
  for (uint32_t first = 0; first < matrix.chunk_count; first += arguments.slab_chunks) {
    const Slab slab = {shared_at<std::byte>(sizeof shared), pass.row_count, first,
                       at_most(matrix.chunk_count - first, arguments.slab_chunks)};
    __syncthreads();
    stage_pass(input, pass, slab, is_float(matrix.form), shared);
    __syncthreads();
    if (has_tile) multiply_slab(matrix, tile, arguments.split, slab, chunk, sums);
  }
  with_form(matrix.form, [&](auto tag) {
    publish<decltype(tag)::kValue, kGenerationPassRows>(sums, &shared.sums[warp][0].x);
  });
  __syncthreads();
  finish_pass(arguments, pass, share, shared);
}

}  // namespace

bool load_kernels(uint32_t shared_bytes) {
  cudaFuncAttributes attributes = {};
  check(cudaFuncGetAttributes(&attributes, generation_kernel), "load its kernels");
  allow_shared_bytes(generation_kernel, shared_bytes);
  load_stream_kernels(shared_bytes);
  // In code made for an older architecture, await_inputs is empty.
  return attributes.ptxVersion >= 90;
}

void generation_product(Queue& queue, const Product& product) {
  if (!queue.is_reproducible && stream_product(queue, product)) return;
  // The tiles are spread evenly over the multiprocessors, with as many warps for each as a block has.
  GenerationArguments arguments = {product, 1};
  while (arguments.block_tiles < kGenerationWarps &&
         block_count(product, arguments.block_tiles) * product.least_passes > queue.multiprocessor_count) {
    ++arguments.block_tiles;
  }
  const uint32_t chunks = product.matrices[0].chunk_count;
  arguments.split = parts(chunks, parts(chunks, kGenerationWarps / arguments.block_tiles));
  const uint32_t slab_step =
      at_most(product.row_count, kGenerationPassRows) * most_of(product, slab_bytes_per_chunk);
  arguments.slab_chunks = at_most((queue.shared_bytes - sizeof(GenerationShared)) / slab_step, chunks);
  launch(queue, generation_kernel,
         block_count(product, arguments.block_tiles) * pass_count(product, kGenerationPassRows),
         kGenerationWarps, sizeof(GenerationShared) + arguments.slab_chunks * slab_step, arguments);
}

}  // namespace aprhost::cuda
