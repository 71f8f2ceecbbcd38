// Matrices times one or two rows, at the speed at which the weights arrive.
//
// Each multiprocessor gets one block, which stages the rows in shared memory. The chunks of its tiles follow
// each other in memory, and each warp streams an equal run of them.
//
// On small models the time is that of the loads and instructions that wait for each other. So a block does
// all it can while the kernel before it runs, and leaves room for the kernel after it to do the same.
#include <algorithm>

#include "plugins/backends/cuda/kernels/products/dots.cuh"
#include "plugins/backends/cuda/kernels/products/ring.cuh"

namespace aprhost::cuda {
namespace {

constexpr uint32_t kStreamRows = 2;
// These multiply. A block may have more, which only stage.
constexpr uint32_t kStreamWarps = 12;
constexpr uint32_t kWideWarps = 16;
// As many as a multiprocessor has registers for.
constexpr uint32_t kResidentWarps = kStreamWarps + kWideWarps;
// A thread finishes one pair.
constexpr uint32_t kMostStreamTiles = kStreamWarps * kLanes / kTilePairs;
constexpr uint32_t kEntrySums = kStreamRows * kTilePairs;

// Shared memory holds the header; the endings, by row and pair; the sums, as float2[entry][row][pair]; the
// slab; and each warp's ring. A warp's sums for a tile are entry warp + tile.
struct StreamArguments {
  Product product;
  StreamTuning tuning;
  uint32_t block_tiles;
  uint32_t warp_chunks;
  uint32_t slot_chunks[kMaxSegments];
  uint32_t sums_offset;
  uint32_t slab_offset;
  uint32_t rings_offset;
  uint32_t ring_bytes;
};

struct alignas(16) StreamHeader {
  float4 squares[kStreamRows][kWideWarps / 4];  // By warp.
  // It is read from here, all at once before the last barrier.
  Finish finish;
  // The first entry of each tile, and their number.
  uint2 entries[kMostStreamTiles];
};

template <uint32_t kRows>
class StreamBlock {
 public:
  // Does all that needs no input: the weights arrive, and the endings are made.
  __device__ __forceinline__ StreamBlock(const StreamArguments& arguments, Pass pass, Share share)
      : arguments_(arguments),
        input_(arguments.product.input),
        matrix_(arguments.product.matrices[share.segment]),
        first_row_(pass.first_row),
        row_count_(kRows == 1 ? 1 : pass.row_count),
        segment_(share.segment),
        warp_(ptx::warp_index()),
        left_(chunks_of_warp(share)),
        entry_(warp_ + warp_ * arguments.warp_chunks / chunk_count()),
        chunk_(warp_ * arguments.warp_chunks % chunk_count()),
        ring_(chunk_of(matrix_, pass.expert * matrix_.tile_count + share.first_tile,
                       left_ != 0 ? warp_ * arguments.warp_chunks : 0),
              left_ * matrix_.chunk_bytes, slots(matrix_.chunk_bytes), arguments.tuning.pace_bytes) {
    make_endings(share);
    if (arguments.tuning.early_bytes != 0 && ring_.unordered_bytes() != 0) {
      ptx::await_copies();
      ring_.prefetch(0, arguments.tuning.early_bytes);
    }
  }

  __device__ __forceinline__ void run() {
    const Slab slab = {shared_at<std::byte>(arguments_.slab_offset), row_count_, 0, chunk_count()};
    await_and_stage(slab);
    ptx::await_copies();
    __syncthreads();
    if (left_ != 0) with_form(matrix_.form, [&](auto tag) { multiply<decltype(tag)::kValue>(slab); });
    finish();
  }

