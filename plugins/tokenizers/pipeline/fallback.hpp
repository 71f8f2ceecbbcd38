// What becomes of text that has no token: its bytes' tokens, the unknown token, or nothing.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "aprhost/sdk/tokenizer.hpp"

namespace aprhost::tokenizers {

class Fallback {
 public:
  // Reads the algorithm's attributes "byte_fallback" and "unk_id".
  explicit Fallback(const sdk::TokenizerDescription& description);

  // Appends the tokens of the bytes, if the vocabulary falls back on bytes and has them all.
  bool append_bytes(std::string_view text, std::vector<int32_t>& out) const;
  // Appends the unknown token, unless `fuse` is set and `out` ends with it, or there is none. Adds the text
  // to `lost`.
  void append_unknown(std::string_view text, bool fuse, std::vector<int32_t>& out, std::string& lost) const;

 private:
  std::array<int32_t, 256> byte_tokens_;
  int32_t unknown_;
};

}  // namespace aprhost::tokenizers
