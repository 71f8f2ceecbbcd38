// The tokenizer.* keys of GGUF.
#include <algorithm>

#include "libs/tokenizer/building.hpp"
#include "libs/tokenizer/markers.hpp"
#include "libs/tokenizer/sources.hpp"
#include "libs/tokenizer/templates.hpp"

namespace aprhost::tokenizer {
namespace {

using sdk::concat;
using sdk::Status;

bool has_byte_pieces(std::span<const aprh_str> pieces) {
  return std::ranges::count_if(
             pieces, [](aprh_str piece) { return sdk::fallback_byte(sdk::view(piece)).has_value(); }) >= 255;
}

// For a file without types. Added tokens are told from the others once the merges are known.
std::vector<int64_t> types_by_spelling(std::span<const aprh_str> pieces, bool sentencepiece) {
  // The apr tool fills the ids that have no token with this.
  const auto is_unknown = [&](size_t token) { return sdk::view(pieces[token]) == "<unk>"; };
  size_t end = pieces.size();
  while (end > 1 && is_unknown(end - 1)) --end;
  std::vector<int64_t> types(pieces.size(), static_cast<int64_t>(TokenType::kUnused));
  bool seen_unknown = false;
  for (size_t token = 0; token < end; ++token) {
    if (is_unknown(token) && std::exchange(seen_unknown, true)) continue;
    TokenType type = TokenType::kNormal;
    if (sentencepiece && is_unknown(token)) type = TokenType::kUnknown;
    if (sentencepiece && sdk::fallback_byte(sdk::view(pieces[token]))) type = TokenType::kByte;
    types[token] = static_cast<int64_t>(type);
  }
  return types;
}

class GgufReader {
 public:
  explicit GgufReader(const sdk::Metadata& metadata) : metadata_(metadata) {}

  Native read(std::string_view model) {
    const auto pieces = metadata_.texts("tokenizer.ggml.tokens").value_or(std::span<const aprh_str>());
    const bool typed = has("token_type");
    // The apr tool stores any tokenizer.json as pieces and merges, without saying which kind of BPE it is.
    // Ollama's converter calls the byte tokens normal, and Gemma 4's algorithm "llama".
    has_bytes_ = has_byte_pieces(pieces);
    if (model == "gpt2" && !typed && has_bytes_) model = "llama";
    if (model == "llama" && metadata_.text("tokenizer.ggml.pre") == "gemma4" && has("merges"))
      model = "gemma4";
    read_tokens(pieces, model != "gpt2" && model != "bert");
    if (model == "gpt2") {
      read_byte_bpe();
    } else if (model == "llama" && !has("scores") && has("merges") && has_bytes_) {
      read_listed_merges(true);
    } else if (model == "llama" || model == "t5") {
      read_sentencepiece(model == "t5");
    } else if (model == "gemma4") {
      read_listed_merges(false);
    } else if (model == "bert") {
      read_wordpiece();
    } else {
      description_.algorithm.name = concat("gguf-", model);
    }
    if (!typed) find_added_tokens(description_);
    read_special_tokens();
    read_ends(model);
    definition_.chat_templates = read_gguf_templates(metadata_);
    canonicalize(definition_);
    complete_gguf(definition_, split_name_);
    return std::move(native_);
  }

 private:
  bool has(std::string_view name) const { return metadata_.find(concat("tokenizer.ggml.", name)) != nullptr; }

  bool flag(std::string_view name, bool usual) const {
    return metadata_.flag(concat("tokenizer.ggml.", name)).value_or(usual);
  }

  void require_count(std::string_view key, size_t count) const {
    if (count == description_.pieces.size()) return;
    sdk::fail(Status::kMalformed, key, " has ", count, " entries for ", description_.pieces.size(),
              " tokens");
  }

  void read_tokens(std::span<const aprh_str> pieces, bool sentencepiece) {
    if (pieces.empty()) sdk::fail(Status::kMalformed, "the vocabulary is empty");
    const std::vector<int64_t> types = has("token_type") ? *metadata_.integers("tokenizer.ggml.token_type")
                                                         : types_by_spelling(pieces, sentencepiece);
    set_token(description_, std::ssize(pieces) - 1, "", 0);
    require_count("tokenizer.ggml.token_type", types.size());
    for (int32_t token = 0; token < std::ssize(pieces); ++token) {
      const std::string_view piece = sdk::view(pieces[token]);
      if (types[token] < 1 || types[token] > static_cast<int>(TokenType::kByte)) {
        sdk::fail(Status::kMalformed, "token ", token, " has the unknown type ", types[token]);
      }
      const auto type = static_cast<TokenType>(types[token]);
      // Converters have given the rows past the vocabulary several types.
      if (type == TokenType::kUnused || (piece.starts_with("[PAD") && piece == concat("[PAD", token, ']')))
        continue;
      uint8_t flags = APRH_TOKEN_LEARNED;
      if (type == TokenType::kUnknown || type == TokenType::kControl) flags |= kSpecial;
      if (type == TokenType::kUserDefined) flags |= APRH_TOKEN_ADDED;
      if (type == TokenType::kUnknown && !unknown_) unknown_ = token;
      has_bytes_ |= type == TokenType::kByte;
      set_token(description_, token, std::string(piece), flags);
    }
    if (const auto stated = metadata_.integer("tokenizer.ggml.unknown_token_id")) {
      unknown_ = checked_token(description_, *stated, "tokenizer.ggml.unknown_token_id");
    }
  }

