// A Hugging Face folder: picks the source of the vocabulary, then applies the configuration files.
#include <algorithm>
#include <charconv>

#include "aprhost/sdk/cursor.hpp"
#include "aprhost/sdk/text.hpp"
#include "libs/tokenizer/json.hpp"
#include "libs/tokenizer/sources.hpp"
#include "libs/tokenizer/templates.hpp"

namespace aprhost::tokenizer {
namespace {

using sdk::Status;
using Roles = std::map<std::string, std::string>;

constexpr std::string_view kModelFiles[] = {"tokenizer.model", "spiece.model", "sentencepiece.bpe.model"};
constexpr std::string_view kRoles[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                       "pad_token", "cls_token", "mask_token"};

// A token is named by a string, or by an object that also has its flags.
const std::string& content_of(const Json& token, std::string_view what) {
  return text_of(token.is_object() ? member(token, "content") : token, what);
}

class FolderReader {
 public:
  explicit FolderReader(const sdk::Container& container)
      : container_(container), config_(json("tokenizer_config.json")), model_(json("config.json")) {
    // "Qwen2TokenizerFast" and the model type "qwen2" both give "qwen2".
    family_ = sdk::lower_case(text_or(config_, "tokenizer_class", text_or(model_, "tokenizer_class", "")));
    family_ =
        family_.empty() ? text_or(model_, "model_type", "") : family_.substr(0, family_.rfind("tokenizer"));
  }

  std::optional<Native> read() {
    if (!read_vocabulary()) return std::nullopt;
    read_added_tokens();
    read_special_tokens();
    if (!declared_) sdk::with_subject("tokenizer_config.json", [&] { complete_pipeline(); });
    read_stop_tokens();
    if (Templates own = read_folder_templates(container_); !own.empty())
      definition_.chat_templates = std::move(own);
    drop_image_token();
    return std::move(native_);
  }

 private:
  // Gemma 3's text models came with the tokenizer of its multimodal ones, whose last token they have no row
  // for.
  void drop_image_token() {
    constexpr std::string_view kPiece = "<image_soft_token>";
    Definition& definition = native_.definition;
    const std::vector<std::string>& pieces = definition.description.pieces;
    if (pieces.empty() || pieces.back() != kPiece || member(model_, "vocab_size") != pieces.size() - 1)
      return;
    definition.description.flags.back() = 0;
    std::erase_if(definition.special_tokens, [&](const auto& role) { return role.second == kPiece; });
  }

  Json json(std::string_view name) const { return read_json_file(container_, name); }

  // Calls `reader(content)` if the file is there.
  template <class Reader>
  bool with_file(std::string_view name, Reader&& reader) const {
    const sdk::Asset* asset = container_.find_asset(name);
    if (asset != nullptr) sdk::with_subject(name, [&] { reader(asset->content); });
    return asset != nullptr;
  }

  bool read_vocabulary() {
    declared_ =
        with_file("tokenizer.json", [&](std::string_view text) { definition_ = read_tokenizer_json(text); });
    if (declared_) {
      if (family_ == "llama" && !flag_or(config_, "add_prefix_space", true)) drop_prefix_space(description_);
      return true;
    }
    declared_ = with_file("tekken.json", [&](std::string_view text) { definition_ = read_tekken(text); });
    if (declared_) return true;
    for (const std::string_view name : kModelFiles) {
      if (with_file(name, [&](std::string_view bytes) { read_model_file(name, bytes); })) return true;
    }
    if (with_file("vocab.json", [&](std::string_view text) { definition_ = read_vocab_json(text); })) {
      if (!with_file("merges.txt", [&](std::string_view text) { read_merges(text, description_); })) {
        sdk::fail(Status::kCannotLoad, "the tokenizer is incomplete: vocab.json needs merges.txt");
      }
      choose_split();
      return true;
    }
    for (const sdk::Asset& asset : container_.assets) {
      if (asset.name.ends_with(".tiktoken")) {
        return with_file(asset.name, [&](std::string_view text) { read_rank_file(asset.name, text); });
      }
    }
    return with_file("vocab.txt", [&](std::string_view text) { read_wordpiece(text); });
  }

  void read_rank_file(std::string_view name, std::string_view text) {
    definition_ = read_ranks(text);
    native_.why_no_split = sdk::concat(name, " is a tiktoken rank file, which holds no split pattern");
  }

