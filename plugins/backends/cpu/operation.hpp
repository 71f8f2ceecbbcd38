// A stage that is ready to run, and what all stages share.
#pragma once

#include <memory>
#include <vector>

#include "aprhost/abi/backend.h"
#include "plugins/backends/cpu/kernels.hpp"
#include "plugins/backends/cpu/thread_pool.hpp"
#include "plugins/backends/cpu/weights.hpp"
#include "plugins/backends/shared/plan.hpp"

namespace aprhost::cpu {

using backends::kNoValue;
using backends::Plan;
using backends::Projection;
using backends::Stage;
using backends::ValueId;

// One more line than an Operand needs keeps the rows of a column out of each other's cache sets.
constexpr size_t stride_of(size_t width) { return ((width + kPanelRows - 1) / kPanelRows | 1) * kPanelRows; }

// The rows in flight. Those of one sequence are adjacent and ascend.
struct Rows {
  size_t count;
  const int32_t* tokens;
  const uint32_t* positions;
  const uint32_t* sequences;
  const aprh_page_table* page_tables;
};

struct Buffer {
  float* data = nullptr;
  size_t stride = 0;

  float* row(size_t index) const { return data + index * stride; }
};

// The memory that operations ask for while they are made. Scratch is theirs only while they run.
struct Needs {
  size_t shared_scratch_bytes = 0;
  size_t thread_scratch_bytes = 0;
  size_t page_halves = 0;  // One page of the cache, for all layers.
};

struct Context {
  // Rows from `row` on, from `column` on; absent for kNoValue.
  Operand operand(ValueId value, size_t row, size_t column = 0) const {
    return value == kNoValue ? Operand{} : Operand{values[value].row(row) + column, values[value].stride};
  }
  std::byte* scratch_of(unsigned thread) const {
    return thread_scratch.at(thread * needs.thread_scratch_bytes);
  }

  const sdk::Graph& graph;
  const aprh_limits limits;
  const Kernels kernels;
  const Weights& weights;
  ThreadPool& pool;
  Needs needs;
  Memory shared_scratch;
  Memory thread_scratch;
  Memory cache;
  std::vector<Buffer> values;
  Rows rows;
};

class Operation {
 public:
  virtual ~Operation() = default;
  // Allocates nothing.
  virtual void run() = 0;

  // An operation that writes to the cache copies its part of a page in the neutral layout, and returns where
  // the next part begins.
  virtual float* read_page(size_t /*page*/, size_t /*token_count*/, float* out) const { return out; }
  virtual const float* write_page(size_t /*page*/, size_t /*token_count*/, const float* in) { return in; }
};

// The stage and the context outlive the operation.
std::unique_ptr<Operation> make_row_operation(const Stage& stage, Context& context);
std::unique_ptr<Operation> make_multiply(const Stage& stage, Context& context);
// A layer's kStore, and then its kAttend.
std::unique_ptr<Operation> make_store(const Stage& stage, Context& context);
std::unique_ptr<Operation> make_attend(const Stage& stage, Context& context);

Norm norm_of(const sdk::Node& node, const Weights& weights);

// One head, turned by a row of a kAngles stage if that is not null, times `gain`.
void rotate(const float* x, const float* angles, size_t head_size, float gain, float* out);

// Rows of `width` values each that are worth a trip to another thread.
ThreadPool::Grain row_grain(size_t width);

}  // namespace aprhost::cpu
