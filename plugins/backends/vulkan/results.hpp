// Brings a step's results to the host: the wanted rows of logits, or only their best candidates.
#pragma once

#include "plugins/backends/vulkan/operation.hpp"

namespace aprhost::vulkan {

class Results {
 public:
  Results(uint32_t vocabulary_size, uint32_t most_rows, Pipelines& pipelines, Arena& device, Arena& host);

  // Where the graph's last node goes.
  const Value& logits() const { return logits_; }
  // What `record` takes for the host's `top_count`. Too many candidates are picked from whole logits.
  static uint32_t device_top_count(uint32_t top_count);

  void record(const Pass& pass, uint32_t device_top_count) const;
  // After the commands have run.
  void deliver(uint32_t row_count, const aprh_output& output);

 private:
  // [segment][top_count] of aprh_candidate for each row.
  uint32_t candidates_stride(uint32_t top_count) const {
    return stride_of(size_t{2} * segment_count_ * top_count);
  }

  uint32_t width_;
  uint32_t segment_count_;
  const Pipeline* pipeline_;
  Value logits_;
  Region host_;
  std::vector<float> finalists_;
};

}  // namespace aprhost::vulkan
