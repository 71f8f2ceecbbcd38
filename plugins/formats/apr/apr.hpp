// APR v2: a header, one JSON object, a tensor index sorted by name, aligned tensor data and a CRC-32.
//
// Its tensors have GGUF's names or Hugging Face's, and the container gets that dialect. Its own spelling of
// the settings and the tokenizer ends here, in keys.hpp.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "aprhost/sdk/format.hpp"

namespace aprhost::formats {

struct Apr {
  static constexpr std::string_view kExtension = ".apr";
  static constexpr std::string_view kDialects = "gguf huggingface";
  static constexpr std::string_view kFileReaders = "the apr tool and realizar";
  static constexpr std::string_view kFolderReaders = {};

  static bool recognises(const std::string&, std::string_view head) noexcept {
    return head.starts_with("APR");
  }
  static sdk::Container open(const std::string& path);
  static bool check(const std::string& path);
  static bool is_portable(std::string_view type) noexcept;
  static std::vector<std::string> obstacles(const sdk::Container& container);
  static void write(sdk::Container container, const sdk::Output& output);
};

namespace apr {

// The output matrix has this name where it stands for a tied embedding, also among GGUF's names.
constexpr std::string_view kHeadName = "lm_head.weight";

inline bool is_embedding(std::string_view name) {
  return name == "token_embd.weight" || name == "model.embed_tokens.weight";
}

}  // namespace apr
}  // namespace aprhost::formats
