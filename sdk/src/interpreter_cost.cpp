// The interpreter allocates as it goes, so its cost is a bound on that.
#include <algorithm>

#include "aprhost/sdk/cost.hpp"
#include "aprhost/sdk/free_memory.hpp"
#include "aprhost/sdk/threads.hpp"

namespace aprhost::sdk {
namespace {

// The floats that a node has beside its inputs and result while it is computed.
uint64_t temporary_floats(const Graph& graph, const Node& node, const aprh_limits& limits) {
  const uint64_t threads = limits.thread_count != 0 ? limits.thread_count : available_threads();
  // A thread has 16 rows of a weight, both as they are stored and decoded.
  const auto panels = [&](uint64_t depth) { return threads * 2 * 16 * depth; };
  switch (node.op) {
    case Op::kMatmul: return panels(graph.input_width(node, 0));
    case Op::kAttention: return threads * 2 * (node.window != 0 ? node.window : limits.max_positions);
    case Op::kExperts: {
      const uint64_t widths = node.width + graph.weight(node, 2).row_values();
      return panels(widths) + 4 * (widths + node.top_k) * limits.max_rows;
    }
    case Op::kConvolution:
    case Op::kGatedDelta: return 3 * graph.cache_values(node);
    default: return 0;
  }
}

// A result lives until its last use.
uint64_t peak_floats(const Graph& graph, const aprh_limits& limits) {
  std::vector<uint32_t> uses(graph.nodes.size());
  for (const Node& node : graph.nodes) {
    for (const uint32_t input : node.inputs) ++uses[input];
  }
  uint64_t live = 0;
  uint64_t peak = 0;
  for (const Node& node : graph.nodes) {
    const bool has_only_outputs = &node == &graph.nodes.back() && node.op == Op::kMatmul;
    live += uint64_t{node.width} * (has_only_outputs ? limits.max_outputs : limits.max_rows);
    peak = std::max(peak, live + temporary_floats(graph, node, limits));
    for (const uint32_t input : node.inputs) {
      if (--uses[input] == 0) live -= uint64_t{graph.nodes[input].width} * limits.max_rows;
    }
  }
  return peak;
}

}  // namespace

aprh_cost interpreter_cost(const Graph& graph, const aprh_limits& limits) {
  constexpr uint64_t kNodeBytes = 2 << 10;  // Of the graph's description.
  aprh_cost cost = {.struct_size = sizeof cost, .cache_is_lazy = 1};
  for (const Tensor& weight : graph.weights) cost.mapped_bytes += weight.byte_count();
  // Twice, since the allocator keeps some of what is freed.
  cost.working_bytes = 2 * peak_floats(graph, limits) * sizeof(float) + graph.nodes.size() * kNodeBytes;
  for (const Node& node : graph.nodes) {
    const std::optional<CacheKind> kind = graph.cache_kind(node);
    if (!kind) continue;
    const uint64_t bytes =
        graph.cache_values(node) * sizeof(float) * (kind == CacheKind::kState ? 1 : kPageTokens);
    // Each is an allocation, which has a header, and from 128 KiB on takes whole pages.
    cost.place_bytes[static_cast<size_t>(*kind)] += bytes + 128 + (bytes >= 128 << 10 ? 4096 : 0);
  }
  cost.free_bytes = FreeMemory::for_planning().bytes;
  return cost;
}

}  // namespace aprhost::sdk
