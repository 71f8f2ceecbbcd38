// Matrices times rows of halves, on tensor cores with float32 sums. A warp decodes two tiles into registers,
// and uses them for all the rows of a pass.
#include <array>
#include <bit>

#include "plugins/backends/cuda/kernels/tile_sums.cuh"

namespace aprhost::cuda {
namespace {

// A multiplying warp's place in its block.
struct TileWarp {
  uint32_t column;
  uint32_t depth;
  float2 gains[kWarpTiles];
};

// Goes round the ring, and gives a warp's part of each stage.
template <Form kForm>
class StageReader {
 public:
  __device__ __forceinline__ StageReader(const TileArguments& arguments, const TileWarp& warp)
      : arguments_(arguments),
        lane_(ptx::pinned_thread_index() % kLanes),
        gains_{warp.gains[0], warp.gains[1]} {
    const Tiling& tiling = arguments.tiling;
    panel_ = warp.depth * tiling.panel_bytes();
    weights_ = tiling.depth_warps * tiling.panel_bytes() +
               (warp.depth * tiling.column_warps + warp.column) * kWarpTiles * kBytes;
  }

  __device__ __forceinline__ uint32_t lane() const { return lane_; }
  __device__ __forceinline__ const std::byte* panel() const { return ptx::shared_memory() + stage_ + panel_; }
  __device__ __forceinline__ HalfChunk<kForm> chunk(uint32_t tile) const {
    return {ptx::shared_memory() + stage_ + weights_ + tile * kBytes, lane_, gains_[tile]};
  }
  __device__ __forceinline__ void advance() {
    stage_ += arguments_.stage_bytes;
    if (stage_ == arguments_.tiling.stage_count * arguments_.stage_bytes) stage_ = 0;
  }

 private:
  static constexpr uint32_t kBytes = layout_of(kForm).chunk_bytes();

