// The best logits of each row.
//
// The first kernel finds the peak of each chunk. The second takes a threshold from those, which at least as
// many logits reach as are wanted, and seldom many more. It gathers these from their few chunks and ranks
// them.
#include "plugins/backends/cuda/kernels/common.cuh"

namespace aprhost::cuda {
namespace {

constexpr uint32_t kPeakWarps = 8;
constexpr uint32_t kTopWarps = 16;
constexpr uint32_t kTopThreads = kTopWarps * kLanes;
constexpr uint32_t kFirstKeys = 2 * kMaxTopCount;
constexpr uint32_t kMostKeys = kTopThreads;

struct TopArguments {
  const float* logits;
  uint32_t width;
  uint32_t top_count;
  Key* peaks;  // [row][chunk]
  aprh_candidate* top;

  constexpr uint32_t chunk_count() const { return parts(width, kChunkValues); }
};

struct TopShared {
  Key keys[kMostKeys];
  uint32_t chunks[kMostKeys];
  Key threshold;
  uint32_t key_count;  // These two count on when their arrays are full.
  uint32_t chunk_count;
};

// Calls `body` with the keys of the lane's four logits in a chunk of the block's row.
template <class Body>
__device__ __forceinline__ void for_each_key(const TopArguments& arguments, uint32_t chunk, Body body) {
  const uint32_t first = chunk * kChunkValues + 4 * lane_index();
  const auto quad = load<float4>(arguments.logits + size_t{blockIdx.x} * stride_of(arguments.width) + first);
  const float logits[4] = {quad.x, quad.y, quad.z, quad.w};
#pragma unroll
  for (uint32_t i = 0; i < 4; ++i) {
    if (first + i < arguments.width) body(key_of(logits[i], first + i));
  }
}

// The grid is (rows, chunks), with a warp for each chunk.
__global__ void __launch_bounds__(kPeakWarps* kLanes)
    peaks_kernel(const __grid_constant__ TopArguments arguments) {
  ptx::await_inputs();
  const uint32_t chunk = at_most(blockIdx.y * kPeakWarps + ptx::warp_index(), arguments.chunk_count() - 1);
  Key peak = 0;
  for_each_key(arguments, chunk, [&](Key key) { peak = larger(peak, key); });
  peak = largest_of_lanes<kLanes>(peak);
  if (threadIdx.x == chunk % kPeakWarps * kLanes)
    arguments.peaks[size_t{blockIdx.x} * arguments.chunk_count() + chunk] = peak;
}

// How many of the first `count` keys are better than the thread's own.
__device__ __forceinline__ uint32_t rank_of_thread(const TopShared& shared, uint32_t count) {
  if (threadIdx.x >= count) return kMostKeys;
  const Key own = shared.keys[threadIdx.x];
  uint32_t rank = 0;
#pragma unroll 8
  for (uint32_t i = 0; i < count; ++i) rank += shared.keys[i] > own ? 1 : 0;
  return rank;
}

// For a whole block: gathers the keys that reach the threshold, as far as there is room.
__device__ __forceinline__ void gather_keys(const TopArguments& arguments, const Key* peaks,
                                            TopShared& shared) {
  const Key threshold = shared.threshold;
#pragma unroll 4
  for (uint32_t chunk = threadIdx.x; chunk < arguments.chunk_count(); chunk += kTopThreads) {
    if (peaks[chunk] < threshold) continue;
    if (const uint32_t place = atomicAdd(&shared.chunk_count, 1U); place < kMostKeys)
      shared.chunks[place] = chunk;
  }
  __syncthreads();
  for (uint32_t i = threadIdx.x / kLanes; i < at_most(shared.chunk_count, kMostKeys); i += kTopWarps) {
    for_each_key(arguments, shared.chunks[i], [&](Key key) {
      if (key < threshold) return;
      if (const uint32_t place = atomicAdd(&shared.key_count, 1U); place < kMostKeys)
        shared.keys[place] = key;
    });
  }
  __syncthreads();
}

// One block for each row.
__global__ void __launch_bounds__(kTopThreads) top_kernel(const __grid_constant__ TopArguments arguments) {
  TopShared& shared = *reinterpret_cast<TopShared*>(ptx::shared_memory());
  const Key* peaks = arguments.peaks + size_t{blockIdx.x} * arguments.chunk_count();
  ptx::await_inputs();
  // Four neighbours find each of the first keys, among chunks of their own.
  Key peak = 0;
#pragma unroll 4
  for (uint32_t chunk = threadIdx.x % 4 * kFirstKeys + threadIdx.x / 4; chunk < arguments.chunk_count();
       chunk += kTopThreads)
    peak = larger(peak, peaks[chunk]);
  peak = largest_of_lanes<4>(peak);
  if (threadIdx.x % 4 == 0) shared.keys[threadIdx.x / 4] = peak;
  if (threadIdx.x == 0) shared.threshold = 0;
  __syncthreads();

  // Keys that overflow the array raise the threshold for another round.
  uint32_t count = at_most(arguments.chunk_count(), kFirstKeys);
  do {
    if (rank_of_thread(shared, at_most(count, kMostKeys)) == arguments.top_count - 1)
      shared.threshold = shared.keys[threadIdx.x];
    __syncthreads();
    if (threadIdx.x == 0) shared.key_count = shared.chunk_count = 0;
    __syncthreads();
    gather_keys(arguments, peaks, shared);
    count = shared.key_count;
  } while (count >= kMostKeys);

  const uint32_t rank = rank_of_thread(shared, count);
  if (rank >= arguments.top_count) return;
  const uint32_t token = ~static_cast<uint32_t>(shared.keys[threadIdx.x]);
  arguments.top[size_t{blockIdx.x} * arguments.top_count + rank] = {
      static_cast<int32_t>(token), arguments.logits[size_t{blockIdx.x} * stride_of(arguments.width) + token]};
}

}  // namespace

size_t top_scratch_bytes(uint32_t row_count, uint32_t width) {
  return size_t{row_count} * parts(width, kChunkValues) * sizeof(Key);
}

void select_top(Queue& queue, const float* logits, uint32_t row_count, uint32_t width, uint32_t top_count,
                std::byte* scratch, aprh_candidate* top) {
  const TopArguments arguments = {logits, width, top_count, reinterpret_cast<Key*>(scratch), top};
  launch(queue, peaks_kernel, dim3(row_count, parts(arguments.chunk_count(), kPeakWarps)), kPeakWarps, 0,
         arguments);
  launch(queue, top_kernel, row_count, kTopWarps, sizeof(TopShared), arguments);
}

}  // namespace aprhost::cuda