  void read_model_file(std::string_view name, std::string_view bytes) {
    if (looks_like_ranks(bytes)) return read_rank_file(name, bytes);
    if (name == "sentencepiece.bpe.model" && !family_.empty()) {
      sdk::fail(Status::kCannotLoad,
                "models with this file renumber its tokens, so tokenizer.json is needed");
    }
    SentencePieceOptions options;
    definition_ = read_sentencepiece(bytes, options);
    options.add_prefix = flag_or(config_, "add_prefix_space", options.add_prefix);
    options.prefix_after_special = flag_or(config_, "legacy", true);
    description_.steps = sentencepiece_steps(options);
    adds_bos_ =
        description_.algorithm.name == kSentencePieceBpe && definition_.special_tokens.contains("bos_token");
    if (family_ != "t5") return;
    adds_eos_ = true;
    const Json& stated = member(config_, "extra_ids");
    const int64_t count = stated.is_null() ? 100 : std::max<int64_t>(integer_of(stated, "extra_ids"), 0);
    sdk::require_at_most("tokens with extra_ids", description_.pieces.size() + count, kMaxTokens);
    for (int64_t i = count - 1; i >= 0; --i) {
      add_token(description_, std::ssize(description_.pieces), sdk::concat("<extra_id_", i, '>'), kSpecial);
    }
  }

  // The class of the tokenizer stands for its pipeline.
  void choose_split() {
    native_.why_no_split = "vocab.json holds no split pattern, and no known tokenizer_class stands for one";
    if (family_ == "gpt2" || family_ == "roberta" || family_ == "bart")
      set_split(description_, *find_split("gpt-2"));
    if (family_ == "qwen2") set_split(description_, *find_split("qwen2"));
    for (sdk::Step& step : description_.steps) {
      if (step.name != "pre_tokenizer.ByteLevel") continue;
      step.attributes["add_prefix_space"] = flag_text(flag_or(config_, "add_prefix_space", false));
    }
    adds_bos_ = adds_eos_ = family_ == "roberta" || family_ == "bart";
  }

  void read_wordpiece(std::string_view text) {
    definition_ = read_vocab_lines(text);
    const Json& stated = member(config_, "unk_token");
    const std::string unknown = stated.is_null() ? "[UNK]" : content_of(stated, "unk_token");
    if (definition_.find(unknown) == sdk::kNoToken)
      sdk::fail(Status::kMalformed, "it lacks the token ", unknown);
    description_.algorithm = wordpiece_algorithm(definition_.find(unknown));
    const bool lowercase = flag_or(config_, "do_lower_case", true);
    description_.steps = bert_steps(lowercase, flag_or(config_, "strip_accents", lowercase),
                                    flag_or(config_, "tokenize_chinese_chars", true));
  }

  bool is_added(int64_t token) const {
    return static_cast<size_t>(token) < description_.flags.size() &&
           (description_.flags[token] & APRH_TOKEN_ADDED) != 0;
  }

  void read_added_tokens() {
    sdk::with_subject("tokenizer_config.json", [&] {
      for (const auto& [key, entry] :
           object_of(member(config_, "added_tokens_decoder"), "added_tokens_decoder")) {
        int64_t token = -1;
        if (std::from_chars(key.data(), key.data() + key.size(), token).ptr != key.data() + key.size()) {
          sdk::fail(Status::kMalformed, "'", key, "' is not a token id");
        }
        if (!declared_ || !is_added(token)) read_added_token(entry, token, description_);
      }
    });
    const Json added = json("added_tokens.json");
    sdk::with_subject("added_tokens.json", [&] {
      for (const auto& [piece, id] : object_of(added, "")) {
        const int64_t token = integer_of(id, "a token id");
        if (!declared_ && !is_added(token)) add_token(description_, token, piece, 0);
      }
    });
  }

  // What transformers' classes assume where the files name none.
  Roles usual_roles() const {
    const std::string end = "<|endoftext|>";
    if (family_ == "gpt2") return {{"bos_token", end}, {"eos_token", end}, {"unk_token", end}};
    if (family_ == "qwen2") return {{"eos_token", end}, {"unk_token", end}, {"pad_token", end}};
    if (description_.algorithm.name == kWordPiece) {
      return {{"unk_token", "[UNK]"},
              {"sep_token", "[SEP]"},
              {"pad_token", "[PAD]"},
              {"cls_token", "[CLS]"},
              {"mask_token", "[MASK]"}};
    }
    if (declared_ || adds_eos_)
      return {{"bos_token", "<s>"},
              {"eos_token", "</s>"},
              {"unk_token", "<unk>"},
              {"pad_token", "<pad>"},
              {"mask_token", "<mask>"}};
    return {};
  }

  void read_special_tokens() {
    Roles& roles = definition_.special_tokens;
    for (const auto& [role, piece] : usual_roles()) {
      const int32_t token = definition_.find(piece);
      if (token != sdk::kNoToken && (!declared_ || is_added(token))) roles.emplace(role, piece);
    }
    std::vector<std::string> named;
    const auto read_roles = [&](const Json& file) {
      for (const auto& [key, value] : object_of(file, "")) {
        if (std::ranges::count(kRoles, key) != 0) {
          // Early Llama folders give every role as "", and mean the usual tokens.
          if (!value.is_null() && content_of(value, key).empty()) continue;
          roles.erase(key);
          if (!value.is_null()) named.push_back(roles[key] = content_of(value, key));
        } else if (key == "extra_special_tokens" && value.is_object()) {
          for (const auto& [role, token] : object_of(value, key))
            named.push_back(roles[role] = content_of(token, role));
        } else if (key == "additional_special_tokens" || key == "extra_special_tokens") {
          for (const Json& token : array_of(value, key)) named.push_back(content_of(token, key));
        }
      }
    };
    // As in transformers, the older file has the last word only where the newer one lists no added tokens.
    const Json map = json("special_tokens_map.json");
    const bool map_wins = member(config_, "added_tokens_decoder").is_null();
    if (!map_wins) sdk::with_subject("special_tokens_map.json", [&] { read_roles(map); });
    sdk::with_subject("tokenizer_config.json", [&] { read_roles(config_); });
    if (map_wins) sdk::with_subject("special_tokens_map.json", [&] { read_roles(map); });
    if (!declared_) {
      for (const auto& role : roles) named.push_back(role.second);
    }
    make_special(named);
  }