 private:
  static __device__ __forceinline__ StreamHeader& header() { return *shared_at<StreamHeader>(0); }
  // The pair that the thread finishes, if the block has it. The last warps have the least else to do.
  static __device__ __forceinline__ uint32_t own_pair() {
    return blockDim.x - 1 - ptx::pinned_thread_index();
  }
  __device__ __forceinline__ uint32_t chunk_count() const {
    return arguments_.product.matrices[0].chunk_count;
  }
  __device__ __forceinline__ uint32_t pair_count() const { return arguments_.block_tiles * kTilePairs; }
  __device__ __forceinline__ Ending& ending(uint32_t row, uint32_t pair) const {
    return shared_at<Ending>(sizeof(StreamHeader))[row * pair_count() + pair];
  }
  __device__ __forceinline__ float2* entry(uint32_t index) const {
    return shared_at<float2>(arguments_.sums_offset) + index * kEntrySums;
  }
  __device__ __forceinline__ Ring::Slots slots(uint32_t chunk_bytes) const {
    return {arguments_.rings_offset + ptx::pinned_thread_index() / kLanes * arguments_.ring_bytes,
            arguments_.slot_chunks[segment_] * chunk_bytes};
  }

  __device__ __forceinline__ uint32_t chunks_of_warp(Share share) const {
    const uint32_t all =
        at_most(arguments_.block_tiles, matrix_.tile_count - share.first_tile) * chunk_count();
    return at_most(all - at_most(warp_ * arguments_.warp_chunks, all), arguments_.warp_chunks);
  }

  __device__ __forceinline__ void make_endings(Share share) const {
    const uint32_t pair = own_pair();
    if (threadIdx.x < kStreamRows * kWideWarps / 4)
      header().squares[threadIdx.x / 4][threadIdx.x % 4] = {0, 0, 0, 0};
    if (threadIdx.x == 0) header().finish = arguments_.product.finishes[segment_];
    if (pair < pair_count()) {
      const uint32_t tile = pair / kTilePairs;
      const uint32_t first_warp = tile * chunk_count() / arguments_.warp_chunks;
      if (pair % kTilePairs == 0)
        header().entries[tile] = {first_warp + tile,
                                  ((tile + 1) * chunk_count() - 1) / arguments_.warp_chunks + 1 - first_warp};
#pragma unroll 1
      for (uint32_t row = 0; row < row_count_; ++row) {
        ending(row, pair) = Ending(arguments_.product.finishes[segment_], arguments_.product.rows,
                                   first_row_ + row, share.first_tile * kTilePairs + pair);
      }
    }
    __syncthreads();
  }

  __device__ __forceinline__ void await_and_stage(const Slab& slab) const {
    const bool as_floats = is_float(matrix_.form);
    const float* first_values = row_of(input_, first_row_);
    const uint32_t pair = own_pair();
    const auto stage = [&](auto body) {
      ptx::await_earlier_kernels();
#pragma unroll 1
      for (uint32_t row = 0; row < row_count_; ++row) {
        if (pair < pair_count()) ending(row, pair).request_inputs(header().finish);
        body(kRows == 1 ? first_values : row_of(input_, first_row_ + row), row);
      }
      ring_.prefetch(arguments_.tuning.early_bytes, arguments_.tuning.late_bytes);
    };
    if (input_.norm_scale == nullptr)
      return stage([&](const float* values, uint32_t row) {
        stage_plain<kRows == 1 ? 4 : 3>(values, slab, row, warp_, as_floats);
      });
    // Two rows have no registers to keep them.
    const auto load_scales = [&] { return Scales(input_.norm_scale, slab, ptx::pinned_thread_index() / 16); };
    const Scales scales = kRows == 1 ? load_scales() : Scales();
    stage([&](const float* values, uint32_t row) {
      const float squares = sum_of_lanes<kLanes>(stage_scaled(
          values, input_.norm_scale, kRows == 1 ? scales : load_scales(), slab, row, warp_, as_floats));
      if (lane_index() == 0) (&header().squares[row][0].x)[warp_] = squares;
    });
  }

