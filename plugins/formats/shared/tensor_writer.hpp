// Streams tensors into one file of an output, a piece at a time.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "aprhost/sdk/format.hpp"

namespace aprhost::formats {

class TensorWriter {
 public:
  using Observer = std::function<void(std::string_view bytes)>;

  // Starts at `offset`. The header before it is written last, so an unfinished file is not taken for a model.
  // `observer` sees every byte in order, on a thread of its own.
  TensorWriter(const sdk::Output& output, std::string file, uint64_t offset, Observer observer = {})
      : output_(output), file_(std::move(file)), offset_(offset), observer_(std::move(observer)) {}

  // The tensor, then zeros up to a multiple of `alignment` bytes.
  void append(const sdk::Tensor& tensor, uint64_t alignment = 1);
  uint64_t offset() const { return offset_; }

 private:
  void append(std::string_view bytes);

  sdk::Output output_;
  std::string file_;
  uint64_t offset_;
  Observer observer_;
  std::vector<std::byte> scratch_;
};

// Throws kCannotLoad.
[[noreturn]] void refuse_to_store(const sdk::Tensor& tensor, std::string_view reason);

}  // namespace aprhost::formats
