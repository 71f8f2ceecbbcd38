#include "libs/tokenizer/known.hpp"

#include <algorithm>

#include "libs/tokenizer/building.hpp"
#include "libs/tokenizer/markers.hpp"

namespace aprhost::tokenizer {
namespace {

using sdk::concat;
using sdk::Step;
using Steps = std::vector<Step>;

// The letters that have a case.
constexpr std::string_view kDeepSeekLetters =
    "A-Za-z\u00B5\u00C0-\u00D6\u00D8-\u00F6\u00F8-\u01BA\u01BC-\u01BF\u01C4-\u0293\u0295-\u02AF"
    "\u0370-\u0373\u0376\u0377\u037B-\u037D\u037F\u0386\u0388-\u038A\u038C\u038E-\u03A1\u03A3-\u03F5"
    "\u03F7-\u0481\u048A-\u052F\u0531-\u0556\u10A0-\u10C5\u13A0-\u13F5\u13F8-\u13FD\u1C90-\u1CBA"
    "\u1CBD-\u1CBF\u1D00-\u1D2B\u1D6B-\u1D77\u1D79-\u1D9A\u1E00-\u1F15\u1F18-\u1F1D\u1F20-\u1F45"
    "\u1F48-\u1F4D\u1F50-\u1F57\u1F59\u1F5B\u1F5D\u1F5F-\u1F7D\u1F80-\u1FB4\u1FB6-\u1FBC\u1FBE\u1FC2-\u1FC4"
    "\u1FC6-\u1FCC\u1FD0-\u1FD3\u1FD6-\u1FDB\u1FE0-\u1FEC\u1FF2-\u1FF4\u1FF6-\u1FFC\u2102\u2107"
    "\u210A-\u2113\u2115\u2119-\u211D\u2124\u2126\u2128\u212A-\u212D\u212F-\u2134\u2139\u213C-\u213F"
    "\u2145-\u2149\u214E\u2183\u2184\u2C00-\u2C7B\u2C7E-\u2CE4\u2CEB-\u2CEE\u2CF2\u2CF3\uA640-\uA66D"
    "\uA680-\uA69B\uA722-\uA76F\uA771-\uA787\uA78B-\uA78E\uAB70-\uABBF\uFB00-\uFB06\uFB13-\uFB17"
    "\uFF21-\uFF3A\uFF41-\uFF5A\U00010400-\U0001044F\U000104B0-\U000104D3\U000104D8-\U000104FB"
    "\U00010C80-\U00010CB2\U00010CC0-\U00010CF2\U000118A0-\U000118DF\U0001E900-\U0001E943";

// By the fingerprint of the vocabulary.
constexpr std::pair<std::string_view, std::string_view> kPublishedSplits[] = {
    {"35d493f8d1fe4223", "gpt-2"},          {"6406298d1e562bec", "mpt"},
    {"04d6ea89e47297f9", "starcoder"},      {"e6fc65e830bcb538", "refact"},
    {"eb8e00d84692f1d3", "smollm"},         {"c9fc63b765d7aadf", "falcon"},
    {"f38453adb3a081a4", "deepseek-coder"}, {"1237696174f15958", "deepseek-llm"},
    {"b9708f7a832d733e", "qwen2"},          {"e6b5fcfa1ccf75ee", "qwen2"}};
constexpr std::string_view kPhi3Fingerprint = "57f0b4620e636d10";

// Added tokens that take whitespace, in the vocabulary whose last token is `last_piece`.
struct StrippingTokens {
  std::string_view split;
  size_t first;
  size_t last;
  std::string_view last_piece;
  uint8_t flags;
};

// Phi-4 and Phi-4-mini.
constexpr StrippingTokens kStrippingTokens[] = {
    {"dbrx", 100256, 100351, "<|dummy_87|>", APRH_TOKEN_LSTRIP | APRH_TOKEN_RSTRIP},
    {"gpt-4o", 200019, 200028, "<|tag|>", APRH_TOKEN_RSTRIP}};

Step split(std::string_view pattern) {
  return {"pre_tokenizer.Split",
          {{"regex", std::string(pattern)}, {"behavior", "Isolated"}, {"invert", "false"}}};
}

Step byte_level(bool use_regex) {
  return {"pre_tokenizer.ByteLevel", {{"add_prefix_space", "false"}, {"use_regex", flag_text(use_regex)}}};
}

Step digits(bool individual) {
  return {"pre_tokenizer.Digits", {{"individual_digits", flag_text(individual)}}};
}

Step replace(std::string_view stage, std::string kind, std::string_view pattern, std::string_view content) {
  return {concat(stage, ".Replace"),
          {{std::move(kind), std::string(pattern)}, {"content", std::string(content)}}};
}

std::vector<KnownSplit> make_splits() {
  const std::string_view contraction = R"((?i:'s|'t|'re|'ve|'m|'ll|'d))";
  const std::string_view lead = R"([^\r\n\p{L}\p{N}]?)";
  const std::string_view spaces = R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";
  const auto by_letters = [&](std::string_view number) {
    return split(
        concat(contraction, '|', lead, R"(\p{L}+|)", number, R"(| ?[^\s\p{L}\p{N}]+[\r\n]*)", spaces));
  };
  const auto by_case = [&](std::string_view ending, std::string_view number) {
    const std::string_view upper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])";
    const std::string_view lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
    return split(concat(lead, upper, '*', lower, '+', ending, '|', lead, upper, '+', lower, '*', ending, '|',
                        number, R"(| ?[^\s\p{L}\p{N}]+[\r\n/]*)", spaces));
  };
  const Step nfc{"normalizer.NFC"};
  const Step bytes = byte_level(false);
  const Step gpt2 = byte_level(true);
  const Step qwen2 = by_letters(R"(\p{N})");
  const Step qwen35 =
      split(concat(contraction, '|', lead, R"([\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*)", spaces));
  const Step cl100k = by_letters(R"(\p{N}{1,3})");
  const Step o200k = by_case(concat(contraction, '?'), R"(\p{N}{1,3})");
  const Step line_end = split("[\r\n]");
  const Step asian = split("[\u4E00-\u9FA5\u0800-\u4E00\uAC00-\uD7FF]+");
  const Step deepseek3 = split(
      R"([!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|)"
      "[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+");
  // Of names with the same steps, the first is the one to write.
  return {
      {"gpt-2", {gpt2}},
      {"phi-2", {gpt2}},
      {"roberta-bpe", {gpt2}},
      {"mpt", {nfc, gpt2}},
      {"olmo", {nfc, gpt2}},
      {"smollm", {digits(true), gpt2}},
      {"starcoder", {digits(true), gpt2}},
      {"refact", {digits(true), gpt2}},
      {"command-r", {nfc, digits(true), gpt2}},
      {"qwen2", {nfc, qwen2, bytes}},
      {"deepseek-r1-qwen", {nfc, qwen2, bytes}},
      {"stablelm2", {qwen2, bytes}},
      {"qwen35", {nfc, qwen35, bytes}},
      {"llama-bpe", {cl100k, bytes}, true, true},
      {"llama3", {cl100k, bytes}, true, true},
      {"llama-v3", {cl100k, bytes}, true, true},
      // Llama 3's vocabulary without a BOS, as in SmolLM3. llama.cpp applies the merges to every word.
      {"smaug-bpe", {cl100k, bytes}, true},
      {"dbrx", {cl100k, bytes}},
      {"glm4", {cl100k, bytes}},
      {"tekken", {by_case("", R"(\p{N})"), bytes}, true, true},
      {"gpt-4o", {o200k, bytes}},
      {"llama4", {o200k, bytes}},
      {"falcon",
       {{"pre_tokenizer.Punctuation", {{"behavior", "Contiguous"}}},
        gpt2,
        digits(false),
        split("[0-9][0-9][0-9]")}},
      {"deepseek-coder",
       {line_end, split(R"(\s?\p{L}+)"), split(R"(\s?\p{P}+)"), asian, digits(true), bytes}},
      {"deepseek-llm",
       {line_end, split(concat(R"(\s?[)", kDeepSeekLetters, "]+")),
        split("\\s?[!-/:-~\uFF01-\uFF0F\uFF1A-\uFF5E\u2018-\u201F\u3000-\u3002]+"), split(R"(\s+$)"), asian,
        digits(true), bytes}},
      {"deepseek-v3",
       {split(R"(\p{N}{1,3})"), split("[\u4E00-\u9FA5\u3040-\u309F\u30A0-\u30FF]+"), deepseek3, bytes}},
  };
}

