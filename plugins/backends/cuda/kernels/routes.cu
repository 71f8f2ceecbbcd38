// What a mixture of experts needs around its products: the choice, the grouping of rows, and the sum.
#include "plugins/backends/cuda/kernels/routes.hpp"
#include "plugins/backends/cuda/kernels/values.cuh"

namespace aprhost::cuda {
namespace {

constexpr uint32_t kWarps = 4;
constexpr uint32_t kThreads = kWarps * kLanes;

struct ChooseArguments {
  const float* scores;
  bool normalizes;
  Routes routes;
};

// One block for each row.
__global__ void __launch_bounds__(kThreads) choose_kernel(const __grid_constant__ ChooseArguments arguments) {
  ptx::admit_next_kernel();
  ptx::await_earlier_kernels();
  const Routes& routes = arguments.routes;
  const uint32_t count = routes.expert_count;
  const float* scores = arguments.scores + size_t{blockIdx.x} * stride_of(count);
  Key* keys = reinterpret_cast<Key*>(ptx::shared_memory());
  auto* chosen = reinterpret_cast<uint32_t*>(keys + count);  // The best first.
  for (uint32_t e = threadIdx.x; e < count; e += kThreads) keys[e] = key_of(scores[e], e);
  __syncthreads();
  for (uint32_t e = threadIdx.x; e < count; e += kThreads) {
    uint32_t better = 0;
#pragma unroll 16
    for (uint32_t other = 0; other < count; ++other) better += keys[other] > keys[e] ? 1 : 0;
    chosen[better] = e;
  }
  __syncthreads();
  if (ptx::warp_index() != 0) return;

  const auto weight = [&](uint32_t rank) { return expf(scores[chosen[rank]] - scores[chosen[0]]); };
  float total = 0;
  for (uint32_t i = threadIdx.x; i < (arguments.normalizes ? routes.top_k : count); i += kLanes)
    total += weight(i);
  total = sum_of_lanes<kLanes>(total);
  for (uint32_t i = threadIdx.x; i < routes.top_k; i += kLanes) {
    const uint32_t entry = blockIdx.x * routes.top_k + i;
    routes.experts[entry] = chosen[i];
    routes.shares[entry] = weight(i) / total;
    routes.places[entry] = entry;
    routes.sources[entry] = blockIdx.x;
    routes.passes[entry] = {entry, 1, chosen[i]};
  }
}

struct GroupArguments {
  Routes routes;
  uint32_t entry_count;
  uint32_t pass_rows;
};

// One block. The order among one expert's entries is left to chance, since a row's product does not depend on
// its place.
__global__ void __launch_bounds__(kThreads) group_kernel(const __grid_constant__ GroupArguments arguments) {
  ptx::await_inputs();
  const Routes& routes = arguments.routes;
  auto* counts = reinterpret_cast<uint32_t*>(ptx::shared_memory());
  uint32_t* starts = counts + routes.expert_count;
  for (uint32_t e = threadIdx.x; e < routes.expert_count; e += kThreads) counts[e] = 0;
  __syncthreads();
  for (uint32_t i = threadIdx.x; i < arguments.entry_count; i += kThreads) {
    routes.places[i] = atomicAdd(counts + routes.experts[i], 1U);
    routes.passes[i].row_count = 0;
  }
  __syncthreads();
  for (uint32_t e = threadIdx.x; e < routes.expert_count; e += kThreads) {
    uint32_t start = 0;
    uint32_t pass = 0;
    for (uint32_t earlier = 0; earlier < e; ++earlier) {
      start += counts[earlier];
      pass += parts(counts[earlier], arguments.pass_rows);
    }
    starts[e] = start;
    for (uint32_t done = 0; done < counts[e]; done += arguments.pass_rows)
      routes.passes[pass++] = {start + done, at_most(counts[e] - done, arguments.pass_rows), e};
  }
  __syncthreads();
  for (uint32_t i = threadIdx.x; i < arguments.entry_count; i += kThreads) {
    routes.places[i] += starts[routes.experts[i]];
    routes.sources[routes.places[i]] = i / routes.top_k;
  }
}

struct BlendArguments {
  const float* results;
  Routes routes;
  Finish finish;
};

// The grid is (rows, columns). The best expert comes first.
__global__ void __launch_bounds__(kThreads) blend_kernel(const __grid_constant__ BlendArguments arguments) {
  ptx::admit_next_kernel();
  ptx::await_earlier_kernels();
  const Routes& routes = arguments.routes;
  const uint32_t width = arguments.finish.width;
  const uint32_t column = blockIdx.y * kThreads + threadIdx.x;
  if (column >= width) return;
  const size_t index = size_t{blockIdx.x} * stride_of(width) + column;
  const float residual = residual_at(arguments.finish, index);
  float sum = 0;
#pragma unroll 8
  for (uint32_t entry = blockIdx.x * routes.top_k; entry < (blockIdx.x + 1) * routes.top_k; ++entry)
    sum = fmaf(routes.shares[entry],
               arguments.results[size_t{routes.places[entry]} * stride_of(width) + column], sum);
  arguments.finish.out[index] = sum + residual;
}

}  // namespace

void choose_experts(Queue& queue, const float* scores, bool normalizes, const Routes& routes,
                    uint32_t row_count) {
  launch(queue, choose_kernel, row_count, kWarps, routes.expert_count * (sizeof(Key) + sizeof(uint32_t)),
         {scores, normalizes, routes});
}

void group_by_expert(Queue& queue, const Routes& routes, uint32_t pass_rows, uint32_t row_count) {
  launch(queue, group_kernel, 1, kWarps, 2 * sizeof(uint32_t) * routes.expert_count,
         {routes, row_count * routes.top_k, pass_rows});
}

void blend_experts(Queue& queue, const float* results, const Routes& routes, const Finish& finish,
                   uint32_t row_count) {
  launch(queue, blend_kernel, dim3(row_count, parts(finish.width, kThreads)), kWarps, 0,
         {results, routes, finish});
}

}  // namespace aprhost::cuda