  void read_merges() {
    const auto lines = metadata_.texts("tokenizer.ggml.merges");
    if (!lines) sdk::fail(Status::kMalformed, "the key tokenizer.ggml.merges is missing");
    description_.merges.reserve(lines->size());
    MergeList merges(description_);
    for (const aprh_str line : *lines) merges.add(sdk::view(line));
  }

  void read_byte_bpe() {
    description_.algorithm = bpe_algorithm(kByteBpe);
    description_.steps = {{"decoder.ByteLevel"}};
    read_merges();
    split_name_ = metadata_.text("tokenizer.ggml.pre").value_or("default");
    if ((split_name_ == "default" || split_name_.empty()) &&
        (is_tekken(description_) || is_llama3(description_))) {
      split_name_ = is_tekken(description_) ? "tekken" : "llama-bpe";
      native_.notes.push_back(
          concat("using the pre-tokenizer of this vocabulary, ", split_name_, ", since the file names none"));
    }
    if (const KnownSplit* split = find_split(split_name_)) {
      set_split(description_, *split);
    } else if (split_name_ == "default") {
      native_.why_no_split = "the file does not name its pre-tokenizer (tokenizer.ggml.pre)";
    } else {
      native_.why_no_split = concat("the file names the pre-tokenizer '", split_name_, "', which is unknown");
    }
  }

  std::string read_charsmap() const {
    const sdk::Value* value = metadata_.find("tokenizer.ggml.precompiled_charsmap");
    if (value == nullptr || value->size() == 0) return {};
    if (!value->is_array() || sdk::value_type_bytes(value->abi().element_type) != 1) {
      sdk::fail(Status::kMalformed, "tokenizer.ggml.precompiled_charsmap must be an array of bytes");
    }
    return {static_cast<const char*>(value->abi().data), value->size()};
  }

  void read_sentencepiece(bool unigram) {
    if (!has("scores")) {
      sdk::fail(Status::kMalformed,
                "tokenizer.ggml.scores has 0 entries, and a SentencePiece vocabulary gives no ids without "
                "them; convert the model again from its source");
    }
    const auto has_piece = [&](std::string_view piece) { return definition_.find(piece) != sdk::kNoToken; };
    // An early converter gave this name to any vocabulary. In byte-level BPE the space is U+0120.
    if (!has_bytes_ && !has_piece(sdk::kSpaceMark) && has_piece("\u0120")) {
      sdk::fail(
          Status::kMalformed,
          "tokenizer.ggml.model names SentencePiece, but the tokens are those of byte-level BPE; convert "
          "the model again from its source");
    }
    std::vector<double> scores = *metadata_.numbers("tokenizer.ggml.scores");
    require_count("tokenizer.ggml.scores", scores.size());
    const SentencePieceOptions options{read_charsmap(), flag("remove_extra_whitespaces", false),
                                       flag("add_space_prefix", !unigram)};
    const bool like_t5 =
        unigram && options.remove_extra_spaces && options.add_prefix && !options.charsmap.empty();
    description_.steps = like_t5 ? t5_steps(options.charsmap) : sentencepiece_steps(options);
    description_.algorithm = unigram ? sdk::Step{std::string(kUnigram)} : bpe_algorithm(kSentencePieceBpe);
    auto& attributes = description_.algorithm.attributes;
    attributes["byte_fallback"] = flag_text(has_bytes_);
    if (unknown_) attributes["unk_id"] = concat(*unknown_);
    if (unigram) {
      description_.scores = std::move(scores);
    } else {
      attributes["fuse_unk"] = "true";
      derive_merges(description_, scores);
    }
  }

  // SentencePiece's BPE, but with a list of merges in place of scores.
  void read_listed_merges(bool usual_prefix) {
    description_.steps = sentencepiece_steps({"", false, flag("add_space_prefix", usual_prefix)});
    description_.algorithm = bpe_algorithm(kSentencePieceBpe);
    auto& attributes = description_.algorithm.attributes;
    attributes["byte_fallback"] = flag_text(has_bytes_);
    attributes["fuse_unk"] = "true";
    if (unknown_) attributes["unk_id"] = concat(*unknown_);
    read_merges();
  }

