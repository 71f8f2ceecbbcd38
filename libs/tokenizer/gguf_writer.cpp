// The tokenizer.* keys of GGUF, as llama.cpp reads them.
#include <algorithm>
#include <utility>

#include "libs/tokenizer/building.hpp"
#include "libs/tokenizer/sample_chat.hpp"
#include "libs/tokenizer/sources.hpp"
#include "libs/tokenizer/templates.hpp"
#include "libs/tokenizer/writers.hpp"

namespace aprhost::tokenizer {
namespace {

using sdk::concat;
using sdk::Value;

// llama.cpp ranks a pair by the score of the token that it makes. Tokens whose merges are interleaved tie.
std::vector<float> scores_of_merges(const Description& description) {
  std::vector<uint32_t> last_rank(description.pieces.size());
  for (const aprh_merge& merge : description.merges) last_rank[merge.result] = merge.rank;
  std::vector<float> scores(description.pieces.size(), -static_cast<float>(description.pieces.size()));
  float score = 1;
  int64_t tied_until = -1;
  for (const aprh_merge& merge : description.merges) {
    if (merge.rank > tied_until) --score;
    tied_until = std::max<int64_t>(tied_until, last_rank[merge.result]);
    scores[merge.result] = score;
  }
  return scores;
}

class GgufWriter {
 public:
  GgufWriter(const Definition& definition, sdk::Metadata& metadata, uint64_t row_count)
      : definition_(definition),
        description_(definition.description),
        metadata_(metadata),
        row_count_(row_count != 0 ? row_count : description_.pieces.size()) {}

  std::vector<std::string> write() {
    if (is(kByteBpe)) {
      write_byte_bpe();
    } else if (is(kSentencePieceBpe) || is(kUnigram)) {
      write_sentencepiece();
    } else if (is(kWordPiece)) {
      write_wordpiece();
    } else {
      sdk::fail(sdk::Status::kCannotLoad, "GGUF cannot hold a tokenizer with the algorithm ",
                description_.algorithm.name);
    }
    write_tokens();
    write_special_tokens();
    write_gguf_templates(definition_.chat_templates, metadata_);
    return std::move(notes_);
  }

 private:
  bool is(std::string_view algorithm) const { return description_.algorithm.name == algorithm; }
  void set(std::string_view name, Value value) {
    metadata_.set(concat("tokenizer.ggml.", name), std::move(value));
  }

  const sdk::Step* find_step(std::string_view name) const {
    const auto step = std::ranges::find(description_.steps, name, &sdk::Step::name);
    return step == description_.steps.end() ? nullptr : &*step;
  }

  void note_steps(std::initializer_list<std::string_view> implied) {
    for (const sdk::Step& step : description_.steps) {
      if (step.name.starts_with("decoder.") || std::ranges::count(implied, step.name) != 0) continue;
      notes_.push_back(concat("llama.cpp will not run the tokenizer's step ", step.name));
    }
  }

  void write_byte_bpe() {
    const std::string fingerprint = definition_.fingerprint();
    const KnownSplit* split = recognise_split(definition_, fingerprint, true);
    if (split == nullptr) split = recognise_split(definition_, fingerprint, false);
    set("model", Value::of_text("gpt2"));
    // A name that llama.cpp refuses is better than one that makes it split wrongly.
    set("pre", Value::of_text(split != nullptr ? split->name : "aprhost"));
    if (split == nullptr) {
      notes_.emplace_back("llama.cpp will refuse the file: GGUF has no name for its pre-tokenizer");
    } else {
      note_steps({"pre_tokenizer.ByteLevel", "pre_tokenizer.Split", "pre_tokenizer.Digits",
                  "pre_tokenizer.Punctuation"});
    }
    std::vector<std::string> lines;
    lines.reserve(description_.merges.size());
    for (const aprh_merge& merge : description_.merges) {
      lines.push_back(concat(description_.pieces[merge.left], ' ', description_.pieces[merge.right]));
    }
    set("merges", Value::of_texts(std::move(lines)));
  }