  template <Form kForm>
  __device__ __forceinline__ void multiply(const Slab& slab) {
    constexpr uint32_t kBytes = layout_of(kForm).chunk_bytes();
    // Some forms have no registers to spare for what follows from the lane.
    constexpr bool kIsLarge =
        layout_of(kForm).has_table || kForm == Form::kQ2K || (kRows == 2 && layout_of(kForm).high_bits != 0);
    const uint32_t lane = ptx::pinned_thread_index() % kLanes;
    float sums[1][4] = {};
    const std::byte* weights = ptx::shared_memory() + slots(kBytes).offset;
#pragma unroll 1
    for (uint32_t in_slot = arguments_.slot_chunks[segment_];;) {
      multiply_chunk<kForm, kRows>(weights, slab, chunk_,
                                   kIsLarge ? ptx::pinned_thread_index() % kLanes : lane, sums);
      weights += kBytes;
      --left_;
      --in_slot;
      if (++chunk_ != chunk_count() && left_ != 0 && in_slot != 0) continue;
      if (chunk_ == chunk_count() || left_ == 0) {
        publish<kForm, kRows>(sums, &entry(entry_++)->x);
        if (left_ == 0) return;
        chunk_ = 0;
#pragma unroll
        for (float& sum : sums[0]) sum = 0;
      }
      if (in_slot != 0) continue;
      ring_.pop(slots(kBytes));
      weights = ring_.front(slots(kBytes));
      in_slot = arguments_.slot_chunks[segment_];
    }
  }

  // For a whole warp.
  __device__ __forceinline__ float gain(uint32_t row) const {
    if (input_.norm_scale == nullptr) return 1;
    float sums[kWideWarps / 4];
#pragma unroll
    for (uint32_t i = 0; i < kWideWarps / 4; ++i) {
      const float4 squares = header().squares[row][i];
      sums[i] = (squares.x + squares.y) + (squares.z + squares.w);
    }
    const float squares = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    return squares != INFINITY ? rsqrtf(__fdividef(squares, input_.width) + input_.epsilon)
                               : measure(input_, row_of(input_, first_row_ + row)).gain;
  }

  __device__ __forceinline__ void finish() const {
    const uint32_t own = own_pair();
    const uint32_t pair = at_most(own, pair_count() - 1);
    Finish finish = {};
    uint2 entries = {};
    Ending endings[kRows];
    float gains[kRows] = {};
    if (own / kLanes * kLanes < pair_count()) {
#pragma unroll
      for (uint32_t row = 0; row < kRows; ++row) gains[row] = row < row_count_ ? gain(row) : 0;
      finish = header().finish;
      entries = header().entries[pair / kTilePairs];
#pragma unroll
      for (uint32_t row = 0; row < kRows; ++row)
        endings[row] = row < row_count_ ? ending(row, pair) : Ending();
    }
    __syncthreads();
    if (own >= pair_count()) return;
#pragma unroll
    for (uint32_t row = 0; row < kRows; ++row) {
      const float2* parts = entry(entries.x) + row * kTilePairs + pair % kTilePairs;
      float2 totals[2] = {};
#pragma unroll
      for (uint32_t n = 0; n < kStreamWarps; ++n) {
        const float2 sum = n < entries.y ? parts[n * kEntrySums] : float2{0, 0};
        totals[n % 2] = {totals[n % 2].x + sum.x, totals[n % 2].y + sum.y};
      }
      endings[row].store(
          finish, {(totals[0].x + totals[1].x) * gains[row], (totals[0].y + totals[1].y) * gains[row]});
    }
  }

