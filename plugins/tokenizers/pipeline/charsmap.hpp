// SentencePiece's precompiled normalizer: a double-array trie from text to what replaces it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace aprhost::tokenizers {

class Charsmap {
 public:
  // The trie's size in bytes, the trie, then the replacements, each ended by a zero.
  explicit Charsmap(std::string_view blob);

  // As SentencePiece does it: the longest match at each position.
  std::string apply_by_longest_match(std::string_view text) const;
  // As Hugging Face does it: a short grapheme is replaced whole if any prefix of it matches.
  std::string apply_by_grapheme(std::string_view text) const;

 private:
  struct Match {
    size_t bytes = 0;
    std::string_view replacement;
  };
  Match find(std::string_view text, bool longest) const;
  void append_grapheme(std::string& out, std::string_view grapheme) const;

  std::vector<uint32_t> units_;
  std::string replacements_;
};

}  // namespace aprhost::tokenizers