  void write_sentencepiece() {
    set("model", Value::of_text(is(kUnigram) ? "t5" : "llama"));
    set("pre", Value::of_text("default"));
    std::vector<float> scores =
        is(kUnigram) ? std::vector<float>(description_.scores.begin(), description_.scores.end())
                     : scores_of_merges(description_);
    scores.resize(row_count_, std::ranges::min(scores));
    set("scores", Value::of_numbers(scores));

    const sdk::Step* metaspace = find_step("pre_tokenizer.Metaspace");
    const std::string scheme = metaspace != nullptr ? metaspace->text("prepend_scheme") : "never";
    set("add_space_prefix", Value::of(scheme != "never" || find_step("normalizer.Prepend") != nullptr));
    const sdk::Step* prepend = find_step("normalizer.Prepend");
    if (scheme == "first" || (prepend != nullptr && prepend->has("yields_to_space")))
      notes_.emplace_back("llama.cpp will add a space after each special token");
    const bool trims = std::ranges::any_of(description_.steps, [](const sdk::Step& step) {
      return step.name == "pre_tokenizer.WhitespaceSplit" ||
             (step.has("regex") && step.text("regex") == " {2,}");
    });
    if (trims) set("remove_extra_whitespaces", Value::of(true));
    if (const sdk::Step* step = find_step("normalizer.Precompiled")) {
      const std::string& map = step->text("precompiled_charsmap");
      set("precompiled_charsmap", Value::of_numbers(std::vector<uint8_t>(map.begin(), map.end())));
    }
    if (trims && !is(kUnigram)) notes_.emplace_back("llama.cpp will keep repeated spaces");
    note_steps({"normalizer.Prepend", "normalizer.Replace", "pre_tokenizer.Metaspace",
                "pre_tokenizer.WhitespaceSplit", is(kUnigram) ? "normalizer.Precompiled" : ""});
  }

  void write_wordpiece() {
    set("model", Value::of_text("bert"));
    set("pre", Value::of_text("bert-bge"));
    const sdk::Step* step = find_step("normalizer.BertNormalizer");
    set("normalizer.lowercase", Value::of(step != nullptr && step->flag("lowercase")));
    set("normalizer.strip_accents", Value::of(step != nullptr && step->flag("strip_accents")));
    note_steps({"normalizer.BertNormalizer", "pre_tokenizer.BertPreTokenizer"});
  }

  TokenType type_of(int32_t token) const {
    const uint8_t flags = token < std::ssize(description_.flags) ? description_.flags[token] : 0;
    const sdk::Step& algorithm = description_.algorithm;
    if (flags == 0) return TokenType::kUnused;
    const bool sentencepiece = is(kSentencePieceBpe) || is(kUnigram);
    if (sentencepiece && algorithm.has("unk_id") && algorithm.integer("unk_id") == token)
      return TokenType::kUnknown;
    if ((flags & APRH_TOKEN_SPECIAL) != 0) return TokenType::kControl;
    if ((flags & APRH_TOKEN_ADDED) != 0) return TokenType::kUserDefined;
    return sentencepiece && sdk::fallback_byte(description_.pieces[token]) ? TokenType::kByte
                                                                           : TokenType::kNormal;
  }

  std::string spelling_of(int32_t token, TokenType type) const {
    if (type == TokenType::kUnused) return concat("[PAD", token, ']');
    const std::string& piece = description_.pieces[token];
    // llama.cpp looks for these in the raw text.
    if ((description_.flags[token] & APRH_TOKEN_VERBATIM) != 0)
      return sdk::replace_all(piece, sdk::kSpaceMark, " ");
    if (!is(kWordPiece) || type != TokenType::kNormal) return piece;
    const std::string& prefix = description_.algorithm.text("continuing_subword_prefix");
    return piece.starts_with(prefix) && piece != prefix ? piece.substr(prefix.size())
                                                        : concat(sdk::kSpaceMark, piece);
  }

