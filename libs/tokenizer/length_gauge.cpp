// The text is encoded in chunks. A cut changes only the tokens near it, so those are not counted. All of the
// text is taken as a template's, where a special token counts as one and not as its letters.
#include "libs/tokenizer/length_gauge.hpp"

#include <algorithm>
#include <ranges>

#include "aprhost/sdk/utf8.hpp"
#include "libs/jinja/unicode.hpp"
#include "libs/tokenizer/definition.hpp"

namespace aprhost::tokenizer {
namespace {

constexpr size_t kChunkBytes = 32 << 10;
constexpr size_t kTokensPerCut = 32;  // For merges that a cut sets off further away.
// Prose and code have about four, so a prompt that fits is rarely encoded twice.
constexpr size_t kUsualBytesPerToken = 6;

bool has_token_that_takes_whitespace(const Vocabulary& vocabulary) {
  return std::ranges::any_of(vocabulary.definition->description.flags, [](uint8_t flags) {
    return (flags & (APRH_TOKEN_LSTRIP | APRH_TOKEN_RSTRIP)) != 0;
  });
}

// A cut can shatter the longest token, and a byte of it may decode to the three of U+FFFD.
size_t bytes_near_cut(const Vocabulary& vocabulary) {
  size_t longest = 0;
  for (const std::string& piece : vocabulary.definition->description.pieces)
    longest = std::max(longest, piece.size());
  return sdk::kReplacementCharacter.size() * longest;
}

// How many tokens from the first on it takes to spell that many bytes.
template <class Tokens>
size_t count_covering(const core::Tokenizer& tokenizer, const Tokens& tokens, size_t byte_count) {
  size_t count = 0;
  size_t covered = 0;
  for (auto token = tokens.begin(); token != tokens.end() && covered < byte_count; ++token, ++count)
    covered += tokenizer.decode({&*token, 1}).size();
  return count;
}

std::string_view without_outer_whitespace(std::string_view text) {
  for (size_t next = 0; !text.empty() && jinja::is_space(jinja::read_character(text, next)); next = 0)
    text.remove_prefix(next);
  for (size_t end = text.size(); !text.empty() && jinja::is_space(jinja::read_character_before(text, end));)
    text = text.substr(0, end);
  return text;
}

}  // namespace

size_t far_past(size_t max_tokens) {
  const size_t margin = max_tokens / 4 + 1024;
  return max_tokens + std::min(margin, SIZE_MAX - max_tokens);
}

LengthGauge::LengthGauge(const Vocabulary& vocabulary, size_t max_tokens)
    : vocabulary_(vocabulary), enough_tokens_(far_past(max_tokens)) {}

bool LengthGauge::is_far_over(std::string_view written, std::string_view more) {
  if ((written.size() + more.size()) / kUsualBytesPerToken <= enough_tokens_) return false;
  counted_bytes_ += count_chunks(written.substr(counted_bytes_));
  // The last bytes of `written` then stay uncounted, which only lowers the bound.
  if (const size_t bytes = count_chunks(more); bytes != 0) counted_bytes_ = written.size() + bytes;
  return least_tokens_ > enough_tokens_;
}

size_t LengthGauge::count_chunks(std::string_view text) {
  if (text.size() < kChunkBytes) return 0;
  // Such a token in one chunk can take any number of chunks of whitespace.
  const bool trims = has_token_that_takes_whitespace(vocabulary_);
  const size_t edge_bytes = bytes_near_cut(vocabulary_);
  const core::Tokenizer& tokenizer = vocabulary_.tokenizer;
  size_t done = 0;
  while (text.size() - done >= kChunkBytes && least_tokens_ <= enough_tokens_) {
    std::string_view chunk = text.substr(done, kChunkBytes);
    chunk = chunk.substr(0, sdk::valid_utf8_bytes(chunk));
    if (chunk.empty()) break;  // Encoding the whole text reports that.
    done += chunk.size();
    const std::vector<core::Token> tokens = tokenizer.encode(trims ? without_outer_whitespace(chunk) : chunk);
    const size_t doubtful = kTokensPerCut + count_covering(tokenizer, tokens, edge_bytes) +
                            count_covering(tokenizer, std::views::reverse(tokens), edge_bytes);
    least_tokens_ += tokens.size() - std::min(tokens.size(), doubtful);
  }
  return done;
}

}  // namespace aprhost::tokenizer