Steps splitting_steps(const Steps& steps, bool with_normalizers) {
  Steps found;
  for (const Step& step : steps) {
    // Keeping only the matches of a pattern that matches everything is another way to isolate them.
    if (step.has("regex") && step.text("regex").ends_with(R"(|\s+)") && step.has("invert") &&
        step.flag("invert") && step.has("behavior") && step.text("behavior") == "Removed") {
      found.push_back(split(step.text("regex")));
    } else if (step.name.starts_with("pre_tokenizer.") ||
               (with_normalizers && step.name.starts_with("normalizer."))) {
      found.push_back(step);
    }
  }
  return found;
}

void change_flags(Definition& definition, std::string_view piece, uint8_t set, uint8_t clear) {
  const int32_t token = definition.find(piece);
  if (token == sdk::kNoToken) return;
  uint8_t& flags = definition.description.flags[token];
  flags = (flags | APRH_TOKEN_ADDED | set) & ~clear;
}

}  // namespace

const std::vector<KnownSplit>& known_splits() {
  static const std::vector<KnownSplit> splits = make_splits();
  return splits;
}

const KnownSplit* find_split(std::string_view name) {
  const auto found = std::ranges::find(known_splits(), name, &KnownSplit::name);
  return found == known_splits().end() ? nullptr : &*found;
}

