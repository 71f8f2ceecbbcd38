#include "core/plugin_gaps.hpp"

#include <algorithm>
#include <cctype>
#include <map>

#include "aprhost/sdk/pieces.hpp"
#include "aprhost/sdk/tokenizer.hpp"
#include "aprhost/sdk/utf8.hpp"

namespace aprhost::core {
namespace {

// Control bytes, a hieroglyph and an unassigned character. A vocabulary that has gaps lacks one of these.
constexpr std::string_view kRareCharacters = "\x01\x04\x06\x13\x14\x16\x1D\U00013000\U00040000";
constexpr size_t kMaxTriedTokens = 32;

std::vector<std::string_view> split_characters(std::string_view text) {
  std::vector<std::string_view> characters;
  for (size_t offset = 0; offset < text.size(); offset += characters.back().size())
    characters.push_back(text.substr(offset, sdk::character_at(text, offset).bytes));
  return characters;
}

// Some ordinary tokens that have signs, which any character outside ASCII may be.
std::string likely_markup(const sdk::TokenizerDescription& description) {
  std::string text;
  size_t counts[2] = {};  // Without ASCII's signs, and with them.
  for (const Token token : description.ordinary) {
    const std::string& piece = description.pieces[token];
    const bool has_sign = std::ranges::any_of(piece, [](uint8_t byte) { return std::ispunct(byte) != 0; });
    if (sdk::character_at(piece, 0).bytes != piece.size() && ++counts[has_sign] <= kMaxTriedTokens)
      text += ' ' + piece;
  }
  return text;
}

// Markup is found in an assistant's text by any plugin, so that shows what a message should have given.
std::optional<Token> find_missed(const PluginGaps::Calls& plugin, std::span<const Token> ordinary,
                                 std::string_view text, const EncodeOptions& options,
                                 std::span<const Token> tokens) {
  std::vector<TextSpan> spans(options.spans.begin(), options.spans.end());
  for (TextSpan& span : spans) span.origin = std::min(span.origin, Origin::kAssistant);
  std::map<Token, int64_t> surplus;
  for (const Token token : tokens) ++surplus[token];
  for (const Token token : plugin.encode(text, {options.add_special, spans})) {
    if (std::ranges::binary_search(ordinary, token) && --surplus[token] < 0) return token;
  }
  return std::nullopt;
}

// A character is lost if it does not come back from the text's tokens, and alone gives nothing or the unknown
// token. Whitespace is left out, since many tokenizers only split at it.
std::string find_lost(const PluginGaps::Calls& plugin, const sdk::TokenizerDescription& description,
                      std::string_view text, std::span<const Token> tokens) {
  constexpr std::string_view kBlanks = " \t\r\n";
  const int64_t unknown = description.algorithm.has("unk_id") ? description.algorithm.integer("unk_id") : -1;
  const std::string decoded = plugin.decode(tokens);
  std::map<std::string_view, bool> is_lost;
  for (const std::string_view character : split_characters(decoded)) is_lost[character] = false;
  for (const std::string_view blank : split_characters(kBlanks)) is_lost[blank] = false;
  std::string lost;
  for (const std::string_view character : split_characters(text)) {
    const auto [entry, is_new] = is_lost.try_emplace(character);
    if (is_new) {
      const std::vector<Token> own = plugin.encode(character, {});
      const std::string back = sdk::replace_all(plugin.decode(own), "\uFFFD", "");
      entry->second =
          std::ranges::count(own, unknown) != 0 || back.find_first_not_of(kBlanks) == std::string::npos;
    }
    if (entry->second) lost += character;
  }
  return lost;
}

}  // namespace

std::optional<Token> PluginGaps::missed_ordinary(const Calls& plugin,
                                                 const sdk::TokenizerDescription& description,
                                                 std::string_view text, const EncodeOptions& options,
                                                 std::span<const Token> tokens) const {
  const std::vector<Token>& ordinary = description.ordinary;
  if (ordinary.empty() || std::ranges::count(options.spans, Origin::kMessage, &TextSpan::origin) == 0)
    return std::nullopt;
  std::call_once(ordinary_tried_, [&] {
    const std::string trial = likely_markup(description);
    const TextSpan whole{0, trial.size(), Origin::kMessage};
    const EncodeOptions as_message{.spans = {&whole, 1}};
    ignores_ordinary_ =
        find_missed(plugin, ordinary, trial, as_message, plugin.encode(trial, as_message)).has_value();
  });
  return ignores_ordinary_ ? find_missed(plugin, ordinary, text, options, tokens) : std::nullopt;
}

std::string PluginGaps::unreported_loss(const Calls& plugin, const sdk::TokenizerDescription& description,
                                        std::string_view text, std::span<const Token> tokens) const {
  std::call_once(loss_tried_, [&] {
    try {
      std::string reported;
      const std::vector<Token> trial = plugin.encode(kRareCharacters, {.lost = &reported});
      hides_loss_ = reported.empty() && !find_lost(plugin, description, kRareCharacters, trial).empty();
    } catch (const sdk::Error&) {
      hides_loss_ = false;  // It refuses what it cannot spell.
    }
  });
  return hides_loss_ ? find_lost(plugin, description, text, tokens) : std::string();
}

}  // namespace aprhost::core
