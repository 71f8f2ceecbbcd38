// GGUF: a header, typed keys, a tensor table, then aligned tensor data. The file lists dimensions innermost
// first; that order ends here.
#pragma once

#include <string>
#include <string_view>

#include "aprhost/sdk/container.hpp"

namespace aprhost::formats {

struct Gguf {
  static constexpr uint32_t kMaxRank = 4;

  static bool recognises(const std::string& path, std::string_view head) noexcept;
  static sdk::Container open(const std::string& path);

  static const sdk::TensorType& type_of(uint32_t id);
  static uint64_t alignment(const sdk::Metadata& metadata);
};

}  // namespace aprhost::formats
