// A compiled graph on one device.
#pragma once

#include <map>

#include "aprhost/abi/draft/cost.h"
#include "aprhost/sdk/backend.hpp"
#include "plugins/backends/cuda/narrowing.hpp"
#include "plugins/backends/cuda/pipeline.hpp"

namespace aprhost::cuda {

// The limits have no places.
aprh_cost cost_of(int device, const sdk::Graph& graph, const aprh_limits& limits);

class Program final : public sdk::Program {
 public:
  // Throws before it uploads anything if the device has too little free memory.
  Program(int device, const sdk::Graph& graph, const aprh_limits& limits);

  void step(const aprh_batch& batch, const aprh_output& output) override;
  void read_cache(sdk::CacheKind kind, uint32_t page, uint32_t token_count, float* out) override;
  void write_cache(sdk::CacheKind kind, uint32_t page, uint32_t token_count, const float* in) override;

 private:
  // Queues the copy of the batch's description to the device, through `staging`.
  Shape send(const aprh_batch& batch, uint32_t top_count, void* staging);
  // The batch of the rows that want logits, if they are to go on alone.
  std::optional<aprh_batch> narrowed(const aprh_batch& batch);
  void run(const Shape& shape);
  // The same launches, with a copy to the host after each result.
  void observe(const Shape& shape, const aprh_value_sink& sink);
  void receive(const Shape& shape, const aprh_output& output);

  Stream stream_;
  Memory memory_;
  Pipeline pipeline_;
  uint32_t vocabulary_size_;
  SpanCutter cutter_;
  OutputBatch outputs_;
  PinnedBytes batch_;
  PinnedBytes output_batch_;
  PinnedBytes top_;
  std::vector<float> logits_;  // For more candidates than the device picks.
  std::map<Shape, Recording> recordings_;
};

}  // namespace aprhost::cuda