  const TileArguments& arguments_;
  uint32_t lane_;
  float2 gains_[kWarpTiles];
  uint32_t panel_;
  uint32_t weights_;
  uint32_t stage_ = 0;
};

template <Form kForm, uint32_t kPassRows>
__device__ __forceinline__ void multiply_by_warps(const TileArguments& arguments, const TileWarp& warp,
                                                  uint32_t chunk_count, TileSums<kPassRows>& sums) {
  StageReader<kForm> stage(arguments, warp);
  const uint32_t lane = stage.lane();
#pragma unroll 1
  for (uint32_t first = 0; first < chunk_count; first += arguments.tiling.depth_warps, stage.advance()) {
    meet();
    if (first + warp.depth >= chunk_count) break;
    const HalfChunk<kForm> chunks[kWarpTiles] = {stage.chunk(0), stage.chunk(1)};
#pragma unroll
    for (uint32_t step = 0; step < kChunkSteps; ++step) {
      // Keeps the compiler from loading more rows ahead than it has registers for.
      if (kPassRows >= 16 && step != 0) __syncwarp();
      uint4 a[2][kWarpTiles];
#pragma unroll
      for (uint32_t i = 0; i < 2 * kWarpTiles; ++i) a[i % 2][i / 2] = chunks[i / 2].operand(2 * step + i % 2);
      const std::byte* rows = stage.panel() + panel_offset<kPassRows>(lane % 8, 4 * step + lane / 8);
#pragma unroll
      for (uint32_t n = 0; n < kPassRows / 8; ++n) {
        const uint4 b = ptx::load_matrices(rows + n * 1024);
#pragma unroll
        for (uint32_t i = 0; i < kWarpTiles; ++i) ptx::mma_halves(sums[i][n], a[0][i], {b.x, b.y});
#pragma unroll
        for (uint32_t i = 0; i < kWarpTiles; ++i) ptx::mma_halves(sums[i][n], a[1][i], {b.z, b.w});
      }
    }
  }
}

template <uint32_t kPassRows>
__device__ __forceinline__ void pin_sums(TileSums<kPassRows>& sums) {
#pragma unroll
  for (uint32_t i = 0; i < kPassRows; ++i)
    ptx::pin(sums[i / (kPassRows / 2)][i % (kPassRows / 2) / 4][i % 4]);
}

// A step is decoded while the products of the one before run. The meeting comes after a chunk's first step,
// so that the tensor cores are busy meanwhile.
template <Form kForm, uint32_t kPassRows>
__device__ __forceinline__ void multiply_by_warpgroups(const TileArguments& arguments, const TileWarp& warp,
                                                       uint32_t chunk_count, TileSums<kPassRows>& sums) {
  StageReader<kForm> stage(arguments, warp);
  meet();
  pin_sums<kPassRows>(sums);
#pragma unroll 1
  do {
    const HalfChunk<kForm> chunks[kWarpTiles] = {stage.chunk(0), stage.chunk(1)};
    const uint64_t rows = ptx::describe_rows(stage.panel());
#pragma unroll
    for (uint32_t step = 0; step < kChunkSteps; ++step) {
      uint4 a[2 * kWarpTiles];
#pragma unroll
      for (uint32_t i = 0; i < 2 * kWarpTiles; ++i) {
        a[i] = chunks[i % kWarpTiles].operand(2 * step + i / kWarpTiles);
        ptx::pin(a[i]);
      }
      ptx::begin_products();
#pragma unroll
      for (uint32_t i = 0; i < 2 * kWarpTiles; ++i) {
        ptx::start_product(sums[i % kWarpTiles], a[i],
                           rows + panel_offset<kPassRows>(0, 4 * step + i / kWarpTiles * 2) / 16);
      }
      ptx::commit_products();
      ptx::await_products_but<1>();
      if (step == 0) meet();
    }
    stage.advance();
  } while (--chunk_count != 0);
  ptx::await_products_but<0>();
  pin_sums<kPassRows>(sums);
}

// The blocks that run at the same time share their weights, or with experts at least their rows.
__device__ __forceinline__ TileJob tile_job(const TileArguments& arguments) {
  const Product& product = arguments.product;
  const Tiling& tiling = arguments.tiling;
  const bool by_pass = product.passes != nullptr;
  const uint32_t inner = by_pass ? arguments.column_blocks : arguments.pass_count;
  const uint32_t slow = blockIdx.x / inner;
  const uint32_t fast = blockIdx.x - slow * inner;
  const uint32_t first_chunk = blockIdx.y * arguments.split_chunks;
  return {pass_of(product, by_pass ? slow : fast, tiling.pass_rows / arguments.rows.term_count),
          share_of(product, by_pass ? fast : slow, tiling.block_tiles()), first_chunk,
          at_most(product.matrices[0].chunk_count - first_chunk, arguments.split_chunks)};
}

// Of a thread, in the kernels for warpgroups: at its start, and once the copying warps have given theirs
// away.
constexpr uint32_t kStartRegisters = 168;
constexpr uint32_t kCopyRegisters = 40;
constexpr uint32_t kMultiplyRegisters = 232;
static_assert(kCopyWarps * kCopyRegisters + kTileWarps * kMultiplyRegisters <=
              (kCopyWarps + kTileWarps) * kStartRegisters);

// The first warps of a block copy, and the others multiply.
template <uint32_t kPassRows, bool kByWarpgroups>
__device__ __forceinline__ void run_tiles(const TileArguments& arguments) {
  const Tiling& tiling = arguments.tiling;
  // For the end, since the loops have no registers to spare.
  TileJob& kept = *reinterpret_cast<TileJob*>(ptx::shared_memory() + arguments.job_offset);
  const uint32_t index = ptx::warp_index();
  if (index < kCopyWarps) {
    if constexpr (kByWarpgroups) ptx::lower_registers<kCopyRegisters>();
    const TileJob job = tile_job(arguments);
    if (job.pass.row_count == 0) return;
    if (threadIdx.x == 0) kept = job;
    fill_stages<kPassRows, kByWarpgroups>(arguments, job);
    return attend_finish(arguments, kept);
  }
  if constexpr (kByWarpgroups) ptx::raise_registers<kMultiplyRegisters>();
  const TileJob job = tile_job(arguments);
  if (job.pass.row_count == 0) return;
  const Matrix& matrix = arguments.product.matrices[job.share.segment];
  TileWarp warp = {(index - kCopyWarps) % tiling.column_warps, (index - kCopyWarps) / tiling.column_warps};
#pragma unroll
  for (uint32_t i = 0; i < kWarpTiles; ++i) {
    warp.gains[i] = load<float2>(
        matrix.gains + 2 * (job.tile(matrix, warp.column * kWarpTiles + i) * kTilePairs + lane_index() / 4));
  }
  ptx::await_inputs();
  TileSums<kPassRows> sums = {};
  with_form(matrix.form, [&](auto tag) {
    constexpr Form kForm = decltype(tag)::kValue;
    if constexpr (kByWarpgroups) {
      multiply_by_warpgroups<kForm, kPassRows>(arguments, warp, job.chunk_count, sums);
    } else {
      multiply_by_warps<kForm, kPassRows>(arguments, warp, job.chunk_count, sums);
    }
  });
  finish_tiles<kPassRows>(arguments, TileJob(kept), sums);
}

// The grid is (passes and columns, splits). Up to 32 rows, a block leaves registers for the kernels around
// it.
template <uint32_t kPassRows, bool kByWarpgroups>
__global__ void __launch_bounds__(kPassRows == 32 ? 512 : (kCopyWarps + kTileWarps) * kLanes,
                                  kPassRows <= 16 ? 2 : 1)
    tiles_kernel(const __grid_constant__ TileArguments arguments) {
  if constexpr (!kByWarpgroups || ptx::kHasWarpgroups) run_tiles<kPassRows, kByWarpgroups>(arguments);
}

constexpr uint32_t kJoiningWarps = 4;
constexpr uint32_t kJoiningTiles = kJoiningWarps * kLanes / kTilePairs;

// Adds the splits in their order, and finishes them. The grid is (columns, rows).
__global__ void __launch_bounds__(kJoiningWarps* kLanes)
    join_splits_kernel(const __grid_constant__ TileArguments arguments) {
  constexpr uint32_t kInFlight = 8;
  ptx::admit_next_kernel();
  const Product& product = arguments.product;
  const Share share = share_of(product, blockIdx.x, kJoiningTiles);
  const Finish& finish = product.finishes[share.segment];
  const uint32_t pair = share.first_tile * kTilePairs + threadIdx.x;
  const Matrix& matrix = product.matrices[share.segment];
  const float2* partials = partials_of(arguments, share.segment, 0, blockIdx.y) + pair;
  const PairScale scale(matrix, at_most(pair, matrix.tile_count * kTilePairs - 1));
  Ending ending(finish, product.rows, blockIdx.y, pair);
  ptx::await_earlier_kernels();
  if (pair >= matrix.tile_count * kTilePairs) return;
  const float factor = arguments.rows.factors[blockIdx.y];
  ending.read_inputs(finish);
  float2 sum = {};
#pragma unroll 1
  for (uint32_t first = 0; first < arguments.tiling.splits; first += kInFlight) {
    float2 terms[kInFlight] = {};
#pragma unroll
    for (uint32_t i = 0; i < kInFlight; ++i) {
      if (first + i < arguments.tiling.splits)
        terms[i] = partials[(first + i) * product.row_count * arguments.pair_count];
    }
#pragma unroll
    for (const float2 term : terms) sum = {sum.x + term.x, sum.y + term.y};
  }
  ending.store(finish, scale(sum, factor));
}

// By the logarithm of the rows of a pass.
constexpr std::array kWarpKernels = {tiles_kernel<8, false>, tiles_kernel<16, false>, tiles_kernel<32, false>,
                                     tiles_kernel<64, false>};
constexpr std::array kWarpgroupKernels = {tiles_kernel<64, true>, tiles_kernel<128, true>};

}  // namespace

bool load_tile_kernels(uint32_t shared_bytes) {
  const auto allow = [&](void (*kernel)(TileArguments)) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               static_cast<int>(shared_bytes)),
          "reserve shared memory");
  };
  std::ranges::for_each(kWarpKernels, allow);
  std::ranges::for_each(kWarpgroupKernels, allow);
  // In code for another architecture they are empty.
  return std::ranges::all_of(kWarpgroupKernels, [](void (*kernel)(TileArguments)) {
    cudaFuncAttributes attributes = {};
    check(cudaFuncGetAttributes(&attributes, kernel), "load its kernels");
    return attributes.numRegs >= static_cast<int>(kStartRegisters);
  });
}

