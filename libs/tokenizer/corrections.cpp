#include "libs/tokenizer/corrections.hpp"

#include <algorithm>

#include "aprhost/sdk/text.hpp"
#include "libs/tokenizer/building.hpp"
#include "libs/tokenizer/known.hpp"
#include "libs/tokenizer/markers.hpp"
#include "libs/tokenizer/sample_chat.hpp"

namespace aprhost::tokenizer {
namespace {

using Notes = std::vector<std::string>;

bool starts_with_pieces(const Description& description, std::initializer_list<std::string_view> first) {
  return description.pieces.size() > first.size() &&
         std::equal(first.begin(), first.end(), description.pieces.begin());
}

// Gemma puts no space before a text. Early GGUF files and all of the apr tool's do not say so.
void correct_gemma_prefix(Definition& definition) {
  if (!starts_with_pieces(definition.description, {"<pad>", "<eos>", "<bos>", "<unk>"})) return;
  if (definition.find("<start_of_turn>") != sdk::kNoToken || definition.find("<|turn>") != sdk::kNoToken)
    drop_prefix_space(definition.description);
}

// Mistral's templates write the space that its own tokenizer puts after a control token, so it must not be
// added again. GGUF has only one flag for that space and the one at the start of a text.
void correct_mistral_prefix(Definition& definition) {
  Description& description = definition.description;
  const auto prepend = std::ranges::find(description.steps, "normalizer.Prepend", &sdk::Step::name);
  if (prepend == description.steps.end() || !definition.chat_templates.contains("default")) return;
  // In the first version, [INST] is plain text that follows <s> or </s>.
  const bool is_token = starts_with_pieces(description, {"<unk>", "<s>", "</s>", "[INST]"});
  const std::string& source = definition.chat_templates.at("default");
  const auto writes = [&](std::string_view text) { return source.find(text) != std::string::npos; };
  if (is_token ? writes("[INST] ") : writes("' [INST] ") || writes("\" [INST] "))
    prepend->attributes["yields_to_space"] = "true";
}

// Some tokenizer.json files of Mistral's models were published with another model's pattern.
void correct_tekken_pattern(Description& description, Notes& notes) {
  if (!is_tekken(description)) return;
  const auto step = std::ranges::find(description.steps, "pre_tokenizer.Split", &sdk::Step::name);
  if (step == description.steps.end() || !step->has("regex") ||
      !step->text("regex").starts_with("(?i:'s|'t|"))
    return;
  *step = find_split("tekken")->steps.front();
  notes.emplace_back(
      "using the split pattern of Mistral's tekken.json, since the tokenizer's own is a known mistake");
}

// Gemma's runs of spaces are user-defined symbols, which SentencePiece finds after it has replaced each
// space. tokenizer_config.json lists them as found before that, where only a merge could still make them.
void correct_space_runs(Description& description) {
  const bool replaces_spaces = std::ranges::any_of(description.steps, [](const sdk::Step& step) {
    return step.name == "normalizer.Replace" && step.has("content") &&
           step.text("content") == sdk::kSpaceMark;
  });
  if (!replaces_spaces) return;
  for (size_t token = 0; token < description.flags.size(); ++token) {
    if (description.flags[token] == APRH_TOKEN_ADDED &&
        sdk::replace_all(description.pieces[token], sdk::kSpaceMark, "").empty())
      description.flags[token] |= APRH_TOKEN_NORMALIZED | APRH_TOKEN_VERBATIM;
  }
}

// Converters copy ids from config.json, where a fine-tune may have left those of another vocabulary.
void drop_text_stops(Definition& definition, Notes& notes) {
  const Description& description = definition.description;
  const auto is_text = [&](int32_t token) {
    return (description.flags[token] & APRH_TOKEN_LEARNED) != 0 &&
           description.pieces[token].find_first_of("<[") != 0;
  };
  if (std::ranges::all_of(definition.stop_tokens, is_text)) return;
  std::erase_if(definition.stop_tokens, [&](int32_t token) {
    if (!is_text(token)) return false;
    notes.push_back(sdk::concat("not stopping on token ", token, " ('",
                                sdk::printable(description.pieces[token]),
                                "'), which the file names as an EOS but is ordinary text"));
    return true;
  });
}

void add_turn_ends(const SampleChat& sample, Definition& definition) {
  const auto add = [&](int32_t token) {
    definition.stop_tokens.push_back(token);
    // A SentencePiece model has them as user-defined symbols, which a reply's own text could spell.
    uint8_t& flags = definition.description.flags[token];
    if ((flags & APRH_TOKEN_VERBATIM) != 0) flags = kSpecial;
  };
  std::ranges::for_each(turn_ends(definition), add);
  if (const int32_t token = sample.turn_end(definition); token != sdk::kNoToken) add(token);
}

}  // namespace

std::vector<std::string> correct(Definition& definition, Doubts doubts) {
  Description& description = definition.description;
  Notes notes;
  if (doubts.markers) find_mistyped_tokens(definition, doubts.symbols);
  // Llama 3's first files name only the end of a text, and Ollama's have no template to show the other.
  if (doubts.stop_tokens && is_llama3(description))
    definition.stop_tokens.push_back(definition.find("<|eot_id|>"));
  const SampleChat sample = SampleChat::of(definition);
  add_turn_ends(sample, definition);
  canonicalize(definition);
  if (doubts.stop_tokens) drop_text_stops(definition, notes);
  if (description.algorithm.name == kSentencePieceBpe) {
    correct_gemma_prefix(definition);
    correct_mistral_prefix(definition);
    correct_space_runs(description);
  }
  correct_tekken_pattern(description, notes);
  description.ordinary = ordinary_tokens(definition, sample.finished + sample.continued);
  return notes;
}

}  // namespace aprhost::tokenizer
