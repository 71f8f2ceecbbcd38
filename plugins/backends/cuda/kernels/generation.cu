// Matrices times up to eight rows at a time, at the speed at which the weights arrive.
//
// A block stages the rows in shared memory. `split` warps share each tile, chunk by chunk. The order of every
// sum follows from the matrix and the device alone.
//
// On small models the time is that of the loads that wait for each other. So a block does all it can while
// the kernel before it runs, and leaves room for the kernel after it to do the same.
#include <algorithm>

#include "plugins/backends/cuda/kernels/dots.cuh"

namespace aprhost::cuda {
namespace {

constexpr uint32_t kMostWarps = 16;
constexpr uint32_t kRows = kGenerationPassRows;

// Shared memory holds the header; the endings, by row and pair; the sums, as float2[warp][row][pair]; the
// slab, which has as many chunks of the rows as fit; and the stash, which has the first chunks of each tile.
struct Arguments {
  Product product;
  uint32_t block_tiles;
  uint32_t split;
  uint32_t inverse_split;  // Times 2^16, rounded up.
  uint32_t sums_offset;
  uint32_t slab_offset;
  uint32_t slab_bytes;
  uint32_t stash_bytes;     // For each tile.
  uint32_t prefetch_bytes;  // How far each warp asks ahead.
};

// What a block works on. It lies in shared memory, so that it takes no registers from the products.
struct Job {
  Pass pass;
  Share share;
  uint32_t stashed;  // In chunks, like the next two.
  uint32_t ahead;
  uint32_t slab_chunks;
};

struct alignas(16) Header {
  Moments moments[kRows];
  Job job;

  __device__ __forceinline__ Ending* endings() { return reinterpret_cast<Ending*>(this + 1); }
};

__device__ __forceinline__ Header& header() { return *reinterpret_cast<Header*>(ptx::shared_memory()); }

// A warp's part of a tile: every `split`-th chunk from `first` on. Past the matrix there are none.
struct Part {
  __device__ __forceinline__ Part(const Arguments& arguments, const Job& job, uint32_t warp) {
    const Matrix& matrix = arguments.product.matrices[job.share.segment];
    const uint32_t tile = warp * arguments.inverse_split >> 16;
    const bool exists = job.share.first_tile + tile < matrix.tile_count;
    weights =
        chunk_of(matrix, job.pass.expert * matrix.tile_count + job.share.first_tile + (exists ? tile : 0), 0);
    stash =
        ptx::shared_memory() + arguments.slab_offset + arguments.slab_bytes + tile * arguments.stash_bytes;
    first = warp - tile * arguments.split;
    end = exists ? matrix.chunk_count : 0;
  }