  // GGUF marks the pieces that start a word, where BERT marks those that do not.
  void read_wordpiece() {
    if (!unknown_) sdk::fail(Status::kMalformed, "the key tokenizer.ggml.unknown_token_id is missing");
    description_.algorithm = wordpiece_algorithm(*unknown_);
    const bool lowercase = flag("normalizer.lowercase", true);
    description_.steps = bert_steps(lowercase, flag("normalizer.strip_accents", lowercase));
    for (size_t token = 0; token < description_.pieces.size(); ++token) {
      std::string& piece = description_.pieces[token];
      if (description_.flags[token] != APRH_TOKEN_LEARNED || (piece.starts_with('[') && piece.ends_with(']')))
        continue;
      const bool starts_word = piece.starts_with(sdk::kSpaceMark) && piece != sdk::kSpaceMark;
      piece = starts_word ? piece.substr(sdk::kSpaceMark.size()) : concat("##", piece);
    }
  }

  void read_special_tokens() {
    for (const auto& [role, key] : kGgufSpecialTokens) {
      const std::optional<int64_t> stated = metadata_.integer(key);
      // Old converters wrote -1 for none.
      if (!stated || *stated == -1 || *stated == UINT32_MAX) continue;
      const bool is_needed = role == std::string_view("bos_token") || role == std::string_view("eos_token");
      // A fine-tune's padding token may have been added to the tokenizer only.
      if (!is_needed && *stated >= std::ssize(description_.pieces)) continue;
      const int32_t token = checked_token(description_, *stated, key);
      // Converters copy such ids from config.json, where they may name ordinary text: pad_token_id 0 is "!".
      const std::string& piece = description_.pieces[token];
      const bool is_text = description_.flags[token] == APRH_TOKEN_LEARNED && !piece.starts_with('<') &&
                           !piece.starts_with('[');
      if (is_text && !is_needed) continue;
      definition_.special_tokens.emplace(role, piece);
      description_.flags[token] |= kSpecial;
    }
    // Early Llama files name none, and count on these places.
    const std::vector<std::string>& pieces = description_.pieces;
    if (description_.algorithm.name == kSentencePieceBpe && pieces.size() > 2) {
      if (pieces[1] == "<s>") definition_.special_tokens.emplace("bos_token", pieces[1]);
      if (pieces[2] == "</s>" && definition_.special_tokens.emplace("eos_token", pieces[2]).second) {
        definition_.stop_tokens.push_back(2);
      }
    }
    constexpr std::string_view kOllamaKey = "tokenizer.ggml.eos_token_ids";
    for (const int64_t token : metadata_.integers(kOllamaKey).value_or(std::vector<int64_t>())) {
      definition_.stop_tokens.push_back(checked_token(description_, token, kOllamaKey));
    }
    for (const std::string_view key : kGgufStopKeys) {
      if (const auto token = metadata_.integer(key)) {
        definition_.stop_tokens.push_back(checked_token(description_, *token, key));
      }
    }
  }

  // Where the file has no such token, only a key that asks for it is an error.
  void add_end(std::vector<int32_t>& end, std::string_view key, bool usual,
               std::initializer_list<const char*> roles) const {
    if (!flag(key, usual)) return;
    for (const char* role : roles) {
      const int32_t token = definition_.find_special(role);
      if (token != sdk::kNoToken) return end.push_back(token);
    }
    if (flag(key, false))
      sdk::fail(Status::kMalformed, key, " is set, but the file names no ", *roles.begin());
  }

  void read_ends(std::string_view model) {
    const KnownSplit* split = find_split(split_name_);
    const bool adds_bos =
        model == "bert" || model == "llama" || model == "gemma4" || (split != nullptr && split->adds_bos);
    add_end(description_.prefix, "add_bos_token", adds_bos, {"bos_token", "cls_token"});
    if (model == "bert") {
      add_end(description_.suffix, "add_sep_token", true, {"sep_token", "eos_token"});
    } else {
      add_end(description_.suffix, "add_eos_token", model == "t5", {"eos_token"});
    }
  }

  const sdk::Metadata& metadata_;
  Native native_;
  Definition& definition_ = native_.definition;
  Description& description_ = definition_.description;
  std::string_view split_name_;
  std::optional<int32_t> unknown_;
  bool has_bytes_ = false;
};

}  // namespace

bool has_gguf_keys(const sdk::Container& container) {
  const std::string_view model = container.metadata.text("tokenizer.ggml.model").value_or("none");
  return model != "none" && model != "no_vocab";
}

std::optional<Native> read_gguf(const sdk::Container& container) {
  if (!has_gguf_keys(container)) return std::nullopt;
  return GgufReader(container.metadata).read(*container.metadata.text("tokenizer.ggml.model"));
}

}  // namespace aprhost::tokenizer
