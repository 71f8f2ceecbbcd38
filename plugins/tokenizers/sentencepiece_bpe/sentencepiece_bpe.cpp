// SentencePiece's BPE: a word starts as one token for each character, or for each byte of an unknown one.
#include <algorithm>

#include "aprhost/sdk/plugin.hpp"
#include "aprhost/sdk/utf8.hpp"
#include "plugins/tokenizers/pipeline/fallback.hpp"
#include "plugins/tokenizers/pipeline/merger.hpp"
#include "plugins/tokenizers/pipeline/pipeline.hpp"

namespace aprhost::tokenizers {
namespace {

class SentencePieceBpe {
 public:
  static constexpr std::string_view kName = "sentencepiece-bpe";

  struct Scratch {
    Tokens symbols;
    Merger::Scratch merger;
    std::string lost;
  };

  explicit SentencePieceBpe(const sdk::TokenizerDescription& description)
      : index_(description.pieces, description.flags, APRH_TOKEN_LEARNED),
        merger_(description.merges),
        fallback_(description),
        fuse_unknown_(description.algorithm.flag("fuse_unk")),
        ignore_merges_(description.algorithm.flag("ignore_merges")) {
    description.algorithm.allow_only({"byte_fallback", "fuse_unk", "ignore_merges", "unk_id"});
    for (int32_t token = 0; token < std::ssize(description.pieces); ++token) {
      const std::string& piece = description.pieces[token];
      if ((description.flags[token] & APRH_TOKEN_LEARNED) == 0) continue;
      const sdk::Character first = sdk::character_at(piece, 0);
      if (first.bytes != piece.size() || first.form != sdk::Character::kWhole) continue;
      character_tokens_.resize(std::max<size_t>(character_tokens_.size(), first.code + 1), sdk::kNoToken);
      character_tokens_[first.code] = token;
    }
    for (const aprh_merge& merge : description.merges) {
      const std::string& left = description.pieces[merge.left];
      const std::string& right = description.pieces[merge.right];
      joinable_[seam_of(sdk::character_at(left, sdk::previous_character(left, left.size())).code,
                        sdk::character_at(right, 0).code)] = true;
    }
  }

  // These models have no pre-tokenizer, so a word is often the whole text. It is cut between characters
  // that no merge joins.
  void encode(std::string_view word, Scratch& scratch, Tokens& out) const {
    if (const int32_t whole = ignore_merges_ ? index_.find(word) : sdk::kNoToken; whole != sdk::kNoToken) {
      return out.push_back(whole);
    }
    Tokens& symbols = scratch.symbols;
    const auto flush = [&] {
      merger_.merge(symbols, scratch.merger, out);
      symbols.clear();
    };
    constexpr char32_t kNoCharacter = ~char32_t{0};
    char32_t previous = kNoCharacter;  // Unless it had a token of its own.
    for (size_t offset = 0; offset < word.size();) {
      const sdk::Character character = sdk::character_at(word, offset);
      const std::string_view text = word.substr(offset, character.bytes);
      offset += character.bytes;
      const int32_t token =
          character.code < character_tokens_.size() ? character_tokens_[character.code] : sdk::kNoToken;
      if (token == sdk::kNoToken) {
        if (!fallback_.append_bytes(text, symbols))
          fallback_.append_unknown(text, fuse_unknown_, symbols, scratch.lost);
        previous = kNoCharacter;
        continue;
      }
      if (previous != kNoCharacter && !joinable_[seam_of(previous, character.code)]) flush();
      symbols.push_back(token);
      previous = character.code;
    }
    flush();
  }

 private:
  static constexpr int kSeamBits = 20;

  // A collision only loses a cut.
  static size_t seam_of(char32_t left, char32_t right) {
    return (uint64_t{left} << 21 | right) * 0x9E3779B97F4A7C15 >> (64 - kSeamBits);
  }

  sdk::PieceIndex index_;
  Merger merger_;
  Fallback fallback_;
  bool fuse_unknown_;
  bool ignore_merges_;
  Tokens character_tokens_;
  std::vector<bool> joinable_ = std::vector<bool>(size_t{1} << kSeamBits);
};

}  // namespace
}  // namespace aprhost::tokenizers

APRH_PLUGIN(
    APRH_TOKENIZER_ID,
    aprhost::sdk::tokenizer_api<aprhost::tokenizers::Tokenizer<aprhost::tokenizers::SentencePieceBpe>>())
