// A stage that is ready to run, and what all stages share.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "aprhost/sdk/backend.hpp"
#include "aprhost/sdk/team.hpp"
#include "plugins/backends/cpu/kernels.hpp"
#include "plugins/backends/cpu/operations/scratch_tags.hpp"
#include "plugins/backends/cpu/weights/weights.hpp"
#include "plugins/backends/shared/plan.hpp"

namespace aprhost::cpu {

using backends::kNoValue;
using backends::Plan;
using backends::Projection;
using backends::Stage;
using backends::ValueId;
using sdk::CacheKind;
using sdk::Grain;

constexpr size_t kCacheKindCount = 3;

// One more line than an Operand needs keeps the rows of a column out of each other's cache sets.
constexpr size_t stride_of(size_t width) { return ((width + kPanelRows - 1) / kPanelRows | 1) * kPanelRows; }

// The address need not be valid.
inline void prefetch(const void* start, size_t bytes) {
  for (size_t i = 0; i < bytes; i += kLineBytes)
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(start) + i));
}

// The rows in flight. Those of one sequence are adjacent and ascend.
struct Rows {
  size_t count;
  const int32_t* tokens;
  const uint32_t* positions;
  const uint32_t* sequences;
  const uint8_t* long_sequences;
  const aprh_page_table* page_tables;
  const aprh_page_table* window_tables;
  const uint32_t* start_states;
  const uint32_t* end_states;
};

struct Buffer {
  float* data = nullptr;
  size_t stride = 0;
  size_t width = 0;

  float* row(size_t index) const { return data + index * stride; }
};

// The memory that operations ask for while they are made. Scratch is theirs only while they run.
struct Needs {
  void shared_scratch(size_t bytes) { shared_scratch_bytes = std::max(shared_scratch_bytes, bytes); }
  void thread_scratch(size_t bytes) { thread_scratch_bytes = std::max(thread_scratch_bytes, bytes); }
  // Counts what an operation keeps for itself.
  template <class... Items>
  void keep(const std::vector<Items>&... vectors) {
    kept_bytes += (... + std::span(vectors.data(), vectors.capacity()).size_bytes());
  }

  size_t kept_bytes = 0;
  size_t shared_scratch_bytes = 0;
  size_t thread_scratch_bytes = 0;
  size_t place_bytes[kCacheKindCount] = {};  // One place of the cache, for all layers.
};

struct Context {
  // Rows from `row` on, from `column` on; absent for kNoValue.
  Operand operand(ValueId value, size_t row, size_t column = 0) const {
    return value == kNoValue ? Operand{} : Operand{values[value].row(row) + column, values[value].stride};
  }
  // Whether a batch of this size may take the kernels for prompts.
  bool is_prompt(size_t row_count) const { return row_count > kSmallBatchRows && limits.reproducible == 0; }
  const Norm& norm_of(const sdk::Node& node) const { return norms[&node - graph.nodes.data()]; }
  std::byte* scratch_of(unsigned thread) const {
    return thread_scratch.at(thread * needs.thread_scratch_bytes);
  }
  // Gives a node its part of every place of a kind, while its operation is made.
  void reserve_cache(const sdk::Node& node, CacheKind kind, size_t bytes) {
    size_t& total = needs.place_bytes[static_cast<size_t>(kind)];
    cache_offsets[&node - graph.nodes.data()] = total;
    total += round_up(bytes, kLineBytes);
  }
  template <class Element>
  Element* cache_of(const sdk::Node& node, CacheKind kind, size_t place) const {
    const auto index = static_cast<size_t>(kind);
    return reinterpret_cast<Element*>(
        caches[index].at(place * needs.place_bytes[index] + cache_offsets[&node - graph.nodes.data()]));
  }

  const sdk::Graph& graph;
  const aprh_limits limits;
  const Kernels kernels;
  const Weights& weights;
  const unsigned thread_count;
  Needs needs;
  Memory shared_scratch;
  Memory thread_scratch;
  Memory caches[kCacheKindCount];
  std::vector<size_t> cache_offsets = std::vector<size_t>(graph.nodes.size());
  // By node: whether its cache has ever held a scale other than one. It saves work, and changes no result.
  std::vector<std::atomic<bool>> has_scales = std::vector<std::atomic<bool>>(graph.nodes.size());
  std::vector<Buffer> values;
  std::vector<Norm> norms;  // By node; of one group, if it has several.
  mutable ScratchTags scratch_tags{thread_count};
  // While a step runs.
  Rows rows;
  sdk::Team* team;
  // Whether attention stores each key and value as it comes to them, which saves a loop.
  bool stores_late;
};

class RowStages;

class Operation {
 public:
  virtual ~Operation() = default;
  // Once the weights are loaded. A step finds little in the processor's caches, so each pointer that an
  // operation follows then is a wait for memory, on every thread. Here it can keep what they lead to.
  virtual void bind() {}
  // Allocates nothing.
  virtual void run() = 0;
  // The same, after the stages that come straight before it. An operation may take them into its first loop.
  virtual void run_after(const RowStages& before);

  // An operation that writes to the cache copies its part of a place, in the neutral layout.
  virtual void read_cache(uint32_t /*place*/, size_t /*token_count*/, float* /*out*/) const {}
  virtual void write_cache(uint32_t /*place*/, size_t /*token_count*/, const float* /*in*/) {}
};

// The stage and the context outlive the operation. It is made before the weights are loaded.
std::unique_ptr<Operation> make_lookup(const Stage& stage, Context& context);
std::unique_ptr<Operation> make_multiply(const Stage& stage, Context& context);
std::unique_ptr<Operation> make_store(const Stage& stage, Context& context);
// `store` is the node's kStore, or null.
std::unique_ptr<Operation> make_attend(const Stage& stage, const Stage* store, Context& context);
std::unique_ptr<Operation> make_experts(const Stage& stage, Context& context);
std::unique_ptr<Operation> make_convolve(const Stage& stage, Context& context);
std::unique_ptr<Operation> make_delta(const Stage& stage, Context& context);

// A row of a kAngles stage: `count` cosines, then as many sines. With none, nothing turns.
struct Angles {
  const float* data = nullptr;
  size_t count = 0;
};

Angles angles_of(const Context& context, ValueId value, size_t row);

// One head, turned, times `gain`.
void rotate(const float* x, Angles angles, size_t head_size, float gain, float* out);

// Rows of `width` values each that are worth a trip to another thread.
Grain row_grain(size_t width);

}  // namespace aprhost::cpu
