// Finds added tokens in text: the leftmost first, and of those the longest.
#pragma once

#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "aprhost/sdk/tokenizer.hpp"
#include "plugins/tokenizers/pipeline/normalizer.hpp"
#include "plugins/tokenizers/pipeline/trie.hpp"

namespace aprhost::tokenizers {

class AddedTokens {
 public:
  struct Match {
    size_t begin;  // With the whitespace that the token takes.
    size_t end;
    int32_t token;
  };

  // Those that are found in normalized text if `normalizer` is given, else the others.
  AddedTokens(const sdk::TokenizerDescription& description, const Normalizer* normalizer);

  bool empty() const { return trie_.empty(); }
  // Whether the origin of the text matters to any of them.
  bool guarded() const { return guarded_; }
  std::vector<Match> find(std::string_view text, std::span<const aprh_text_span> spans) const;

 private:
  struct Rule {
    uint8_t flags;
    uint32_t last_origin;  // The last APRH_ORIGIN_* in whose text it is found.
    size_t prefix_bytes;   // What the normalizer put in front, which any text may supply.
    bool has_signs;        // So its end could be the start of a control token.
  };

  Trie trie_;
  std::unordered_map<int32_t, Rule> rules_;
  bool guarded_ = false;
};

}  // namespace aprhost::tokenizers
