// A model's whole tokenizer as a value, the same whichever files it came from.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "aprhost/sdk/tokenizer.hpp"

namespace aprhost::tokenizer {

constexpr std::string_view kByteBpe = "byte-bpe";
constexpr std::string_view kSentencePieceBpe = "sentencepiece-bpe";
constexpr std::string_view kUnigram = "unigram";
constexpr std::string_view kWordPiece = "wordpiece";

constexpr int64_t kMaxTokens = int64_t{1} << 22;
constexpr size_t kMaxPieceBytes = 4096;

struct Definition {
  // Of the pieces in id order. Equal where two models' ids mean the same.
  std::string fingerprint() const;
  // The id of a piece, or sdk::kNoToken. An added token goes first. Takes linear time.
  int32_t find(std::string_view piece) const;
  // The id of "bos_token", "eos_token", ..., or sdk::kNoToken.
  int32_t find_special(const std::string& role) const;

  sdk::TokenizerDescription description;  // Ends with the last real token: padding is not part of it.
  std::map<std::string, std::string> chat_templates;
  std::map<std::string, std::string> special_tokens;
  std::vector<int32_t> stop_tokens;  // Ascending.
};

// Names the first thing that differs, as in "token 5: 'a' against 'b'". Empty if nothing does.
std::optional<std::string> first_difference(const Definition& a, const Definition& b);

}  // namespace aprhost::tokenizer