KnownSplit split_of_pattern(std::string_view pattern) { return {"", {split(pattern), byte_level(false)}}; }

bool lacks_split(const Description& description) {
  return description.algorithm.name == kByteBpe && splitting_steps(description.steps, false).empty();
}

void set_split(Description& description, const KnownSplit& split) {
  description.steps.insert(description.steps.begin(), split.steps.begin(), split.steps.end());
  if (split.ignore_merges) description.algorithm.attributes["ignore_merges"] = "true";
}

bool has_split(const Description& description, const KnownSplit& split, bool exactly) {
  return splitting_steps(description.steps, exactly) == splitting_steps(split.steps, exactly);
}

const KnownSplit* recognise_split(const Definition& definition, std::string_view fingerprint, bool exactly) {
  const Description& description = definition.description;
  if (description.algorithm.name != kByteBpe) return nullptr;
  const KnownSplit* best = find_split(published_split(fingerprint));
  if (best != nullptr && has_split(description, *best, exactly)) return best;
  best = nullptr;
  for (const KnownSplit& split : known_splits()) {
    if (!has_split(description, split, exactly)) continue;
    if (split.ignore_merges == description.algorithm.flag("ignore_merges")) return &split;
    if (best == nullptr) best = &split;
  }
  return best;
}

std::string_view published_split(std::string_view fingerprint) {
  for (const auto& [known, name] : kPublishedSplits) {
    if (known == fingerprint) return name;
  }
  return {};
}

bool is_tekken(const Description& description) {
  const std::vector<std::string>& pieces = description.pieces;
  return pieces.size() > 1000 && pieces[3] == "[INST]" && pieces[999] == "<SPECIAL_999>";
}

bool is_llama3(const Description& description) {
  const std::vector<std::string>& pieces = description.pieces;
  return pieces.size() > 128009 && pieces[128006] == "<|start_header_id|>" && pieces[128009] == "<|eot_id|>";
}

Step metaspace(std::string scheme, bool splits) {
  return {"pre_tokenizer.Metaspace",
          {{"replacement", std::string(sdk::kSpaceMark)},
           {"prepend_scheme", std::move(scheme)},
           {"split", flag_text(splits)}}};
}

void drop_prefix_space(Description& description) {
  if (description.algorithm.name != kSentencePieceBpe) return;
  std::erase_if(description.steps, [](const Step& step) {
    return step.name == "normalizer.Prepend" || step.name == "decoder.Strip";
  });
  for (Step& step : description.steps) {
    if (step.name.ends_with(".Metaspace")) step.attributes["prepend_scheme"] = "never";
  }
}

