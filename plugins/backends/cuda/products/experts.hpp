// The launches of a mixture of experts. The device chooses them and groups the rows by expert, so the
// launches do not depend on the choice.
#pragma once

#include "plugins/backends/cuda/kernels/routes.hpp"
#include "plugins/backends/cuda/pipeline.hpp"
#include "plugins/backends/cuda/weights.hpp"

namespace aprhost::cuda {

// Holds the scratch that all such nodes of a graph share.
class Experts {
 public:
  // Borrows the graph.
  Experts(const sdk::Graph& graph, const aprh_limits& limits, Memory& memory);

  // `finish` has the width, the residual and the result.
  Pipeline::Launch launch_for(const sdk::Node& node, const float* x, const float* scores,
                              const Finish& finish, Weights& weights);

 private:
  // A value with a row for each place.
  float* scratch(bool is_hidden, uint32_t width);

  const sdk::Graph& graph_;
  Memory& memory_;
  size_t most_entries_ = 0;
  Routes routes_ = {};
  std::map<std::pair<bool, uint32_t>, float*> values_;
  std::byte* prompt_scratch_ = nullptr;  // Null if every product takes the generation kernel.
};

}  // namespace aprhost::cuda
