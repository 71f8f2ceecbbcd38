// tokenizer.json and the files beside it, as transformers reads them.
#include <algorithm>

#include "libs/tokenizer/json.hpp"
#include "libs/tokenizer/known.hpp"
#include "libs/tokenizer/writers.hpp"

namespace aprhost::tokenizer {
namespace {

using sdk::concat;

bool yields_to_space(const sdk::Step& step) { return step.has("yields_to_space"); }

// tokenizer.json has no such attribute. The nearest that it has is what Mistral's own folders use.
std::vector<sdk::Step> portable_steps(std::vector<sdk::Step> steps) {
  if (std::erase_if(steps, yields_to_space) != 0) steps.push_back(metaspace("first", false));
  return steps;
}

// SentencePiece finds its user-defined pieces after it has put a space in front of the text. An added token
// cannot say that, so they are split off as words, which `ignore_merges` then takes whole.
bool splits_verbatim_tokens(const Description& description) {
  return std::ranges::count(portable_steps(description.steps), "normalizer.Prepend", &sdk::Step::name) != 0 &&
         std::ranges::any_of(description.flags,
                             [](uint8_t flags) { return (flags & APRH_TOKEN_VERBATIM) != 0; });
}

sdk::Step verbatim_split(const Description& description) {
  std::vector<std::string> pieces;
  for (size_t token = 0; token < description.pieces.size(); ++token) {
    if ((description.flags[token] & APRH_TOKEN_VERBATIM) == 0) continue;
    std::string& escaped = pieces.emplace_back();
    for (const char byte : description.pieces[token]) {
      if (std::string_view(R"(\^$.|?*+()[]{})").find(byte) != std::string_view::npos) escaped += '\\';
      escaped += byte;
    }
  }
  std::ranges::stable_sort(pieces, std::greater(), [](const std::string& piece) { return piece.size(); });
  return {"pre_tokenizer.Split",
          {{"regex", sdk::join(pieces, "|")}, {"behavior", "Isolated"}, {"invert", "false"}}};
}

// The library numbers the added tokens that its model lacks from the model's size, so only those at the end
// of a vocabulary without gaps can be left out of it.
size_t model_size(const Description& description) {
  const std::vector<uint8_t>& flags = description.flags;
  if (std::ranges::count(flags, 0) != 0 || !description.scores.empty()) return flags.size();
  const size_t least = description.algorithm.has("unk_id") ? description.algorithm.integer("unk_id") + 1 : 0;
  size_t size = flags.size();
  while (size > least && (flags[size - 1] & (APRH_TOKEN_LEARNED | APRH_TOKEN_VERBATIM)) == 0) --size;
  return size;
}

Json vocabulary_json(const Description& description) {
  Json::array_t scored;
  Json::object_t numbered;
  const size_t size = model_size(description);
  numbered.reserve(description.scores.empty() ? size : 0);
  for (size_t token = 0; token < size; ++token) {
    const std::string& piece = description.pieces[token];
    if (!description.scores.empty()) {
      scored.push_back(
          Json::array({piece.empty() ? concat("[PAD", token, ']') : piece, description.scores[token]}));
    } else if (!piece.empty()) {
      numbered.emplace_back(piece, token);  // Unlike operator[], this does not search the keys.
    }
  }
  return description.scores.empty() ? Json(std::move(numbered)) : Json(std::move(scored));
}

Json model_json(const Description& description) {
  const sdk::Step& algorithm = description.algorithm;
  const Json unknown =
      algorithm.has("unk_id") ? Json(description.pieces[algorithm.integer("unk_id")]) : Json();
  Json model;
  if (algorithm.name == kByteBpe || algorithm.name == kSentencePieceBpe) {
    model["type"] = "BPE";
    model["unk_token"] = unknown;
    model["fuse_unk"] = algorithm.flag("fuse_unk");
    model["byte_fallback"] = algorithm.flag("byte_fallback");
    model["ignore_merges"] = algorithm.flag("ignore_merges") || splits_verbatim_tokens(description);
    Json::array_t merges;
    for (const aprh_merge& merge : description.merges) {
      merges.push_back(Json::array({description.pieces[merge.left], description.pieces[merge.right]}));
    }
    model["merges"] = std::move(merges);
  } else if (algorithm.name == kUnigram) {
    model["type"] = "Unigram";
    model["unk_id"] = algorithm.has("unk_id") ? Json(algorithm.integer("unk_id")) : Json();
    model["byte_fallback"] = algorithm.flag("byte_fallback");
  } else if (algorithm.name == kWordPiece) {
    model["type"] = "WordPiece";
    model["unk_token"] = unknown;
    model["continuing_subword_prefix"] = algorithm.text("continuing_subword_prefix");
    model["max_input_chars_per_word"] = algorithm.integer("max_input_chars_per_word");
  } else {
    sdk::fail(sdk::Status::kCannotLoad, "tokenizer.json cannot be written for the algorithm ",
              algorithm.name);
  }
  model["vocab"] = vocabulary_json(description);
  return model;
}

Json post_processor_json(const Description& description) {
  Json json;
  json["type"] = "TemplateProcessing";
  json["single"] = json["pair"] = Json::array();
  json["special_tokens"] = Json::object();
  const auto add = [&](const char* kind, const std::string& name, bool second) {
    Json item;
    item[kind]["id"] = name;
    item[kind]["type_id"] = second ? 1 : 0;
    json["pair"].push_back(item);
    if (!second) json["single"].push_back(item);
  };
  const auto add_tokens = [&](const std::vector<int32_t>& tokens, bool second) {
    for (const int32_t token : tokens) {
      const std::string& piece = description.pieces[token];
      add("SpecialToken", piece, second);
      Json& entry = json["special_tokens"][piece];
      entry["id"] = piece;
      entry["ids"] = Json::array({token});
      entry["tokens"] = Json::array({piece});
    }
  };
  for (const bool second : {false, true}) {
    if (!second || description.suffix.empty()) add_tokens(description.prefix, second);
    add("Sequence", second ? "B" : "A", second);
    add_tokens(description.suffix, second);
  }
  return json;
}

Json tokenizer_json(const Description& description) {
  const bool splits_verbatim = splits_verbatim_tokens(description);
  std::vector<sdk::Step> steps = portable_steps(description.steps);
  if (splits_verbatim) steps.push_back(verbatim_split(description));
  Json::array_t added;
  for (size_t token = 0; token < description.pieces.size(); ++token) {
    const uint8_t flags = description.flags[token];
    if ((flags & APRH_TOKEN_ADDED) == 0 || (splits_verbatim && (flags & APRH_TOKEN_VERBATIM) != 0)) continue;
    Json& entry = added.emplace_back();
    entry["id"] = token;
    entry["content"] = description.pieces[token];
    for (const auto& [key, flag] : kAddedTokenFlags) entry[key] = (flags & flag) != 0;
  }
  Json root;
  root["version"] = "1.0";
  root["added_tokens"] = std::move(added);
  for (const Stage stage : {kNormalizers, kPreTokenizers, kDecoders})
    root[stage.name] = steps_to_json(steps, stage);
  root[kPostProcessors.name] = post_processor_json(description);
  root["model"] = model_json(description);
  return root;
}

Json config_json(const Definition& definition) {
  Json config;
  // A model's own class would replace the pipeline of tokenizer.json with its idea of it.
  config["tokenizer_class"] = "PreTrainedTokenizerFast";
  config["clean_up_tokenization_spaces"] = false;
  config["model_input_names"] = Json::array({"input_ids", "attention_mask"});
  for (const auto& [role, piece] : definition.special_tokens) {
    if (definition.find(piece) != sdk::kNoToken) config[role] = piece;
  }
  if (!definition.chat_templates.empty()) config["chat_template"] = templates_json(definition.chat_templates);
  return config;
}

Json generation_json(const Definition& definition, const Json& old) {
  Json config = old.is_null() ? Json::object() : old;
  const int32_t bos = definition.find_special("bos_token");
  if (bos != sdk::kNoToken && !config.contains("bos_token_id")) config["bos_token_id"] = bos;
  const std::vector<int32_t>& stops = definition.stop_tokens;
  if (!stops.empty()) config["eos_token_id"] = stops.size() == 1 ? Json(stops[0]) : Json(stops);
  return config;
}

}  // namespace

std::vector<std::string> write_folder(const Definition& definition, sdk::Container& container) {
  write_json_file(container, "tokenizer.json", tokenizer_json(definition.description), -1);
  write_json_file(container, "tokenizer_config.json", config_json(definition), 2);
  write_json_file(container, "generation_config.json",
                  generation_json(definition, read_json_file(container, "generation_config.json")), 2);
  std::vector<std::string> notes;
  for (const sdk::Step& step : definition.description.steps) {
    if (step.has("longest_match"))
      notes.emplace_back("transformers will normalize some combining marks in another way");
    if (yields_to_space(step))
      notes.emplace_back("transformers will put no space before a text that starts with one");
    if (step.name.starts_with("post_processor."))
      notes.push_back(concat("transformers will not run ", step.name));
  }
  return notes;
}

}  // namespace aprhost::tokenizer
