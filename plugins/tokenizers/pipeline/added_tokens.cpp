#include "plugins/tokenizers/pipeline/added_tokens.hpp"

#include <algorithm>

#include "aprhost/sdk/utf8.hpp"
#include "plugins/tokenizers/pipeline/unicode.hpp"

namespace aprhost::tokenizers {
namespace {

bool is_markup(std::string_view piece) {
  constexpr char32_t kSpaceMark = 0x2581;
  if (sdk::character_at(piece, 0).bytes == piece.size()) return false;
  for (size_t offset = 0; offset < piece.size();) {
    const sdk::Character character = sdk::character_at(piece, offset);
    if (character.code != kSpaceMark && (is_punctuation(character.code) || is_symbol(character.code)))
      return true;
    offset += character.bytes;
  }
  return false;
}

uint32_t last_origin(std::string_view piece, uint8_t flags, bool ordinary) {
  if (skip_whitespace(piece, 0) == piece.size()) return APRH_ORIGIN_MESSAGE;
  if ((flags & APRH_TOKEN_SPECIAL) != 0) return APRH_ORIGIN_TEMPLATE;
  return !ordinary && is_markup(piece) ? APRH_ORIGIN_ASSISTANT : APRH_ORIGIN_MESSAGE;
}

bool touches_word(std::string_view text, size_t begin, size_t end) {
  return (begin > 0 &&
          is_word_character(sdk::character_at(text, sdk::previous_character(text, begin)).code)) ||
         (end < text.size() && is_word_character(sdk::character_at(text, end).code));
}

// The first span that overlaps [begin, end) and whose origin is past `origin`, or null.
const aprh_text_span* forbidding_span(std::span<const aprh_text_span> spans, size_t begin, size_t end,
                                      uint32_t origin) {
  auto span = std::ranges::upper_bound(spans, begin, {}, &aprh_text_span::end);
  for (; span != spans.end() && span->begin < end; ++span) {
    if (span->origin > origin) return &*span;
  }
  return nullptr;
}

bool leaves_its_span(std::span<const aprh_text_span> spans, size_t begin, size_t end) {
  const auto span = std::ranges::upper_bound(spans, begin, {}, &aprh_text_span::end);
  return span != spans.end() && span->begin <= begin && span->end < end;
}

}  // namespace

AddedTokens::AddedTokens(const sdk::TokenizerDescription& description, const Normalizer* normalizer) {
  for (int32_t token = 0; token < std::ssize(description.pieces); ++token) {
    const uint8_t flags = description.flags[token];
    if ((flags & APRH_TOKEN_ADDED) == 0 || ((flags & APRH_TOKEN_NORMALIZED) != 0) != (normalizer != nullptr))
      continue;
    const std::string& piece = description.pieces[token];
    std::string storage;
    const std::string_view text = normalizer == nullptr || (flags & APRH_TOKEN_VERBATIM) != 0
                                      ? piece
                                      : normalizer->apply(piece, storage);
    if (text.empty()) continue;
    trie_.insert(text, token);
    rules_[token] = {flags,
                     last_origin(piece, flags, std::ranges::binary_search(description.ordinary, token)),
                     text.ends_with(piece) ? text.size() - piece.size() : 0, is_markup(piece)};
    guarded_ |= rules_[token].last_origin != APRH_ORIGIN_MESSAGE || rules_[token].has_signs;
  }
}

std::vector<AddedTokens::Match> AddedTokens::find(std::string_view text,
                                                  std::span<const aprh_text_span> spans) const {
  std::vector<Match> matches;
  size_t taken = 0;
  for (size_t offset = empty() ? text.size() : 0; offset < text.size();) {
    Match match{offset, ++offset, sdk::kNoToken};
    if (!trie_.may_start_with(text[match.begin])) continue;
    trie_.for_each_prefix(text.substr(match.begin), [&](int32_t token, size_t byte_count) {
      match = {match.begin, match.begin + byte_count, token};
    });
    if (match.token == sdk::kNoToken) continue;
    offset = match.end;
    const Rule& rule = rules_.at(match.token);
    if (const auto* span =
            forbidding_span(spans, match.begin + rule.prefix_bytes, match.end, rule.last_origin)) {
      // A message that ends in half a token must not hide one of the template's.
      offset = span->begin > match.begin ? match.begin + 1 : std::min<size_t>(match.end, span->end);
      continue;
    }
    if (rule.has_signs && rule.last_origin == APRH_ORIGIN_MESSAGE &&
        leaves_its_span(spans, match.begin, match.end)) {
      offset = match.begin + 1;  // Nor may it hide one with an ordinary token.
      continue;
    }
    if ((rule.flags & APRH_TOKEN_SINGLE_WORD) != 0 && touches_word(text, match.begin, match.end)) continue;
    if ((rule.flags & APRH_TOKEN_LSTRIP) != 0 && match.begin > taken) {
      match.begin = taken + skip_whitespace_back(text.substr(taken), match.begin - taken);
    }
    if ((rule.flags & APRH_TOKEN_RSTRIP) != 0) match.end = skip_whitespace(text, std::max(match.end, taken));
    taken = match.end;
    matches.push_back(match);
  }
  return matches;
}

}  // namespace aprhost::tokenizers
