#include "plugins/tokenizers/pipeline/fallback.hpp"

#include <algorithm>

#include "aprhost/sdk/pieces.hpp"
#include "plugins/tokenizers/pipeline/pipeline.hpp"

namespace aprhost::tokenizers {

Fallback::Fallback(const sdk::TokenizerDescription& description) : unknown_(unknown_token(description)) {
  byte_tokens_.fill(sdk::kNoToken);
  if (!description.algorithm.has("byte_fallback") || !description.algorithm.flag("byte_fallback")) return;
  for (int32_t token = 0; token < std::ssize(description.pieces); ++token) {
    const std::optional<uint8_t> byte = sdk::fallback_byte(description.pieces[token]);
    if (byte && (description.flags[token] & APRH_TOKEN_LEARNED) != 0) byte_tokens_[*byte] = token;
  }
}

bool Fallback::append_bytes(std::string_view text, std::vector<int32_t>& out) const {
  const auto token_of = [&](char byte) { return byte_tokens_[static_cast<uint8_t>(byte)]; };
  if (std::ranges::count(text, sdk::kNoToken, token_of) != 0) return false;
  for (const char byte : text) out.push_back(token_of(byte));
  return true;
}

void Fallback::append_unknown(std::string_view text, bool fuse, std::vector<int32_t>& out,
                              std::string& lost) const {
  lost += text;
  if (unknown_ != sdk::kNoToken && (!fuse || out.empty() || out.back() != unknown_)) out.push_back(unknown_);
}

}  // namespace aprhost::tokenizers
