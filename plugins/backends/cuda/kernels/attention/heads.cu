// The norm and the rope of each head, and the write to the cache.
#include "plugins/backends/cuda/kernels/attention/heads.cuh"
#include "plugins/backends/cuda/kernels/values.cuh"

namespace aprhost::cuda {
namespace {

// They take adjacent rows, whose pieces are adjacent in the cache.
constexpr uint32_t kHeadWarps = 8;

struct HeadArguments {
  HeadsOfValues heads;
  uint32_t ends[3];  // Of each value among all the heads.
  uint32_t row_count;
};

__device__ __forceinline__ void store_head_quad(const Heads& heads, const Row* rows, uint32_t row,
                                                uint32_t head, uint32_t column, float4 x) {
  const Finish& finish = heads.finish;
  const uint32_t size = heads.source.size;
  if (column >= size) return;
  if (finish.out == nullptr) {
    const Cache& cache = finish.cache;
    const size_t start =
        rows[row].pages[cache.kind] * cache.page_values() + size_t{head} * cache.head_values();
    const uint32_t slot = rows[row].position % kPageSlots;
    if (cache.is_f32) {
      *reinterpret_cast<float4*>(cache.floats() + start + cache.float_offset_in_head(slot, column)) = {
          Cache::to_stored_float(x.x), Cache::to_stored_float(x.y), Cache::to_stored_float(x.z),
          Cache::to_stored_float(x.w)};
    } else {
      *reinterpret_cast<uint2*>(cache.halves() + start + cache.offset_in_head(slot, column)) =
          stored_halves(cache, x);
    }
    return;
  }
  const size_t index = size_t{row} * stride_of(finish.width) + head * size + column;
  if (size % 4 == 0 && finish.multiplier == nullptr && finish.residual == nullptr) {
    *reinterpret_cast<float4*>(finish.out + index) = x;
    return;
  }
  const float values[4] = {x.x, x.y, x.z, x.w};
#pragma unroll
  for (uint32_t i = 0; i < 4; ++i) {
    if (column + i < size) store_at(finish, index + i, residual_at(finish, index + i), values[i]);
  }
}

// The grid is (groups of rows, the heads of all values), and a warp takes one head of one row.
__global__ void __launch_bounds__(kHeadWarps* kLanes, 4)
    heads_kernel(const __grid_constant__ HeadArguments arguments) {
  const uint32_t row = blockIdx.x * kHeadWarps + ptx::warp_index();
  const uint32_t value = blockIdx.y < arguments.ends[0] ? 0 : blockIdx.y < arguments.ends[1] ? 1 : 2;
  const uint32_t head = blockIdx.y - (value == 0 ? 0 : arguments.ends[value - 1]);
  const Heads& heads = arguments.heads.values[value];
  const HeadSource& source = heads.source;
  const uint32_t chunk_count = parts(source.size, kChunkValues);
  if (row >= arguments.row_count) return ptx::await_inputs();
  HeadQuad quad(source, row, head, 0);
  ptx::await_inputs();

  quad.read();
  const float gain = head_gain(source, [&](float shrink) {
    float sum = quad.add_squares(0, shrink);
#pragma unroll 1
    for (uint32_t chunk = 1; chunk < chunk_count; ++chunk) {
      HeadQuad later({source.values, source.width, source.size}, row, head, chunk);
      later.read();
      sum = later.add_squares(sum, shrink);
    }
    return sum;
  });
#pragma unroll 1
  for (uint32_t chunk = 0; chunk < chunk_count; ++chunk) {
    if (chunk != 0) {
      quad = HeadQuad(source, row, head, chunk);
      quad.read();
    }
    store_head_quad(heads, arguments.heads.rows, row, head, chunk * kChunkValues + 4 * lane_index(),
                    quad.finished(gain));
  }
}

}  // namespace

void prepare_heads(Queue& queue, const HeadsOfValues& heads, uint32_t row_count) {
  HeadArguments arguments = {.heads = heads, .row_count = row_count};
  uint32_t end = 0;
  for (uint32_t i = 0; i < heads.count; ++i) {
    end += heads.values[i].source.width / heads.values[i].source.size;
    arguments.ends[i] = end;
  }
  launch(queue, heads_kernel, dim3(parts(row_count, kHeadWarps), end), at_most(row_count, kHeadWarps), 0,
         arguments);
}

}  // namespace aprhost::cuda
