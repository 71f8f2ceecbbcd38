// Matrices times rows of halves, on tensor cores with float32 sums. A warp decodes one or two tiles into
// registers, and uses them for all the rows of a pass.
#include <array>
#include <bit>

#include "plugins/backends/cuda/kernels/products/tile_sums.cuh"

namespace aprhost::cuda {
namespace {

// A multiplying warp's place in its block.
struct TileWarp {
  uint32_t column;
  uint32_t depth;
  uint32_t row_count;    // Of halves.
  uint32_t round_count;  // In which it has a chunk.
  float2 gains[2];
};

// Goes round the ring, and gives a warp's part of each stage.
template <Form kForm, TileShape kShape>
class StageReader {
 public:
  __device__ __forceinline__ StageReader(const TileArguments& arguments, const TileWarp& warp)
      : arguments_(arguments), warp_(warp), lane_(ptx::pinned_thread_index() % kLanes) {
    const Tiling& tiling = arguments.tiling;
    constexpr uint32_t kPanelBytes = kShape.panel_bytes();
    panel_ = warp.depth * kPanelBytes;
    weights_ = tiling.depth_warps * kPanelBytes +
               (warp.depth * tiling.column_warps + warp.column) * kShape.warp_tiles * kBytes;
  }

  __device__ __forceinline__ uint32_t lane() const { return lane_; }
  __device__ __forceinline__ const std::byte* panel() const { return ptx::shared_memory() + stage_ + panel_; }
  // Those that the warp does not have repeat its first.
  __device__ __forceinline__ HalfChunk<kForm> chunk(uint32_t tile) const {
    tile %= kShape.warp_tiles;
    return {ptx::shared_memory() + stage_ + weights_ + tile * kBytes, lane_, warp_.gains[tile]};
  }
  __device__ __forceinline__ void advance() {
    stage_ += arguments_.stage_bytes;
    if (stage_ == arguments_.tiling.stage_count * arguments_.stage_bytes) stage_ = 0;
  }

 private:
  static constexpr uint32_t kBytes = layout_of(kForm).chunk_bytes();

