// The graph's weights on the device. Each is uploaded once for each arrangement that is asked for.
#pragma once

#include <map>
#include <tuple>

#include "plugins/backends/cuda/pack.hpp"
#include "plugins/backends/cuda/runtime.hpp"

namespace aprhost::cuda {

class Weights {
 public:
  Weights(Memory& memory, unsigned thread_count) : memory_(memory), thread_count_(thread_count) {}

  // All the experts, if the tensors have some.
  Matrix matrix(const PairedRows& rows);
  // Padded like a row of a value.
  const float* vector(const sdk::Tensor& tensor);
  uint64_t bytes() const { return bytes_; }

 private:
  template <class Item>
  Item* allocate(size_t count) {
    bytes_ += count * sizeof(Item);
    return memory_.allocate<Item>(count);
  }
  void upload(const PairedRows& rows, std::byte* tiles, float* gains);

  Memory& memory_;
  unsigned thread_count_;
  uint64_t bytes_ = 0;
  std::map<std::tuple<const sdk::Tensor*, const sdk::Tensor*, uint32_t>, Matrix> matrices_;
  std::map<const sdk::Tensor*, const float*> vectors_;
  std::vector<std::byte> staged_tiles_;
  std::vector<float> staged_gains_;
};

}  // namespace aprhost::cuda
