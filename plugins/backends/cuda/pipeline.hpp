// A graph as a list of kernel launches, with all the device memory that they use.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "aprhost/abi/backend.h"
#include "aprhost/sdk/graph.hpp"
#include "plugins/backends/cuda/attention/cache_format.hpp"
#include "plugins/backends/cuda/attention/spans.hpp"
#include "plugins/backends/cuda/kernels/recurrence/recurrence.hpp"
#include "plugins/backends/cuda/runtime.hpp"

namespace aprhost::cuda {

// Products of up to this many rows take the generation kernel.
constexpr uint32_t kGenerationRows = 32;

// All that the launches know of a batch. Batches of one shape replay the same CUDA graph.
struct Shape {
  uint32_t row_count;
  uint32_t output_count;
  Cut cut;
  uint32_t run_count;  // A run is all the rows that the batch has of one sequence.
  uint32_t longest_run;
  uint32_t top_count;  // Zero unless the device picks the best logits.

  auto operator<=>(const Shape&) const = default;  // NOLINT(modernize-use-nullptr): the 0 is no pointer.
};

// Where the parts of a batch lie in the buffer that describes it.
struct BatchView {
  BatchView(void* buffer, const Shape& shape);
  static size_t most_bytes(const aprh_limits& limits);

  Row* rows;
  Span* spans;
  uint32_t* runs;  // The first row of each.
  uint32_t* output_rows;
  uint32_t* tables;
  aprh_candidate* top = nullptr;  // Not in that buffer: Pipeline::top.
};

struct Pipeline {
  using Launch = std::function<void(Queue& queue, const Shape& shape, const BatchView& batch)>;

  // The result of a node, which is there once `launch_count` launches have run.
  struct Result {
    uint32_t node;
    const float* values;
    uint32_t width;
    size_t launch_count;
  };

  // A value that the rows that want logits take along.
  struct Carried {
    float* values;
    uint32_t width;
  };

  // All that the shape needs, or those from `first` to before `end`.
  void enqueue(Queue queue, const Shape& shape) const;
  void enqueue(Queue queue, const Shape& shape, size_t first, size_t end) const;
  // Those before `first_narrow_launch`. The rest then take the rows that want logits as a whole batch.
  void enqueue_wide(Queue queue, const Shape& shape) const;

  std::vector<Launch> launches;
  size_t first_output_launch = 0;  // From here on the cache is not written.
  std::optional<size_t> first_narrow_launch;
  std::vector<Carried> carried;
  std::vector<Cache> caches;  // The keys and then the values of each attention node that has its own.
  std::vector<States> states;
  std::vector<Result> results;  // In the order in which they arise.
  std::byte* batch = nullptr;
  float* logits = nullptr;        // A value with the rows that want logits.
  aprh_candidate* top = nullptr;  // Pinned host memory, which the owner provides. That saves a copy.
  uint64_t weight_bytes = 0;
};

// Throws kCannotLoad if the kernels cannot take one of the graph's sizes.
void check_sizes(const sdk::Graph& graph);

// For a graph that has passed that check. Allocates from `memory`, and uploads the weights unless that only
// counts.
Pipeline build_pipeline(const sdk::Graph& graph, const aprh_limits& limits, const CacheFormats& formats,
                        Memory& memory);

}  // namespace aprhost::cuda