  void make_special(std::vector<std::string>& pieces) {
    std::ranges::sort(pieces);
    for (size_t token = 0; token < description_.pieces.size(); ++token) {
      uint8_t& flags = description_.flags[token];
      if (flags != 0 && std::ranges::binary_search(pieces, description_.pieces[token])) flags |= kSpecial;
    }
  }

  void add_end(std::vector<int32_t>& end, const std::string& role) const {
    const int32_t token = definition_.find_special(role);
    if (token == sdk::kNoToken)
      sdk::fail(Status::kMalformed, "every text is to get the ", role, ", but there is none");
    end.push_back(token);
  }

  // Only tokenizer.json says for itself what goes around a text.
  void complete_pipeline() {
    const bool bert = description_.algorithm.name == kWordPiece;
    if (bert || flag_or(config_, "add_bos_token", adds_bos_))
      add_end(description_.prefix, bert ? "cls_token" : "bos_token");
    if (bert || flag_or(config_, "add_eos_token", adds_eos_))
      add_end(description_.suffix, bert ? "sep_token" : "eos_token");
  }

  void add_stop_tokens(const Json& ids, std::string_view name) {
    const std::string what = sdk::concat(name, ": eos_token_id");
    for (const Json& id : ids) {  // One id, or an array.
      const int64_t token = integer_of(id, what);
      // Where a manifest file is needed, it may yet add the token. It is checked after that.
      const bool pending = lacks_split(description_) && token >= 0 && token < kMaxTokens;
      if (token == -1) continue;
      definition_.stop_tokens.push_back(pending ? token : checked_token(description_, token, what));
    }
  }

  void read_stop_tokens() {
    const int32_t end = definition_.find_special("eos_token");
    if (end != sdk::kNoToken) definition_.stop_tokens.push_back(end);
    const Json generation = json("generation_config.json");
    add_stop_tokens(member(generation, "eos_token_id"), "generation_config.json");
    if (!member(generation, "eos_token_id").is_null()) return;
    for (const Json* config : {&model_, &member(model_, "text_config")})
      add_stop_tokens(without_stale_ids(*config, end, generation), "config.json");
  }

  // Trainers leave the ids of another vocabulary in config.json. transformers reads it only if there is no
  // generation_config.json, and text is then meant only if the list also has the tokenizer's own EOS, `end`.
  Json without_stale_ids(const Json& config, int32_t end, const Json& generation) {
    const Json& ids = member(config, "eos_token_id");
    const bool is_read = generation.is_null();
    if (is_read && (end == sdk::kNoToken || std::find(ids.begin(), ids.end(), end) != ids.end())) return ids;
    Json kept = Json::array();
    for (const Json& id : ids) {
      const int64_t token = integer_of(id, "config.json: eos_token_id");
      const bool exists = static_cast<size_t>(token) < description_.flags.size();
      const std::string piece = exists ? description_.pieces[token] : "";
      // A model that writes one line, such as a caption, really ends there.
      const bool ends_line = piece == "\n" || piece == "\u010A" || piece == "<0x0A>";
      // If the model can make an id that the tokenizer lacks, it is the tokenizer that is incomplete.
      const Json& row_count = member(config, "vocab_size");
      const bool is_missing =
          !exists && (lacks_split(description_) || (row_count.is_number() && id < row_count));
      if (is_added(token) || is_missing || (is_read && ends_line)) {
        kept.push_back(token);
      } else if (is_read && exists) {
        native_.notes.push_back(sdk::concat("not stopping on token ", token, " ('", sdk::printable(piece),
                                            "'), which config.json names as the EOS but is ordinary text"));
      }
    }
    return kept;
  }

  const sdk::Container& container_;
  const Json config_;
  const Json model_;
  std::string family_;
  Native native_;
  Definition& definition_ = native_.definition;
  Description& description_ = definition_.description;
  bool declared_ = false;  // The vocabulary's file has spelled out the pipeline.
  bool adds_bos_ = false;
  bool adds_eos_ = false;
};

}  // namespace

std::optional<Native> read_folder(const sdk::Container& container) { return FolderReader(container).read(); }

}  // namespace aprhost::tokenizer
