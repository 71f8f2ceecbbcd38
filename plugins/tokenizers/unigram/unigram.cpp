// Unigram: of all ways to cut a word into pieces, the one whose scores have the highest sum.
#include <algorithm>

#include "aprhost/sdk/plugin.hpp"
#include "aprhost/sdk/utf8.hpp"
#include "plugins/tokenizers/pipeline/fallback.hpp"
#include "plugins/tokenizers/pipeline/pipeline.hpp"

namespace aprhost::tokenizers {
namespace {

class Unigram {
 public:
  static constexpr std::string_view kName = "unigram";

  // The best path that ends at a byte, by its last piece.
  struct Path {
    double score = 0;
    uint32_t piece_bytes = 0;       // Zero until one is found.
    int32_t token = sdk::kNoToken;  // None for a character that has no piece.
  };

  struct Scratch {
    std::vector<Path> paths;
    std::vector<size_t> ends;
    Tokens tokens;
    std::string lost;
  };

  explicit Unigram(const sdk::TokenizerDescription& description)
      : scores_(description.scores),
        fallback_(description),
        single_precision_(description.algorithm.has("single_precision")) {
    description.algorithm.allow_only({"byte_fallback", "single_precision", "unk_id"});
    if (scores_.empty()) sdk::fail(sdk::Status::kCannotLoad, "the vocabulary has no scores");
    constexpr double kUnknownPenalty = 10;
    unknown_score_ = rounded(std::ranges::min(scores_) - kUnknownPenalty);
    for (int32_t token = 0; token < std::ssize(description.pieces); ++token) {
      const std::string& piece = description.pieces[token];
      const bool is_byte = single_precision_ && sdk::fallback_byte(piece);
      if ((description.flags[token] & APRH_TOKEN_LEARNED) != 0 && !is_byte) trie_.insert(piece, token);
    }
  }

  void encode(std::string_view word, Scratch& scratch, Tokens& out) const {
    std::vector<Path>& paths = scratch.paths;
    find_paths(word, paths);
    scratch.ends.clear();
    for (size_t end = word.size(); end > 0; end -= paths[end].piece_bytes) scratch.ends.push_back(end);
    scratch.tokens.clear();
    for (auto end = scratch.ends.rbegin(); end != scratch.ends.rend(); ++end) {
      const Path& path = paths[*end];
      const std::string_view text = word.substr(*end - path.piece_bytes, path.piece_bytes);
      if (path.token != sdk::kNoToken) {
        scratch.tokens.push_back(path.token);
      } else if (!fallback_.append_bytes(text, scratch.tokens)) {
        fallback_.append_unknown(text, true, scratch.tokens, scratch.lost);
      }
    }
    out.insert(out.end(), scratch.tokens.begin(), scratch.tokens.end());
  }

 private:
  // Rounding settles near ties, so sums have the precision of the library that the source was made for.
  double rounded(double score) const { return single_precision_ ? static_cast<float>(score) : score; }

  void find_paths(std::string_view word, std::vector<Path>& paths) const {
    paths.assign(word.size() + 1, {});
    for (size_t begin = 0; begin < word.size();) {
      const size_t character_bytes = sdk::character_at(word, begin).bytes;
      const auto offer = [&](int32_t token, size_t byte_count, double piece_score) {
        const double score = rounded(paths[begin].score + piece_score);
        Path& path = paths[begin + byte_count];
        if (path.piece_bytes == 0 || score > path.score)
          path = {score, static_cast<uint32_t>(byte_count), token};
      };
      bool known = false;
      trie_.for_each_prefix(word.substr(begin), [&](int32_t token, size_t byte_count) {
        offer(token, byte_count, scores_[token]);
        known |= byte_count == character_bytes;
      });
      if (!known) offer(sdk::kNoToken, character_bytes, unknown_score_);
      begin += character_bytes;
    }
  }

  std::span<const double> scores_;
  Trie trie_;
  Fallback fallback_;
  bool single_precision_;
  double unknown_score_;
};

}  // namespace
}  // namespace aprhost::tokenizers

APRH_PLUGIN(APRH_TOKENIZER_ID,
            aprhost::sdk::tokenizer_api<aprhost::tokenizers::Tokenizer<aprhost::tokenizers::Unigram>>())
