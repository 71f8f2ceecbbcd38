// Matrices times one or two rows, at the speed at which the weights arrive.
//
// Each multiprocessor gets one block, which stages the rows in shared memory. The chunks of its tiles follow
// each other in memory, and each warp streams an equal run of them.
//
// On small models the time is that of the loads and instructions that wait for each other. So a block does
// all it can while the kernel before it runs, and leaves room for the kernel after it to do the same.
#include <algorithm>

#include "plugins/backends/cuda/kernels/dots.cuh"
#include "plugins/backends/cuda/kernels/ring.cuh"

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
// The next kernel is admitted when the first warp has this much left to order, so that its weights keep the
// memory busy while the two change over.
constexpr uint32_t kLeadBytes = 4096;
constexpr uint32_t kEntrySums = kStreamRows * kTilePairs;

// Shared memory holds each row's gain; the endings, by row and pair; the sums, as float2[entry][row][pair];
// the squares, as float[row][chunk]; the slab; and each warp's ring. A warp's sums for a tile are entry warp
// + tile.
struct StreamArguments {
  Product product;
  uint32_t block_tiles;
  uint32_t warp_chunks;
  uint32_t pass_count;
  uint32_t slot_chunks[kMaxSegments];
  uint32_t slot_bytes[kMaxSegments];
  uint32_t sums_offset;
  uint32_t squares_offset;
  uint32_t slab_offset;
  uint32_t rings_offset;
  uint32_t ring_bytes;
};

constexpr uint32_t kEndingsOffset = 16;

template <uint32_t kRows>
class StreamBlock {
 public:
  // Does all that needs no input: the weights start to arrive, and the endings are made.
  __device__ __forceinline__ StreamBlock(const StreamArguments& arguments, Pass pass, Share share)
      : arguments_(arguments),
        input_(arguments.product.input),
        matrix_(arguments.product.matrices[share.segment]),
        finish_(arguments.product.finishes[share.segment]),
        first_row_(pass.first_row),
        row_count_(kRows == 1 ? 1 : pass.row_count),
        segment_(share.segment),
        warp_(ptx::warp_index()),
        left_(chunks_of_warp(share)),
        entry_(warp_ + warp_ * arguments.warp_chunks / chunk_count()),
        chunk_(warp_ * arguments.warp_chunks % chunk_count()),
        ring_(chunk_of(matrix_, pass.expert * matrix_.tile_count + share.first_tile,
                       left_ != 0 ? warp_ * arguments.warp_chunks : 0),
              left_ * matrix_.chunk_bytes, slots()) {
    admit_if_done();
    if (threadIdx.x >= pair_count()) return;
#pragma unroll 1
    for (uint32_t row = 0; row < row_count_; ++row)
      ending(row) = Ending(finish_, arguments.product.rows, first_row_ + row,
                           share.first_tile * kTilePairs + threadIdx.x);
  }

  __device__ __forceinline__ void run() {
    const Slab slab = {shared_at<std::byte>(arguments_.slab_offset), row_count_, 0, chunk_count()};
    await_and_stage(slab);
    __syncthreads();
    // The last warps have the least to do.
    if (const uint32_t row = blockDim.x / kLanes - 1 - warp_;
        row < row_count_ && input_.norm_scale != nullptr) {
      const float gain = deferred_gain(input_, first_row_ + row, squares(row));
      if (lane_index() == 0) gains()[row] = gain;
    }
    multiply(slab);
    finish();
  }

 private:
  __device__ __forceinline__ uint32_t chunk_count() const {
    return arguments_.product.matrices[0].chunk_count;
  }
  __device__ __forceinline__ uint32_t pair_count() const { return arguments_.block_tiles * kTilePairs; }
  static __device__ __forceinline__ float* gains() { return shared_at<float>(0); }
  __device__ __forceinline__ Ending& ending(uint32_t row) const {
    return shared_at<Ending>(kEndingsOffset)[row * pair_count() + ptx::pinned_thread_index()];
  }
  __device__ __forceinline__ float2* entry(uint32_t index) const {
    return shared_at<float2>(arguments_.sums_offset) + index * kEntrySums;
  }
  __device__ __forceinline__ float* squares(uint32_t row) const {
    return shared_at<float>(arguments_.squares_offset) + row * chunk_count();
  }

  __device__ __forceinline__ Ring::Slots slots() const {
    return {arguments_.rings_offset + ptx::pinned_thread_index() / kLanes * arguments_.ring_bytes,
            arguments_.slot_bytes[segment_]};
  }

  __device__ __forceinline__ uint32_t chunks_of_warp(Share share) const {
    const uint32_t all =
        at_most(arguments_.block_tiles, matrix_.tile_count - share.first_tile) * chunk_count();
    return at_most(all - at_most(warp_ * arguments_.warp_chunks, all), arguments_.warp_chunks);
  }

  __device__ __forceinline__ void admit_if_done() const {
    if (ptx::pinned_thread_index() < kLanes && ring_.unordered_bytes() <= kLeadBytes)
      ptx::admit_next_kernel();
  }

