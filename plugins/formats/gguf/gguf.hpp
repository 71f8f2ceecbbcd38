// GGUF: a header, typed keys, a tensor table, then aligned tensor data. The file lists dimensions innermost
// first; that order ends here.
#pragma once

#include <string>
#include <string_view>

#include "aprhost/sdk/format.hpp"

namespace aprhost::formats {

struct Gguf {
  static constexpr uint32_t kMaxRank = 4;
  static constexpr std::string_view kExtension = ".gguf";
  static constexpr std::string_view kDialects = sdk::kGgufDialect;
  static constexpr std::string_view kFileReaders = "llama.cpp and the gguf library";
  static constexpr std::string_view kFolderReaders = {};

  static bool recognises(const std::string& path, std::string_view head) noexcept;
  static sdk::Container open(const std::string& path);
  static bool is_portable(std::string_view type) noexcept { return id_of(type).has_value(); }
  static void write(sdk::Container container, const sdk::Output& output);

  static std::optional<uint32_t> id_of(std::string_view type) noexcept;
  static const sdk::TensorType& type_of(uint32_t id);
  static uint64_t alignment(const sdk::Metadata& metadata);
};

}  // namespace aprhost::formats