  const TileArguments& arguments_;
  const TileWarp& warp_;
  uint32_t lane_;
  uint32_t panel_;
  uint32_t weights_;
  uint32_t stage_ = 0;
};

template <Form kForm, TileShape kShape>
__device__ __forceinline__ void multiply_by_warps(const TileArguments& arguments, const TileWarp& warp,
                                                  TileSums<kShape>& sums) {
  constexpr uint32_t kTiles = kShape.warp_tiles;
  StageReader<kForm, kShape> stage(arguments, warp);
  const uint32_t lane = stage.lane();
#pragma unroll 1
  for (uint32_t round = 0; round < warp.round_count; ++round, stage.advance()) {
    meet();
    const HalfChunk<kForm> chunks[2] = {stage.chunk(0), stage.chunk(1)};
#pragma unroll
    for (uint32_t step = 0; step < kChunkSteps; ++step) {
      uint4 a[2][kTiles];
#pragma unroll
      for (uint32_t i = 0; i < 2 * kTiles; ++i) a[i % 2][i / 2] = chunks[i / 2].operand(2 * step + i % 2);
      const std::byte* rows = stage.panel() + panel_offset<kShape.pass_rows>(lane % 8, 4 * step + lane / 8);
#pragma unroll
      for (uint32_t n = 0; n < kShape.pass_rows / 8; ++n) {
        // Keeps the compiler from loading more rows ahead than it has registers for.
        if (kShape.pass_rows >= 16 && n == 0 && step != 0) __syncwarp();
        if (n == 4 && warp.row_count <= 32) break;
        const uint4 b = ptx::load_matrices(rows + n * 1024);
#pragma unroll
        for (uint32_t i = 0; i < kTiles; ++i) ptx::mma_halves(sums[i][n], a[0][i], {b.x, b.y});
#pragma unroll
        for (uint32_t i = 0; i < kTiles; ++i) ptx::mma_halves(sums[i][n], a[1][i], {b.z, b.w});
      }
    }
  }
}

template <uint32_t kEights>
__device__ __forceinline__ void pin_sums(float (&sums)[kEights][4]) {
#pragma unroll
  for (uint32_t i = 0; i < 4 * kEights; ++i) ptx::pin(sums[i / 4][i % 4]);
}

// Operands are decoded while the products of those before run, as far as there are registers. The meeting
// comes as soon as the products of the chunk before are complete.
template <Form kForm, TileShape kShape>
__device__ __forceinline__ void multiply_by_warpgroups(const TileArguments& arguments, const TileWarp& warp,
                                                       TileSums<kShape>& sums) {
  static_assert(kShape.warp_tiles == 1);
  constexpr uint32_t kPending = kShape.pass_rows == 128 ? 0 : 2;
  StageReader<kForm, kShape> stage(arguments, warp);
  uint32_t rounds = warp.round_count;
  pin_sums(sums[0]);
#pragma unroll 1
  do {
    const HalfChunk<kForm> chunk = stage.chunk(0);
    const uint64_t rows = ptx::describe_rows(stage.panel());
#pragma unroll
    for (uint32_t i = 0; i < 2 * kChunkSteps; ++i) {
      uint4 a = chunk.operand(i);
      ptx::pin(a);
      ptx::begin_products();
      ptx::start_product(sums[0], a, rows + panel_offset<kShape.pass_rows>(0, 2 * i) / 16);
      ptx::commit_products();
      ptx::await_products_but<kPending>();
      if (i + 1 == larger(kPending, 1U)) meet();
    }
    stage.advance();
  } while (--rounds != 0);
  ptx::await_products_but<0>();
  pin_sums(sums[0]);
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
  return {pass_of(product, by_pass ? slow : fast, tiling.shape.pass_rows / arguments.rows.term_count),
          share_of(product, by_pass ? fast : slow, tiling.block_tiles()), first_chunk,
          at_most(product.matrices[0].chunk_count - first_chunk, arguments.split_chunks)};
}

template <TileShape kShape>
__device__ __forceinline__ void run_multipliers(const TileArguments& arguments, uint32_t index) {
  const Tiling& tiling = arguments.tiling;
  const TileJob job = tile_job(arguments);
  if (job.pass.row_count == 0) return;
  const Matrix& matrix = arguments.product.matrices[job.share.segment];
  TileWarp warp = {arguments.column_of(index), arguments.depth_of(index),
                   job.pass.row_count * arguments.rows.term_count};
  warp.round_count = parts(job.chunk_count - at_most(warp.depth, job.chunk_count), tiling.depth_warps);
#pragma unroll
  for (uint32_t i = 0; i < kShape.warp_tiles; ++i) {
    const uint32_t tile = job.tile(matrix, warp.column * kShape.warp_tiles + i);
    warp.gains[i] = load<float2>(matrix.gains + 2 * (tile * kTilePairs + lane_index() / 4));
  }
  ptx::await_inputs();
  if constexpr (kShape.by_warpgroups) meet();
  TileSums<kShape> sums = {};
  if (warp.round_count == 0) {
    meet();
  } else {
    with_form(matrix.form, [&](auto tag) {
      constexpr Form kForm = decltype(tag)::kValue;
      if constexpr (kShape.by_warpgroups) {
        multiply_by_warpgroups<kForm, kShape>(arguments, warp, sums);
      } else {
        multiply_by_warps<kForm, kShape>(arguments, warp, sums);
      }
    });
    // The last stage may have no chunk for this warp.
    const uint32_t rest = noted_job(arguments).chunk_count & (tiling.depth_warps - 1);
    if (rest != 0 && arguments.depth_of(ptx::pinned_thread_index() / kLanes - kCopyWarps) >= rest) meet();
  }
  finish_tiles<kShape>(arguments, sums);
}

template <TileShape kShape>
__device__ __forceinline__ void run_copiers(const TileArguments& arguments) {
  const TileJob job = tile_job(arguments);
  if (job.pass.row_count == 0) return;
  if (threadIdx.x == 0) noted_job(arguments) = job;
  fill_stages<kShape.pass_rows, kShape.by_warpgroups>(arguments, job);
  note_rows(arguments);
}

// The grid is (passes and columns, splits). The bounds are as many threads as have their registers.
template <uint32_t kIndex>
__global__ void __launch_bounds__(512 / kTileShapes[kIndex].registers * 128, 1)
    tiles_kernel(const __grid_constant__ TileArguments arguments) {
  constexpr TileShape kShape = kTileShapes[kIndex];
  // In the largest, the copying warps give registers to the others.
  constexpr bool kTrades = kShape.by_warpgroups && kShape.pass_rows >= 64;
  constexpr uint32_t kGained = 8;
  if constexpr (!kShape.by_warpgroups || ptx::kHasWarpgroups) {
    const uint32_t warp = ptx::warp_index();
    if (warp < kCopyWarps) {
      if constexpr (kTrades) ptx::lower_registers<kShape.registers - kGained * kStageChunks / kCopyWarps>();
      run_copiers<kShape>(arguments);
    } else {
      if constexpr (kTrades) ptx::raise_registers<kShape.registers + kGained>();
      run_multipliers<kShape>(arguments, warp - kCopyWarps);
    }
  }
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
  const float2 scales = inverse_gains(matrix, at_most(pair, matrix.tile_count * kTilePairs - 1));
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
  ending.store(finish, {sum.x * scales.x * factor, sum.y * scales.y * factor});
}

template <size_t... kIndices>
constexpr auto tile_kernels(std::index_sequence<kIndices...>) {
  return std::array{tiles_kernel<kIndices>...};
}
constexpr auto kTileKernels = tile_kernels(std::make_index_sequence<std::size(kTileShapes)>());

}  // namespace

bool load_tile_kernels(uint32_t shared_bytes) {
  load_rounding_kernels();
  prefer_shared_memory(join_splits_kernel);
  for (const auto kernel : kTileKernels) {
    allow_shared_bytes(kernel, shared_bytes);
    prefer_shared_memory(kernel);
  }
  // In code for another architecture this kernel is empty.
  cudaFuncAttributes attributes = {};
  check(cudaFuncGetAttributes(&attributes, kTileKernels[0]), "load its kernels");
  return attributes.numRegs >= static_cast<int>(kTileShapes[0].registers);
}

void multiply_tiles(Queue& queue, const Product& product, const HalfRows& rows, const Tiling& tiling,
                    float2* partials) {
  const uint32_t chunk_bytes = largest_chunk_bytes(product);
  const TileArguments arguments = {
      .product = product,
      .rows = rows,
      .tiling = tiling,
      .partials = partials,
      .pair_count = pairs_before(product, product.segment_count),
      .column_blocks = block_count(product, tiling.block_tiles()),
      .pass_count = pass_count(product, tiling.shape.pass_rows / rows.term_count),
      .split_chunks = parts(product.matrices[0].chunk_count, tiling.splits),
      .stage_bytes = tiling.stage_bytes(chunk_bytes),
      .notes_offset = tiling.notes_offset(chunk_bytes),
      .column_inverse = parts(1 << 16, tiling.column_warps)};
  const auto kernel = kTileKernels[std::ranges::find(kTileShapes, tiling.shape) - std::begin(kTileShapes)];
  const dim3 grid(arguments.column_blocks * arguments.pass_count, tiling.splits);
  // Blocks that start early go wherever there is room, even if that leaves other multiprocessors without one.
  const uint32_t alone_bytes =
      queue.overlaps && grid.x * grid.y <= queue.multiprocessor_count ? queue.most_shared_bytes / 2 : 0;
  launch(queue, kernel, grid, tiling.warp_count(), std::max(tiling.shared_bytes(chunk_bytes), alone_bytes),
         arguments);
  if (tiling.splits > 1) {
    launch(queue, join_splits_kernel, dim3(block_count(product, kJoiningTiles), product.row_count),
           kJoiningWarps, 0, arguments);
  }
}

}  // namespace aprhost::cuda