  __device__ __forceinline__ void await_and_stage(const Slab& slab) const {
    const bool as_floats = is_float(matrix_.form);
    const float* first_values = row_of(input_, first_row_);
    const auto stage = [&](auto body) {
      ptx::await_earlier_kernels();
#pragma unroll 1
      for (uint32_t row = 0; row < row_count_; ++row)
        body(row == 0 ? first_values : row_of(input_, first_row_ + row), row);
    };
    if (input_.norm_scale == nullptr)
      return stage([&](const float* values, uint32_t row) { stage_plain(values, slab, row, as_floats); });
    const Scales scales(input_.norm_scale, slab, threadIdx.x / 16);
    stage([&](const float* values, uint32_t row) {
      stage_scaled(values, input_.norm_scale, scales, slab, row, as_floats, squares(row));
    });
  }

  __device__ __forceinline__ void multiply(const Slab& slab) {
    if (threadIdx.x < pair_count()) {
#pragma unroll 1
      for (uint32_t row = 0; row < row_count_; ++row) ending(row).request_inputs(finish_);
    }
    float sums[1][4] = {};
    const std::byte* weights = nullptr;
#pragma unroll 1
    for (uint32_t in_slot = 0; left_ != 0;) {
      if (in_slot == 0) {
        weights = ring_.front(slots());
        in_slot = at_most(arguments_.slot_chunks[segment_], left_);
      }
      const uint32_t count = at_most(in_slot, chunk_count() - chunk_);
      with_form(matrix_.form, [&](auto tag) {
        constexpr Form kForm = decltype(tag)::kValue;
        // Some forms have no registers to spare for what follows from the lane.
        constexpr bool kIsLarge = layout_of(kForm).has_table || kForm == Form::kQ2K;
        const uint32_t lane = ptx::pinned_thread_index() % kLanes;
#pragma unroll 1
        for (uint32_t i = 0; i < count; ++i) {
          multiply_chunk<kForm, kRows>(weights, slab, chunk_++,
                                       kIsLarge ? ptx::pinned_thread_index() % kLanes : lane, sums);
          weights += layout_of(kForm).chunk_bytes();
        }
      });
      in_slot -= count;
      left_ -= count;
      if (in_slot == 0) {
        ring_.pop(slots());
        admit_if_done();
      }
      if (chunk_ != chunk_count() && left_ != 0) continue;
      publish<kRows>(matrix_, sums, &entry(entry_++)->x);
      chunk_ = 0;
#pragma unroll
      for (float& sum : sums[0]) sum = 0;
    }
  }

  __device__ __forceinline__ void finish() const {
    const uint32_t pair = ptx::pinned_thread_index();
    const uint32_t tile = pair / kTilePairs;
    const uint32_t first_warp = tile * chunk_count() / arguments_.warp_chunks;
    const uint32_t warps = ((tile + 1) * chunk_count() - 1) / arguments_.warp_chunks + 1 - first_warp;
    ptx::await_copies();
    __syncthreads();
    if (pair >= pair_count()) return;
#pragma unroll 1
    for (uint32_t row = 0; row < row_count_; ++row) {
      const Ending own = ending(row);
      const float gain = input_.norm_scale != nullptr ? gains()[row] : 1;
      const float2* parts = entry(first_warp + tile) + row * kTilePairs + pair % kTilePairs;
      float2 total = {0, 0};
#pragma unroll
      for (uint32_t n = 0; n < kStreamWarps; ++n) {
        const float2 sum = n < warps ? parts[n * kEntrySums] : float2{0, 0};
        total = {total.x + sum.x, total.y + sum.y};
      }
      own.store(finish_, {total.x * gain, total.y * gain});
    }
  }

  const StreamArguments& arguments_;
  const Input& input_;
  const Matrix& matrix_;
  const Finish& finish_;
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
  arguments.sums_offset = kEndingsOffset + rows * arguments.block_tiles * kTilePairs * sizeof(Ending);
  arguments.squares_offset =
      arguments.sums_offset + (kStreamWarps + arguments.block_tiles) * kEntrySums * sizeof(float2);
  arguments.slab_offset = arguments.squares_offset + parts(rows * chunks, 4) * sizeof(float4);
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
  for (uint32_t i = 0; i < product.segment_count; ++i) {
    arguments.slot_chunks[i] = arguments.ring_bytes / kRingSlots / product.matrices[i].chunk_bytes;
    arguments.slot_bytes[i] = arguments.slot_chunks[i] * product.matrices[i].chunk_bytes;
  }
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
  if (product.row_count > kStreamRows || (product.input.norm_scale != nullptr && !defers_gain(product.input)))
    return false;
  StreamArguments arguments = {product, stream_block_tiles(queue, product)};
  // The scheduler would put two blocks of one kernel on a multiprocessor while others have none. So products
  // take turns at needing over half of its shared memory and over half of its registers: one of each kind
  // fits.
  constexpr uint32_t kReservedBytes = 1024;  // For each block.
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
