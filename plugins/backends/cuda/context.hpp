// What the parts that build a pipeline share.
#pragma once

#include <map>

#include "plugins/backends/cuda/pipeline.hpp"
#include "plugins/backends/cuda/weights.hpp"
#include "plugins/backends/shared/plan.hpp"

namespace aprhost::cuda {

using backends::kNoValue;
using backends::Projection;
using backends::Stage;
using backends::ValueId;
using sdk::Node;
using sdk::Op;

class Context {
 public:
  // Borrows all three.
  Context(const sdk::Graph& whole, const aprh_limits& most, Memory& device);

  float* allocate_value(uint32_t row_count, size_t width);
  // Values that the plan puts in one place share a buffer. Angles and logits have their own.
  float* buffer(ValueId value);
  Input input(ValueId value, const Node* norm = nullptr);
  const float* bias_of(const Node& node);
  // The result of a stage, plus `addend`.
  Finish result_of(const Stage& stage, ValueId addend = kNoValue);

  const sdk::Graph& graph;
  const aprh_limits& limits;
  Memory& memory;
  const backends::Plan plan;
  Weights weights;
  Pipeline pipeline;

 private:
  std::map<std::pair<bool, size_t>, float*> buffers_;
};

}  // namespace aprhost::cuda
