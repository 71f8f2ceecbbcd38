#include "libs/tokenizer/markers.hpp"

#include <algorithm>

#include "aprhost/sdk/text.hpp"
#include "aprhost/sdk/utf8.hpp"
#include "libs/tokenizer/building.hpp"

namespace aprhost::tokenizer {
namespace {

// How a tag goes on after its "<", "</", "[" or "[/". These are parts of a reply, which parsers look for.
constexpr std::string_view kReplyTags[] = {"think", "tool_", "tools>", "function", "parameter", "arg_"};
// These mark turns, media, gaps to fill and modes, or are kept free for a fine-tune to do so.
constexpr std::string_view kSteeringTags[] = {
    "start_of_", "end_of_",  "unused",      "control_",  "SPECIAL_", "extra_id_",      "fim_",
    "image_",    "audio_",   "mask>",       "2mass>",    "pad>",     "bos>",           "eos>",
    "unk>",      "@BOS@]",   "multimodal]", "toxicity=", "INST]",    "SYSTEM_PROMPT]", "AVAILABLE_TOOLS]",
    "TOOL_",     "CALL_ID]", "ARGS]",       "THINK]",    "IMG",      "PREFIX]",        "MIDDLE]",
    "SUFFIX]"};

// Tags of these names, or with these words in them, mark speakers, reasoning, tools and media in some models.
// None of the HTML tags in Gemma's vocabulary is among them.
constexpr std::string_view kSteeringNames[] = {
    "user", "human",       "assistant", "bot",      "model",  "system", "sys",    "developer",
    "role", "observation", "answer",    "response", "result", "search", "escape", "turn",
    "sop",  "eop",         "gmask",     "image",    "用户",   "ai"};
constexpr std::string_view kSteeringWords[] = {"think",     "thought",  "reasoning", "tool",
                                               "function_", "reserved", "_turn",     "vision_"};

constexpr std::string_view kTurnEnds[] = {
    "<|im_end|>",       "<|eot_id|>",    "<|eom_id|>",         "<|eot|>",
    "<|eom|>",          "<end_of_turn>", "<|end_of_turn|>",    "<|END_OF_TURN_TOKEN|>",
    "<|EOT|>",          "[|endofturn|]", "<end_of_utterance>", "<turn|>",
    "<|tool_response>", "<|call|>",      "<|return|>",         "<\uFF5Cend\u2581of\u2581sentence\uFF5C>"};

bool is_tag(std::string_view piece) {
  return piece.size() > 2 &&
         ((piece.front() == '<' && piece.back() == '>') || (piece.front() == '[' && piece.back() == ']'));
}

bool is_tag_among(std::string_view piece, std::span<const std::string_view> names) {
  if (!is_tag(piece)) return false;
  piece.remove_prefix(piece[1] == '/' ? 2 : 1);
  return std::ranges::any_of(names, [&](std::string_view name) { return piece.starts_with(name); });
}

// A bar inside a bracket, as in <|user|> and <turn|>, is the custom for a spelling that text never has.
bool steers(std::string_view piece) {
  if (!is_tag(piece) || piece.size() < 4) return false;
  const std::string_view inside = piece.substr(1, piece.size() - 2);
  for (const std::string_view bar : {"|", "\uFF5C"}) {
    if (inside.starts_with(bar) || inside.ends_with(bar)) return true;
  }
  return is_tag_among(piece, kSteeringTags) || is_tag_among(piece, kReplyTags);
}

// A guess by meaning, which is enough to keep a token out of a user's text but not to change its type.
bool is_named_to_steer(std::string_view piece) {
  constexpr std::string_view kBrackets = "<>[]/";
  if (!piece.starts_with('<') && !piece.starts_with('[') && !piece.starts_with("\u25C1")) return false;
  std::string name = sdk::lower_case(piece);
  std::erase_if(name, [&](char c) { return kBrackets.find(c) != std::string_view::npos; });
  return std::ranges::count(kSteeringNames, name) != 0 ||
         std::ranges::any_of(kSteeringWords,
                             [&](std::string_view word) { return name.find(word) != std::string::npos; });
}

bool is_one_character(std::string_view piece) { return sdk::character_at(piece, 0).bytes == piece.size(); }

bool is_spacing(std::string_view piece) {
  return sdk::replace_all(piece, sdk::kSpaceMark, "").find_first_not_of(" \t\r\n") == std::string::npos;
}

bool is_plain_word(std::string_view piece) {
  return std::ranges::all_of(piece,
                             [](unsigned char byte) { return std::isalnum(byte) != 0 || byte == ' '; });
}

bool is_like_text(std::string_view piece) {
  return is_one_character(piece) || is_spacing(piece) || is_plain_word(piece);
}

bool templates_write(const Definition& definition, std::string_view piece) {
  return std::ranges::any_of(definition.chat_templates, [&](const auto& named) {
    return named.second.find(piece) != std::string::npos;
  });
}

std::vector<bool> merge_results(const Description& description) {
  std::vector<bool> merged(description.pieces.size());
  for (const aprh_merge& merge : description.merges) merged[merge.result] = true;
  return merged;
}

// SentencePiece numbers its control and user-defined symbols first, and then the bytes. Zero without bytes.
size_t symbol_count(const Description& description) {
  if (description.algorithm.name != kSentencePieceBpe) return 0;
  const std::vector<std::string>& pieces = description.pieces;
  const auto first = std::ranges::find(pieces, "<0x00>");
  const size_t count = first - pieces.begin();
  // A vocabulary from another trainer may have its bytes after its characters.
  return first == pieces.end() || std::find(pieces.begin(), first, sdk::kSpaceMark) != first ? 0 : count;
}

// `chosen(token)` is asked of each token that is only learned. No merge makes these afterwards.
template <class Predicate>
void make_added(Description& description, Predicate&& chosen) {
  const bool bytes = description.algorithm.name == kByteBpe;
  std::vector<bool> changed(description.pieces.size());
  for (size_t token = 0; token < changed.size(); ++token) {
    if (description.flags[token] != APRH_TOKEN_LEARNED || !chosen(token)) continue;
    const std::string& piece = description.pieces[token];
    const bool control = steers(piece) || (is_tag(piece) && (bytes || token < 3));
    description.flags[token] |=
        control && !is_tag_among(piece, kReplyTags) ? kSpecial : uint8_t{APRH_TOKEN_ADDED};
    changed[token] = true;
  }
  std::erase_if(description.merges, [&](const aprh_merge& merge) { return changed[merge.result]; });
}

}  // namespace

bool is_control(const Description& description, int32_t token) {
  return (description.flags[token] & APRH_TOKEN_ADDED) != 0 &&
         !std::ranges::binary_search(description.ordinary, token);
}

std::vector<int32_t> ordinary_tokens(const Definition& definition, std::string_view rendered) {
  const Description& description = definition.description;
  std::vector<int32_t> tokens;
  for (int32_t token = 0; token < std::ssize(description.flags); ++token) {
    if ((description.flags[token] & kSpecial) != APRH_TOKEN_ADDED) continue;
    const std::string& piece = description.pieces[token];
    const bool has_role = std::ranges::any_of(definition.special_tokens,
                                              [&](const auto& role) { return role.second == piece; });
    if (has_role || steers(piece) || is_named_to_steer(piece) ||
        std::ranges::binary_search(definition.stop_tokens, token))
      continue;
    const bool is_used = templates_write(definition, piece) || rendered.find(piece) != std::string::npos;
    if (!is_used || is_like_text(piece)) tokens.push_back(token);
  }
  return tokens;
}

bool may_end_turn(const Description& description, int32_t token) {
  const std::string& piece = description.pieces[token];
  if (is_spacing(piece) || is_tag_among(piece, kReplyTags)) return false;
  // A stale id can make a character such as # special.
  return (description.flags[token] & (APRH_TOKEN_SPECIAL | APRH_TOKEN_LEARNED)) == APRH_TOKEN_SPECIAL ||
         !is_like_text(piece);
}

bool only_ends_channel(const Definition& definition, int32_t token) {
  return token != sdk::kNoToken && definition.description.pieces[token] == "<|end|>" &&
         (definition.find("<|return|>") != sdk::kNoToken || definition.find("<|flush|>") != sdk::kNoToken);
}

std::vector<int32_t> turn_ends(const Definition& definition) {
  std::vector<int32_t> tokens;
  const auto usual = definition.chat_templates.find("default");
  if (usual == definition.chat_templates.end()) return tokens;
  const auto written = [&](std::string_view piece) {
    return usual->second.find(piece) != std::string::npos ? definition.find(piece) : sdk::kNoToken;
  };
  for (const std::string_view piece : kTurnEnds) tokens.push_back(written(piece));
  if (const int32_t end = written("<|end|>"); !only_ends_channel(definition, end)) tokens.push_back(end);
  std::erase(tokens, sdk::kNoToken);
  // Some vocabularies have these as text, and </s> is also HTML.
  for (const std::string_view piece : {"</s>", "<|endoftext|>", "<|end_of_text|>"}) {
    const int32_t token = written(piece);
    if (token != sdk::kNoToken && (definition.description.flags[token] & APRH_TOKEN_SPECIAL) != 0)
      tokens.push_back(token);
  }
  return tokens;
}

void find_added_tokens(Description& description) {
  const std::vector<std::string>& pieces = description.pieces;
  const std::vector<bool> merged = merge_results(description);
  if (description.algorithm.name == kByteBpe) {
    // Training numbers the bytes, and then what each merge makes.
    const size_t first = std::ranges::find(merged, true) - merged.begin();
    const size_t end = merged.rend() - std::find(merged.rbegin(), merged.rend(), true);
    make_added(description, [&](size_t token) {
      const bool is_past_training = end != 0 && token >= std::max<size_t>(end, 256);
      if (is_past_training || is_one_character(pieces[token])) return is_past_training;
      return token < first || (token >= end && is_tag(pieces[token]));
    });
  } else if (description.algorithm.name == kSentencePieceBpe) {
    // Single characters come last in training, so more symbols may follow those.
    const size_t symbols = symbol_count(description);
    size_t tail = pieces.size();
    while (tail > 0 && (pieces[tail - 1].empty() || is_tag(pieces[tail - 1]) || is_spacing(pieces[tail - 1])))
      --tail;
    make_added(description, [&](size_t token) {
      if (token < symbols) return true;
      return !is_one_character(pieces[token]) && !sdk::fallback_byte(pieces[token]) &&
             (!merged[token] || token >= tail);
    });
  }
}

void find_mistyped_tokens(Definition& definition, bool all_symbols) {
  Description& description = definition.description;
  if (description.merges.empty()) return;
  const std::vector<bool> merged = merge_results(description);
  const size_t symbols = symbol_count(description);
  const auto is_marker = [&](size_t token) {
    const std::string& piece = description.pieces[token];
    return description.flags[token] == APRH_TOKEN_LEARNED && steers(piece) &&
           templates_write(definition, piece);
  };
  for (size_t token = 0; token < symbols && !all_symbols; ++token) all_symbols = is_marker(token);
  make_added(description, [&](size_t token) {
    return token < symbols ? all_symbols : !merged[token] && is_marker(token);
  });
}

}  // namespace aprhost::tokenizer
