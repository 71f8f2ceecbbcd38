// Chooses the kernel of attention, and joins its splits.
#include "plugins/backends/cuda/kernels/attention.cuh"

namespace aprhost::cuda {
namespace {

constexpr uint32_t kWarpSplits = 8;
constexpr uint32_t kMostWarps = kMostSplits / kWarpSplits;

// One column of some splits.
struct Part {
  float mix = 0;
  float peak = -INFINITY;
  float total = 0;
};

template <uint32_t kCount>
__device__ __forceinline__ Part joined(const Part (&all)[kCount]) {
  Part whole;
#pragma unroll
  for (const Part& part : all) whole.peak = larger(whole.peak, part.peak);
#pragma unroll
  for (const Part& part : all) {
    const float share = __expf(part.peak - (whole.peak == -INFINITY ? 0 : whole.peak));
    whole.mix = fmaf(share, part.mix, whole.mix);
    whole.total = fmaf(share, part.total, whole.total);
  }
  return whole;
}

// The grid is (rows, heads, steps). Only the splits with a page that the row sees count, from that of its
// first on.
__global__ void __launch_bounds__(kMostWarps* kLanes)
    combine_kernel(const __grid_constant__ Attention attention) {
  const uint32_t size = attention.keys.head_size;
  const uint32_t column = blockIdx.z * kStepValues + lane_index();
  const uint32_t position = attention.rows[blockIdx.x].position;
  const uint32_t page = window_start(attention, position) / kPageSlots;
  const uint32_t count = at_most(position / kPageSlots + 1 - page, attention.split_count);
  const uint32_t first = ptx::warp_index() * kWarpSplits;
  const float* partials[kWarpSplits];
#pragma unroll
  for (uint32_t i = 0; i < kWarpSplits; ++i)
    partials[i] = partial_of(attention, blockIdx.x, blockIdx.y, (page + first + i) % attention.split_count);
  ptx::await_inputs();

  Part own[kWarpSplits];
#pragma unroll
  for (uint32_t i = 0; i < kWarpSplits; ++i) {
    if (first + i < count)
      own[i] = {partials[i][at_most(column, size - 1)], partials[i][size], partials[i][size + 1]};
  }
  Part whole = joined(own);
  if (count > kWarpSplits) {
    auto* shared = reinterpret_cast<Part*>(ptx::shared_memory());
    shared[threadIdx.x] = whole;
    __syncthreads();
    Part warps[kMostWarps];
#pragma unroll
    for (uint32_t i = 0; i < kMostWarps; ++i) {
      if (i * kWarpSplits < count) warps[i] = shared[i * kLanes + lane_index()];
    }
    whole = joined(warps);
  }
  // As in store_mixes, so that one split gives the same bits with this kernel as without it.
  if (first == 0 && column < size)
    attention.out[offset_of(attention, blockIdx.x, blockIdx.y) + column] =
        whole.mix * (1 / (whole.total * attention.values.gain));
}

bool goes_by_rows(const Attention& attention) {
  return attention.longest_span == 1 || attention.row_count <= kSpanRows;
}

}  // namespace

uint32_t attention_warps(const Attention& attention) {
  if (attention.keys.is_f32) return float_attention_warps(attention);
  return goes_by_rows(attention) ? row_attention_warps(attention) : span_attention_warps(attention);
}

void attend(Queue& queue, const Attention& attention) {
  if (attention.keys.is_f32) {
    attend_floats(queue, attention);
  } else if (goes_by_rows(attention)) {
    attend_rows(queue, attention);
  } else {
    attend_spans(queue, attention);
  }
  if (attention.split_count == 1) return;
  const uint32_t warps = parts(attention.split_count, kWarpSplits);
  launch(queue, combine_kernel, dim3(attention.row_count, head_count(attention), attention.keys.step_count()),
         warps, warps * kLanes * sizeof(Part), attention);
}

}  // namespace aprhost::cuda
