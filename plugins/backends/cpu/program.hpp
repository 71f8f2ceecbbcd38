// A compiled graph.
#pragma once

#include <map>
#include <string>

#include "aprhost/abi/draft/cost.h"
#include "plugins/backends/cpu/operations/operation.hpp"

namespace aprhost::cpu {

class Program : public sdk::Program {
 public:
  // Only lays the memory out. `load` takes it and reads the weights.
  Program(sdk::Graph graph, const aprh_limits& limits, const Kernels& kernels, const DirectKernels& direct);
  aprh_cost cost() const;
  void load();

  void step(const aprh_batch& batch, const aprh_output& output) override;
  void read_cache(sdk::CacheKind kind, uint32_t place, uint32_t token_count, float* out) override;
  void write_cache(sdk::CacheKind kind, uint32_t place, uint32_t token_count, const float* in) override;

 private:
  size_t values_bytes() const;
  size_t logits_bytes() const;
  void run(size_t first_stage, size_t end_stage, aprh_value_sink* sink);
  template <class Visit>
  void for_each_cache(CacheKind kind, size_t token_count, Visit visit) const;
  void keep_output_rows(const aprh_batch& batch);
  void select_top(const aprh_output& output);

  sdk::Graph graph_;
  Plan plan_;
  unsigned thread_count_;
  Weights weights_;
  Context context_;
  std::vector<std::unique_ptr<Operation>> operations_;    // By stage; null for a row stage.
  std::vector<std::string> labels_;                       // By stage.
  std::map<const sdk::Node*, Operation*> cache_writers_;  // In the graph's order.
  Memory values_;
  Memory logits_;  // Unless they go straight to the host.
  // Of the rows that want logits.
  std::vector<int32_t> tokens_;
  std::vector<uint32_t> positions_;
  std::vector<uint32_t> sequences_;
  // The best of each thread's part of a row.
  std::vector<aprh_candidate> finalists_;
  std::vector<float> finalist_logits_;
};

}  // namespace aprhost::cpu
