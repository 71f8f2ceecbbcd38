// Hugging Face's tokenizer.json and vocab.json.
#include <algorithm>

#include "libs/tokenizer/json.hpp"
#include "libs/tokenizer/sources.hpp"

namespace aprhost::tokenizer {
namespace {

using sdk::concat;
using sdk::Status;

void read_vocabulary(const Json& vocabulary, Description& description) {
  if (vocabulary.is_array()) {
    for (const Json& entry : vocabulary) {
      if (!entry.is_array() || entry.size() != 2 || !entry[1].is_number()) {
        sdk::fail(Status::kMalformed, "token ", description.pieces.size(), " must be a piece and a score");
      }
      set_token(description, std::ssize(description.pieces), text_of(entry[0], "a piece"),
                APRH_TOKEN_LEARNED);
      description.scores.push_back(entry[1].get<double>());
    }
  } else {
    for (const auto& [piece, id] : object_of(vocabulary, "the vocabulary")) {
      const int64_t token = integer_of(id, "a token id");
      if (static_cast<size_t>(token) < description.flags.size() && description.flags[token] != 0) {
        sdk::fail(Status::kMalformed, "'", piece, "' and '", description.pieces[token], "' both have the id ",
                  token);
      }
      set_token(description, token, piece, APRH_TOKEN_LEARNED);
    }
  }
  if (description.pieces.empty()) sdk::fail(Status::kMalformed, "the vocabulary is empty");
}

// Older files do not say.
std::string type_of(const Json& model) {
  if (member(model, "vocab").is_array()) return text_or(model, "type", "Unigram");
  if (model.contains("merges")) return text_or(model, "type", "BPE");
  return text_or(model, "type", model.contains("max_input_chars_per_word") ? "WordPiece" : "WordLevel");
}

void read_bpe(const Json& model, Description& description) {
  // No plugin of ours has these variants, so the checker refuses them by name.
  const bool affixes = !text_or(model, "continuing_subword_prefix", "").empty() ||
                       !text_or(model, "end_of_word_suffix", "").empty();
  const Json& dropout = member(model, "dropout");
  if (affixes || (dropout.is_number() && dropout.get<double>() != 0)) {
    description.algorithm.name = affixes ? "bpe-with-affixes" : "bpe-with-dropout";
    return;
  }
  const bool bytes = std::ranges::count(description.steps, "pre_tokenizer.ByteLevel", &sdk::Step::name) != 0;
  description.algorithm = bpe_algorithm(bytes ? kByteBpe : kSentencePieceBpe);
  for (auto& [key, value] : description.algorithm.attributes) value = flag_text(flag_or(model, key, false));
  if (member(model, "merges").is_null()) sdk::fail(Status::kMalformed, "the BPE model has no merges");
  MergeList merges(description);
  for (const Json& merge : array_of(member(model, "merges"), "merges")) {
    if (merge.is_array() && merge.size() == 2) {
      merges.add(text_of(merge[0], "a part of a merge"), text_of(merge[1], "a part of a merge"));
    } else {
      merges.add(text_of(merge, "a merge"));
    }
  }
}

void read_algorithm(const Json& model, Definition& definition) {
  Description& description = definition.description;
  auto& attributes = description.algorithm.attributes;
  const std::string type = type_of(model);
  if (type == "BPE") {
    read_bpe(model, description);
  } else if (type == "Unigram") {
    description.algorithm = {std::string(kUnigram),
                             {{"byte_fallback", flag_text(flag_or(model, "byte_fallback", false))}}};
  } else if (type == "WordPiece") {
    description.algorithm.name = kWordPiece;
    attributes["continuing_subword_prefix"] = text_or(model, "continuing_subword_prefix", "##");
    attributes["max_input_chars_per_word"] =
        concat(integer_of(member(model, "max_input_chars_per_word"), "max_input_chars_per_word"));
  } else {
    description.algorithm.name = type == "WordLevel" ? "wordlevel" : type;
  }
  if (const Json& id = member(model, "unk_id"); !id.is_null()) {
    attributes["unk_id"] = concat(checked_token(description, integer_of(id, "unk_id"), "unk_id"));
  } else if (const int32_t token = definition.find(text_or(model, "unk_token", "")); token != sdk::kNoToken) {
    attributes["unk_id"] = concat(token);
  }
}

}  // namespace

void read_added_token(const Json& entry, int64_t token, Description& description) {
  uint8_t flags = 0;
  const bool special = flag_or(entry, "special", false);
  for (const auto& [key, flag] : kAddedTokenFlags) {
    if (flag_or(entry, key, flag == APRH_TOKEN_NORMALIZED && !special)) flags |= flag;
  }
  add_token(description, token, text_of(member(entry, "content"), "an added token's content"), flags);
}

Definition read_tokenizer_json(std::string_view text) {
  const Json root = sdk::parse_json(text);
  const Json& model = member(root, "model");
  if (!model.is_object()) sdk::fail(Status::kMalformed, "the key 'model' is missing");
  Definition definition;
  Description& description = definition.description;
  read_vocabulary(member(model, "vocab"), description);
  read_steps(root, kNormalizers, description);
  read_steps(root, kPreTokenizers, description);
  read_algorithm(model, definition);
  for (const Json& entry : array_of(member(root, "added_tokens"), "added_tokens")) {
    const int64_t token = integer_of(member(entry, "id"), "an added token's id");
    const std::string& piece = text_of(member(entry, "content"), "an added token's content");
    // The library would move it to another id than the file says.
    if (static_cast<size_t>(token) < description.flags.size() && description.flags[token] != 0 &&
        description.pieces[token] != piece) {
      sdk::fail(Status::kMalformed, "'", piece, "' and '", description.pieces[token], "' both have the id ",
                token);
    }
    read_added_token(entry, token, description);
  }
  read_steps(root, kPostProcessors, description);
  read_steps(root, kDecoders, description);
  return definition;
}

Definition read_vocab_json(std::string_view text) {
  Description description{.algorithm = bpe_algorithm(kByteBpe), .steps = {{"decoder.ByteLevel"}}};
  const Json root = sdk::parse_json(text);
  object_of(root, "the vocabulary");
  read_vocabulary(root, description);
  return {std::move(description)};
}

}  // namespace aprhost::tokenizer