Steps sentencepiece_steps(const SentencePieceOptions& options) {
  Steps steps;
  if (!options.charsmap.empty()) {
    steps.push_back(
        {"normalizer.Precompiled", {{"precompiled_charsmap", options.charsmap}, {"longest_match", "true"}}});
  }
  if (options.remove_extra_spaces) {
    steps.push_back(replace("normalizer", "regex", " {2,}", " "));
    steps.push_back(replace("normalizer", "regex", R"(\A | \z)", ""));
  }
  if (options.add_prefix && !options.prefix_after_special) {
    steps.push_back(replace("normalizer", "string", " ", sdk::kSpaceMark));
    steps.push_back(metaspace("first", false));
  } else {
    if (options.add_prefix)
      steps.push_back({"normalizer.Prepend", {{"prepend", std::string(sdk::kSpaceMark)}}});
    steps.push_back(replace("normalizer", "string", " ", sdk::kSpaceMark));
  }
  steps.insert(
      steps.end(),
      {replace("decoder", "string", sdk::kSpaceMark, " "), {"decoder.ByteFallback"}, {"decoder.Fuse"}});
  if (options.add_prefix)
    steps.push_back({"decoder.Strip", {{"content", " "}, {"start", "1"}, {"stop", "0"}}});
  return steps;
}

Steps t5_steps(std::string charsmap) {
  return {
      {"normalizer.Precompiled", {{"precompiled_charsmap", std::move(charsmap)}}},
      {"pre_tokenizer.WhitespaceSplit"},
      metaspace("always", true),
      {"decoder.Metaspace", {{"replacement", std::string(sdk::kSpaceMark)}, {"prepend_scheme", "always"}}}};
}

Steps bert_steps(bool lowercase, bool strip_accents, bool split_chinese) {
  return {{"normalizer.BertNormalizer",
           {{"clean_text", "true"},
            {"handle_chinese_chars", flag_text(split_chinese)},
            {"strip_accents", flag_text(strip_accents)},
            {"lowercase", flag_text(lowercase)}}},
          {"pre_tokenizer.BertPreTokenizer"},
          {"decoder.WordPiece", {{"prefix", "##"}, {"cleanup", "true"}}}};
}

void complete_gguf(Definition& definition, std::string_view split_name) {
  Description& description = definition.description;
  if (description.algorithm.name == kSentencePieceBpe && definition.fingerprint() == kPhi3Fingerprint) {
    for (size_t token = definition.find("<|assistant|>"); token < description.flags.size(); ++token) {
      description.flags[token] |= kSpecial | APRH_TOKEN_RSTRIP;
    }
    change_flags(definition, "</s>", APRH_TOKEN_RSTRIP, APRH_TOKEN_SPECIAL);
  }
  for (const StrippingTokens& known : kStrippingTokens) {
    const std::vector<std::string>& pieces = description.pieces;
    if (split_name != known.split || pieces.size() != known.last + 1 || pieces.back() != known.last_piece)
      continue;
    for (size_t token = known.first; token <= known.last; ++token) {
      if ((description.flags[token] & APRH_TOKEN_ADDED) != 0) description.flags[token] |= known.flags;
    }
  }
  if (split_name == "qwen2" || split_name == "qwen35") {
    // llama.cpp's converter takes all that looks like <|this|> for a control token.
    for (const std::string_view piece : {"<|fim_prefix|>", "<|fim_middle|>", "<|fim_suffix|>", "<|fim_pad|>",
                                         "<|repo_name|>", "<|file_sep|>"}) {
      change_flags(definition, piece, 0, APRH_TOKEN_SPECIAL);
    }
    // Qwen's generation_config.json lists it.
    const int32_t end = definition.find("<|endoftext|>");
    if (end != sdk::kNoToken) definition.stop_tokens.push_back(end);
  }
  for (const int32_t token : turn_ends(definition)) {
    definition.description.flags[token] |= kSpecial;
    definition.stop_tokens.push_back(token);
  }
}

}  // namespace aprhost::tokenizer