  const std::byte* weights;
  std::byte* stash;
  uint32_t first;
  uint32_t end;
};

// All that needs no input: the weights start to arrive, and the endings are made.
__device__ __forceinline__ Job prepare(const Arguments& arguments, Pass pass, uint32_t block) {
  const Product& product = arguments.product;
  Job job = {pass, share_of(product, block, arguments.block_tiles)};
  const Matrix& matrix = product.matrices[job.share.segment];
  job.stashed = at_most(arguments.stash_bytes / matrix.chunk_bytes, matrix.chunk_count);
  job.ahead = larger(arguments.prefetch_bytes / matrix.chunk_bytes, 1U) * arguments.split + job.stashed;
  job.slab_chunks = arguments.slab_bytes / (pass.row_count * slab_bytes_per_chunk(matrix.form));
  const Part part(arguments, job, ptx::warp_index());
  const uint32_t vectors = at_most(job.stashed, part.end) * matrix.chunk_bytes / sizeof(uint4);
  for (uint32_t i = part.first * kLanes + lane_index(); i < vectors; i += arguments.split * kLanes)
    ptx::start_copy(reinterpret_cast<uint4*>(part.stash) + i,
                    reinterpret_cast<const uint4*>(part.weights) + i);
  for (uint32_t i = job.stashed + part.first; i < at_most(job.ahead, part.end); i += arguments.split)
    ptx::prefetch_to_l2(part.weights + i * matrix.chunk_bytes, matrix.chunk_bytes);
  if (product.input.norm_scale != nullptr && threadIdx.x < kLanes)
    ptx::prefetch_to_l2(product.input.norm_scale, stride_of(product.input.width) * sizeof(float));

  const uint32_t pairs = arguments.block_tiles * kTilePairs;
  for (uint32_t i = threadIdx.x; i < pass.row_count * pairs; i += blockDim.x) {
    header().endings()[i] = Ending(product.finishes[job.share.segment], product.rows,
                                   pass.first_row + i / pairs, job.share.first_tile * kTilePairs + i % pairs);
  }
  if (threadIdx.x == 0) header().job = job;
  return job;
}

__device__ __forceinline__ Slab slab_of(const Arguments& arguments, const Job& job, uint32_t first_chunk) {
  return {ptx::shared_memory() + arguments.slab_offset, job.pass.row_count, first_chunk,
          at_most(arguments.product.matrices[0].chunk_count - first_chunk, job.slab_chunks)};
}

__device__ __forceinline__ void stage(const Arguments& arguments, const Job& job, uint32_t first_chunk) {
  const Input& input = arguments.product.input;
  const Slab slab = slab_of(arguments, job, first_chunk);
  if (is_float(arguments.product.matrices[job.share.segment].form)) {
    stage_floats(input, job.pass.first_row, header().moments, slab);
  } else {
    stage_codes(input, job.pass.first_row, header().moments, slab);
  }
}

template <uint32_t kTwos>
__device__ __forceinline__ void multiply(const Arguments& arguments, const Job& job, uint32_t first_chunk,
                                         float (&sums)[kTwos][4]) {
  const Slab slab = slab_of(arguments, job, first_chunk);
  const Part part(arguments, job, ptx::warp_index());
  const uint32_t split = arguments.split;
  uint32_t chunk = part.first;
  if (first_chunk > chunk) chunk += parts(first_chunk - chunk, split) * split;
  const uint32_t end = at_most(first_chunk + slab.chunk_count, part.end);
  with_form(arguments.product.matrices[job.share.segment].form, [&](auto tag) {
    constexpr Form kForm = decltype(tag)::kValue;
    constexpr uint32_t kBytes = layout_of(kForm).chunk_bytes();
    const uint32_t lane = ptx::pinned_thread_index() % kLanes;
#pragma unroll 1
    for (; chunk < end; chunk += split) {
      if (chunk + job.ahead < arguments.product.matrices[0].chunk_count)
        ptx::prefetch_to_l2(part.weights + (chunk + job.ahead) * kBytes, kBytes);
      const std::byte* bytes = (chunk < job.stashed ? part.stash : part.weights) + chunk * kBytes;
      if constexpr (is_float(kForm)) {
        multiply_floats<kForm>(bytes, slab, chunk - first_chunk, lane, sums);
      } else {
        multiply_codes<kForm>(bytes, slab, chunk - first_chunk, lane, sums);
      }
    }
  });
}

template <uint32_t kTwos>
__device__ __forceinline__ void finish(const Arguments& arguments, const Job& job,
                                       const float (&sums)[kTwos][4]) {
  constexpr uint32_t kWarpSums = 2 * kTwos * kTilePairs;
  auto* published = reinterpret_cast<float2*>(ptx::shared_memory() + arguments.sums_offset);
  publish(arguments.product.matrices[job.share.segment], sums,
          &published[threadIdx.x / kLanes * kWarpSums].x);
  __syncthreads();
  const uint32_t pairs = arguments.block_tiles * kTilePairs;
  for (uint32_t i = threadIdx.x; i < job.pass.row_count * pairs; i += blockDim.x) {
    const Ending ending = header().endings()[i];
    const uint32_t row = job.pass.row_count == 1 ? 0 : i / pairs;
    const uint32_t pair = i - row * pairs;
    const float2* part =
        published + pair / kTilePairs * arguments.split * kWarpSums + row * kTilePairs + pair % kTilePairs;
    float2 total = {0, 0};
#pragma unroll 6
    for (uint32_t n = 0; n < arguments.split; ++n)
      total = {total.x + part[n * kWarpSums].x, total.y + part[n * kWarpSums].y};
    const float gain = defers_gain(arguments.product.input) ? header().moments[row].gain : 1;
    ending.store(arguments.product.finishes[job.share.segment], {total.x * gain, total.y * gain});
  }
}

// For up to 2 * kTwos rows. Blocks that read the same tiles for other rows are neighbours, so that the L2
// cache serves all but one.
template <uint32_t kTwos>
__global__ void __launch_bounds__(kMostWarps* kLanes, kTwos == 1 ? 2 : 1)
    generation_kernel(const __grid_constant__ Arguments arguments) {
  const Product& product = arguments.product;
  const Input& input = product.input;
  const uint32_t passes = pass_count(product, kRows);
  const Pass pass = pass_of(product, blockIdx.x % passes, kRows);
  if (pass.row_count == 0) return;
  Job job = prepare(arguments, pass, blockIdx.x / passes);
  ptx::await_inputs();

  for (uint32_t i = threadIdx.x; i < pass.row_count * arguments.block_tiles * kTilePairs; i += blockDim.x)
    header().endings()[i].request_inputs(product.finishes[job.share.segment]);
  if (input.norm_scale != nullptr) {
    // The last warps have the least to stage.
    for (uint32_t i = blockDim.x / kLanes - 1 - ptx::warp_index(); i < pass.row_count;
         i += blockDim.x / kLanes) {
      const Moments moments = measure(input, row_of(input, pass.first_row + i));
      if (lane_index() == 0) header().moments[i] = moments;
    }
    if (!defers_gain(input)) __syncthreads();
  }
  float sums[kTwos][4] = {};
  for (uint32_t first_chunk = 0;;) {
    stage(arguments, job, first_chunk);
    ptx::await_copies();
    __syncthreads();
    multiply(arguments, Job(header().job), first_chunk, sums);
    ptx::forget_memory();
    job = header().job;
    first_chunk += job.slab_chunks;
    if (first_chunk >= product.matrices[0].chunk_count) break;
    __syncthreads();
  }
  finish(arguments, job, sums);
}

// Spreads the tiles evenly over the multiprocessors, with as many warps for each as one block there allows.
void share_out(const Queue& queue, Arguments& arguments) {
  const Product& product = arguments.product;
  const uint32_t chunks = product.matrices[0].chunk_count;
  arguments.block_tiles = 1;
  while (arguments.block_tiles < kMostWarps &&
         block_count(product, arguments.block_tiles) * product.least_passes > queue.multiprocessor_count) {
    ++arguments.block_tiles;
  }
  arguments.split = parts(chunks, parts(chunks, kMostWarps / arguments.block_tiles));
  arguments.inverse_split = parts(1 << 16, arguments.split);
}

}  // namespace

bool load_kernels(uint32_t shared_bytes) {
  cudaFuncAttributes attributes = {};
  for (const auto kernel : {generation_kernel<1>, generation_kernel<kRows / 2>}) {
    check(cudaFuncGetAttributes(&attributes, kernel), "load its kernels");
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               static_cast<int>(shared_bytes)),
          "reserve shared memory");
  }
  // In code made for an older architecture, await_inputs is empty.
  return attributes.ptxVersion >= 90;
}