  void write_tokens() {
    std::vector<std::string> pieces;
    std::vector<int32_t> types;
    for (int32_t token = 0; token < static_cast<int64_t>(row_count_); ++token) {
      const TokenType type = type_of(token);
      pieces.push_back(spelling_of(token, type));
      types.push_back(static_cast<int32_t>(type));
    }
    // llama.cpp needs as many tokens as the embedding has rows.
    if (row_count_ < description_.pieces.size()) {
      notes_.push_back(
          concat("llama.cpp will not know the tokens from ", row_count_, " on, which have no embedding"));
    }
    set("tokens", Value::of_texts(std::move(pieces)));
    set("token_type", Value::of_numbers(types));
    constexpr uint8_t kUnsaid = APRH_TOKEN_LSTRIP | APRH_TOKEN_RSTRIP | APRH_TOKEN_SINGLE_WORD;
    if (std::ranges::any_of(description_.flags, [](uint8_t flags) { return (flags & kUnsaid) != 0; })) {
      notes_.emplace_back("llama.cpp may miss the lstrip, rstrip and single_word flags of added tokens");
    }
  }

  void write_special_tokens() {
    std::map<std::string_view, int32_t> tokens;  // By role.
    for (const auto& entry : kGgufSpecialTokens)
      tokens[entry.first] = definition_.find_special(std::string(entry.first));
    std::vector<int32_t> stops = definition_.stop_tokens;
    if (description_.algorithm.has("unk_id")) tokens["unk_token"] = description_.algorithm.integer("unk_id");
    if (!description_.prefix.empty()) tokens["bos_token"] = description_.prefix.front();
    if (!description_.suffix.empty())
      tokens[is(kWordPiece) ? "sep_token" : "eos_token"] = description_.suffix.back();
    const auto has_no_row = [&](int32_t token) { return std::cmp_greater_equal(token, row_count_); };
    std::erase_if(stops, has_no_row);
    for (auto& entry : tokens) {
      if (has_no_row(entry.second)) entry.second = sdk::kNoToken;
    }
    if (tokens["eos_token"] == sdk::kNoToken && !stops.empty()) tokens["eos_token"] = stops.front();
    for (const auto& [role, key] : kGgufSpecialTokens) {
      if (tokens[role] != sdk::kNoToken) metadata_.set(std::string(key), Value::of<uint32_t>(tokens[role]));
    }
    std::erase(stops, tokens["eos_token"]);
    if (stops.size() >= std::size(kGgufStopKeys)) {
      // There are not keys enough for all, and most replies stop at the end of their turn.
      const auto end = std::ranges::find(stops, SampleChat::of(definition_).turn_end(definition_));
      if (end != stops.end()) std::rotate(stops.begin(), end, end + 1);
    }
    for (size_t i = 0; i < stops.size() && i + 1 < std::size(kGgufStopKeys); ++i) {
      metadata_.set(std::string(kGgufStopKeys[i + 1]), Value::of<uint32_t>(stops[i]));
    }
    set("add_bos_token", Value::of(!description_.prefix.empty() && !has_no_row(description_.prefix.front())));
    set(is(kWordPiece) ? "add_sep_token" : "add_eos_token",
        Value::of(!description_.suffix.empty() && !has_no_row(description_.suffix.back())));
    if (description_.prefix.size() > 1 || description_.suffix.size() > 1) {
      notes_.emplace_back("llama.cpp will put at most one token before a text and one after it");
    }
  }

  const Definition& definition_;
  const Description& description_;
  sdk::Metadata& metadata_;
  uint64_t row_count_;
  std::vector<std::string> notes_;
};

}  // namespace

std::vector<std::string> write_gguf(const Definition& definition, sdk::Metadata& metadata,
                                    uint64_t row_count) {
  return GgufWriter(definition, metadata, row_count).write();
}

}  // namespace aprhost::tokenizer