void multiply_tiles(Queue& queue, const Product& product, const HalfRows& rows, const Tiling& tiling,
                    float2* partials) {
  const uint32_t chunk_bytes = largest_chunk_bytes(product);
  const TileArguments arguments = {.product = product,
                                   .rows = rows,
                                   .tiling = tiling,
                                   .partials = partials,
                                   .pair_count = pairs_before(product, product.segment_count),
                                   .column_blocks = block_count(product, tiling.block_tiles()),
                                   .pass_count = pass_count(product, tiling.pass_rows / rows.term_count),
                                   .split_chunks = parts(product.matrices[0].chunk_count, tiling.splits),
                                   .stage_bytes = tiling.stage_bytes(chunk_bytes),
                                   .job_offset = tiling.shared_bytes(chunk_bytes) - kJobBytes};
  const auto kernel = tiling.by_warpgroups ? kWarpgroupKernels[std::countr_zero(tiling.pass_rows / 64)]
                                           : kWarpKernels[std::countr_zero(tiling.pass_rows / 8)];
  launch(queue, kernel, dim3(arguments.column_blocks * arguments.pass_count, tiling.splits),
         kCopyWarps + tiling.column_warps * tiling.depth_warps, tiling.shared_bytes(chunk_bytes), arguments);
  if (tiling.splits > 1) {
    launch(queue, join_splits_kernel, dim3(block_count(product, kJoiningTiles), product.row_count),
           kJoiningWarps, 0, arguments);
  }
}

}  // namespace aprhost::cuda
