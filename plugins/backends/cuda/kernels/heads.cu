// The norm and the rope of each head, and the write to the cache.
#include "plugins/backends/cuda/kernels/attention.hpp"
#include "plugins/backends/cuda/kernels/values.cuh"

namespace aprhost::cuda {
namespace {

// The grid is (rows, heads, values), with one warp in a block.
__global__ void __launch_bounds__(kLanes) heads_kernel(const __grid_constant__ HeadsOfValues arguments) {
  ptx::await_inputs();
  const Heads& heads = arguments.values[blockIdx.z];
  const uint32_t row = blockIdx.x;
  const uint32_t first = blockIdx.y * heads.size;
  if (first >= heads.finish.width) return;
  const float* values = heads.values + size_t{row} * stride_of(heads.finish.width) + first;
  const bool has_norm = heads.norm_scale != nullptr;
  const float gain = has_norm ? gain_of(values, heads.size, heads.size, heads.epsilon) : 1;
  const auto normed = [&](uint32_t i) {
    return has_norm ? values[i] * gain * heads.norm_scale[i] : values[i];
  };
  const uint32_t count = heads.pair_count;
  for (uint32_t i = threadIdx.x; i < heads.size; i += kLanes) {
    float value = normed(i);
    if (i < 2 * count) {
      const float* cosine = heads.angles + size_t{row} * stride_of(2 * count) + i % count;
      value = fmaf(value, cosine[0], (i < count ? -normed(i + count) : normed(i - count)) * cosine[count]);
    }
    if (const Cache& cache = heads.finish.cache; cache.is_f32) {
      const Row& place = arguments.rows[row];
      cache.floats()[place.pages[cache.kind] * cache.page_values() +
                     cache.float_offset(place.position % kPageSlots, first + i)] =
          Cache::to_stored_float(value);
    } else {
      store_result(heads.finish, arguments.rows, row, first + i, value);
    }
  }
}

}  // namespace

void prepare_heads(Queue& queue, const HeadsOfValues& heads, uint32_t row_count) {
  uint32_t most = 0;
  for (uint32_t i = 0; i < heads.count; ++i) {
    const uint32_t count = heads.values[i].finish.width / heads.values[i].size;
    if (count > most) most = count;
  }
  launch(queue, heads_kernel, dim3(row_count, most, heads.count), 1, 0, heads);
}

}  // namespace aprhost::cuda
