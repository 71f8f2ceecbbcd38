// WordPiece: the longest piece from the left, again and again. A word that cannot be finished is unknown.
#include <algorithm>

#include "aprhost/sdk/plugin.hpp"
#include "plugins/tokenizers/pipeline/pipeline.hpp"

namespace aprhost::tokenizers {
namespace {

class WordPiece {
 public:
  static constexpr std::string_view kName = "wordpiece";

  struct Scratch {
    std::string lost;
  };

  explicit WordPiece(const sdk::TokenizerDescription& description)
      : unknown_(unknown_token(description)),
        max_characters_(description.algorithm.integer("max_input_chars_per_word")) {
    description.algorithm.allow_only({"continuing_subword_prefix", "max_input_chars_per_word", "unk_id"});
    if (unknown_ == sdk::kNoToken) sdk::fail(sdk::Status::kCannotLoad, "the vocabulary has no unknown token");
    const std::string& prefix = description.algorithm.text("continuing_subword_prefix");
    for (int32_t token = 0; token < std::ssize(description.pieces); ++token) {
      const std::string_view piece = description.pieces[token];
      if ((description.flags[token] & APRH_TOKEN_LEARNED) == 0) continue;
      starts_.insert(piece, token);
      if (piece.size() > prefix.size() && piece.starts_with(prefix)) {
        continuations_.insert(piece.substr(prefix.size()), token);
      }
    }
  }

  void encode(std::string_view word, Scratch& scratch, Tokens& out) const {
    const size_t start = out.size();
    const auto give_up = [&, whole = word] {
      out.resize(start);
      out.push_back(unknown_);
      scratch.lost += whole;
    };
    const auto starts_character = [](char byte) { return (byte & 0xC0) != 0x80; };
    if (std::ranges::count_if(word, starts_character) > max_characters_) return give_up();
    for (const Trie* pieces = &starts_; !word.empty(); pieces = &continuations_) {
      int32_t longest = sdk::kNoToken;
      size_t longest_bytes = 0;
      pieces->for_each_prefix(word, [&](int32_t token, size_t byte_count) {
        longest = token;
        longest_bytes = byte_count;
      });
      if (longest == sdk::kNoToken) return give_up();
      out.push_back(longest);
      word.remove_prefix(longest_bytes);
    }
  }

 private:
  Trie starts_;
  Trie continuations_;
  int32_t unknown_;
  int64_t max_characters_;
};

}  // namespace
}  // namespace aprhost::tokenizers

APRH_PLUGIN(APRH_TOKENIZER_ID,
            aprhost::sdk::tokenizer_api<aprhost::tokenizers::Tokenizer<aprhost::tokenizers::WordPiece>>())
