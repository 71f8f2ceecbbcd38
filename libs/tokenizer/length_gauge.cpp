// The text is encoded in chunks. A cut changes only the tokens next to it, and each chunk gives up an
// allowance for that. All of it is taken as a template's text, where a special token counts as one and not as
// its letters.
#include "libs/tokenizer/length_gauge.hpp"

#include <algorithm>

#include "aprhost/sdk/utf8.hpp"
#include "libs/jinja/unicode.hpp"
#include "libs/tokenizer/definition.hpp"

namespace aprhost::tokenizer {
namespace {

constexpr size_t kChunkBytes = 32 << 10;
constexpr size_t kTokensPerCut = 32;
// Prose and code have about four, so a prompt that fits is rarely encoded twice.
constexpr size_t kUsualBytesPerToken = 6;

bool has_token_that_takes_whitespace(const Vocabulary& vocabulary) {
  return std::ranges::any_of(vocabulary.definition->description.flags, [](uint8_t flags) {
    return (flags & (APRH_TOKEN_LSTRIP | APRH_TOKEN_RSTRIP)) != 0;
  });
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
  size_t done = 0;
  while (text.size() - done >= kChunkBytes && least_tokens_ <= enough_tokens_) {
    std::string_view chunk = text.substr(done, kChunkBytes);
    chunk = chunk.substr(0, sdk::valid_utf8_bytes(chunk));
    if (chunk.empty()) break;  // Encoding the whole text reports that.
    done += chunk.size();
    const size_t count = vocabulary_.tokenizer.encode(trims ? without_outer_whitespace(chunk) : chunk).size();
    least_tokens_ += count - std::min(count, kTokensPerCut);
  }
  return done;
}

}  // namespace aprhost::tokenizer