  const StreamArguments& arguments_;
  const Input& input_;
  const Matrix& matrix_;
  const uint32_t first_row_;
  const uint32_t row_count_;
  const uint32_t segment_;
  const uint32_t warp_;
  uint32_t left_;   // Chunks of the warp's run.
  uint32_t entry_;  // These two are of its next chunk.
  uint32_t chunk_;
  Ring ring_;
};

template <uint32_t kRows>
__global__ void __launch_bounds__(kResidentWarps* kLanes)
    stream_kernel(const __grid_constant__ StreamArguments arguments) {
  const Product& product = arguments.product;
  const Pass pass = pass_of(product, blockIdx.y, kStreamRows);
  if (pass.row_count == 0) return ptx::await_earlier_kernels();
  ptx::admit_next_kernel();
  StreamBlock<kRows>(arguments, pass, share_of(product, blockIdx.x, arguments.block_tiles)).run();
}

// As few tiles as fill whole waves of blocks.
uint32_t stream_block_tiles(const Queue& queue, const Product& product) {
  const auto blocks = [&](uint32_t tiles) { return block_count(product, tiles) * product.least_passes; };
  const uint32_t most_blocks =
      parts(blocks(kMostStreamTiles), queue.multiprocessor_count) * queue.multiprocessor_count;
  uint32_t tiles = 1;
  while (blocks(tiles) > most_blocks) ++tiles;
  return tiles;
}

// Returns false if fewer than `least_warps` warps would have a ring.
bool lay_out_stream(uint32_t shared_bytes, uint32_t least_warps, StreamArguments& arguments) {
  const Product& product = arguments.product;
  const uint32_t chunks = product.matrices[0].chunk_count;
  const uint32_t rows = product.row_count;
  arguments.sums_offset = sizeof(StreamHeader) + rows * arguments.block_tiles * kTilePairs * sizeof(Ending);
  arguments.slab_offset =
      arguments.sums_offset + (kStreamWarps + arguments.block_tiles) * kEntrySums * sizeof(float2);
  arguments.rings_offset =
      parts(arguments.slab_offset + chunks * rows * most_of(product, slab_bytes_per_chunk), 128) * 128;
  const uint32_t room = shared_bytes - at_most(arguments.rings_offset, shared_bytes);
  const uint32_t least_ring_bytes =
      kRingSlots * most_of(product, [](Form form) { return layout_of(form).chunk_bytes(); });
  const uint32_t most_warps = at_most(room / least_ring_bytes, kStreamWarps);
  if (most_warps < least_warps) return false;
  arguments.warp_chunks = parts(arguments.block_tiles * chunks, most_warps);
  const uint32_t warps = parts(arguments.block_tiles * chunks, arguments.warp_chunks);
  arguments.ring_bytes = std::max(room / warps / 64 * 64, least_ring_bytes);
  for (uint32_t i = 0; i < product.segment_count; ++i)
    arguments.slot_chunks[i] = arguments.ring_bytes / kRingSlots / product.matrices[i].chunk_bytes;
  return true;
}

}  // namespace

void load_stream_kernels(uint32_t shared_bytes) {
  for (const auto kernel : {stream_kernel<1>, stream_kernel<kStreamRows>}) {
    allow_shared_bytes(kernel, shared_bytes);
    prefer_shared_memory(kernel);
  }
}

bool stream_product(Queue& queue, const Product& product) {
  if (product.row_count > kStreamRows ||
      (product.input.norm_scale != nullptr && !can_defer_gain(product.input)))
    return false;
  StreamArguments arguments = {product, queue.stream_tuning, stream_block_tiles(queue, product)};
  // The scheduler would put two blocks of one kernel on a multiprocessor while others have none. So products
  // take turns at needing over half of its shared memory and over half of its registers: one of each kind
  // fits.
  const uint32_t half_bytes = (queue.most_shared_bytes + kReservedBytes) / 2;
  const bool is_wide = queue.stream_count++ % 2 != 0;
  uint32_t shared_bytes = half_bytes - (is_wide ? 2 * kReservedBytes : 0);
  if (!queue.can_overlap || !lay_out_stream(half_bytes - 2 * kReservedBytes, 4, arguments)) {
    shared_bytes = queue.most_shared_bytes;
    if (!lay_out_stream(shared_bytes, 2, arguments)) return false;
  }
  const dim3 grid(block_count(product, arguments.block_tiles), pass_count(product, kStreamRows));
  launch(queue, product.row_count == 1 ? stream_kernel<1> : stream_kernel<kStreamRows>, grid,
         is_wide ? kWideWarps : kStreamWarps, shared_bytes, arguments);
  return true;
}

}  // namespace aprhost::cuda