void generation_product(Queue& queue, const Product& product) {
  Arguments arguments = {product};
  share_out(queue, arguments);
  const uint32_t warps = arguments.block_tiles * arguments.split;
  const uint32_t blocks = block_count(product, arguments.block_tiles) * pass_count(product, kRows);
  const uint32_t rows = at_most(product.row_count, kRows);
  const bool is_small = rows <= 2;
  arguments.sums_offset = sizeof(Header) + rows * arguments.block_tiles * kTilePairs * sizeof(Ending);
  arguments.slab_offset =
      arguments.sums_offset + warps * (is_small ? 2 : kRows) * kTilePairs * sizeof(float2);
  uint32_t tile_bytes = 0;
  for (uint32_t i = 0; i < product.segment_count; ++i) {
    const Matrix& matrix = product.matrices[i];
    arguments.slab_bytes =
        std::max(arguments.slab_bytes, matrix.chunk_count * rows * slab_bytes_per_chunk(matrix.form));
    tile_bytes = std::max(tile_bytes, matrix.chunk_count * matrix.chunk_bytes);
  }
  arguments.slab_bytes = at_most(arguments.slab_bytes, queue.shared_bytes - arguments.slab_offset);
  const uint32_t taken = arguments.slab_offset + arguments.slab_bytes;
  // The stash pays only if it fills while another kernel runs.
  if (queue.overlaps && product.passes == nullptr && blocks <= queue.multiprocessor_count)
    arguments.stash_bytes =
        at_most((queue.shared_bytes - taken) / arguments.block_tiles / 16 * 16, tile_bytes);
  arguments.prefetch_bytes =
      at_most(queue.l2_bytes / 2 / (queue.multiprocessor_count * 2 * kMostWarps), 8192);
  launch(queue, is_small ? generation_kernel<1> : generation_kernel<kRows / 2>, blocks, warps,
         taken + arguments.block_tiles * arguments.stash_bytes, arguments);
}

}  // namespace aprhost::cuda
