// Prefixes of the text are encoded, each twice as long as the last. A prefix has only one cut, and what came
// before it is read as in the whole text. All of it is taken as a template's, where a special token counts as
// one and not as its letters.
#include "libs/tokenizer/length_gauge.hpp"

#include <algorithm>

#include "aprhost/sdk/utf8.hpp"
#include "libs/jinja/unicode.hpp"
#include "libs/tokenizer/definition.hpp"

namespace aprhost::tokenizer {
namespace {

constexpr size_t kTokensPerCut = 32;  // For merges that a cut sets off further away.
// Prose and code have about four, so a prompt that fits is rarely encoded twice.
constexpr size_t kUsualBytesPerToken = 6;

bool may_drop_any_length(const sdk::Step& step) {
  if (!step.has("regex")) return false;
  return step.name == "normalizer.Replace" ||
         (step.name == "pre_tokenizer.Split" && step.text("behavior") == "Removed" && !step.flag("invert"));
}

// Not if later text can undo any number of tokens. In WordPiece, one more character can make a whole word
// unknown. A pattern can drop all that lies between two marks. A plugin's own algorithm can do anything.
bool is_bounded_by_prefixes(const sdk::TokenizerDescription& description) {
  const std::string_view name = description.algorithm.name;
  return (name == kByteBpe || name == kSentencePieceBpe || name == kUnigram) &&
         std::ranges::none_of(description.steps, may_drop_any_length);
}

bool drops_whitespace_before_tokens(const sdk::TokenizerDescription& description) {
  return std::ranges::count(description.steps, "normalizer.Strip", &sdk::Step::name) != 0 ||
         std::ranges::any_of(description.flags,
                             [](uint8_t flags) { return (flags & APRH_TOKEN_LSTRIP) != 0; });
}

// Up to the first run of whitespace that reaches into the last `tail_bytes`, or ends just before them.
std::string_view before_last_whitespace(std::string_view text, size_t tail_bytes) {
  size_t end = text.size();
  for (size_t start = text.size(); start > 0;) {
    if (jinja::is_space(jinja::read_character_before(text, start))) {
      end = start;
    } else if (text.size() - start > tail_bytes) {
      break;
    }
  }
  return text.substr(0, end);
}

// Any text that starts with `prefix` has more tokens than this.
size_t least_tokens_with(const Vocabulary& vocabulary, std::string_view prefix) {
  const sdk::TokenizerDescription& description = vocabulary.definition->description;
  if (!is_bounded_by_prefixes(description)) return 0;
  // The cut can shatter the longest token into its bytes.
  size_t longest = 0;
  for (const std::string& piece : description.pieces) longest = std::max(longest, piece.size());
  prefix = prefix.substr(0, sdk::valid_utf8_bytes(prefix));
  if (drops_whitespace_before_tokens(description)) prefix = before_last_whitespace(prefix, longest);
  const size_t count = vocabulary.tokenizer.encode(prefix).size();
  return count - std::min(count, longest + kTokensPerCut);
}

}  // namespace

size_t far_past(size_t max_tokens) {
  const size_t margin = max_tokens / 4 + 1024;
  return max_tokens + std::min(margin, SIZE_MAX - max_tokens);
}

LengthGauge::LengthGauge(const Vocabulary& vocabulary, size_t max_tokens)
    : vocabulary_(vocabulary),
      enough_tokens_(far_past(max_tokens)),
      prefix_bytes_(std::min(enough_tokens_, SIZE_MAX / kUsualBytesPerToken) * kUsualBytesPerToken) {}

bool LengthGauge::is_far_over(std::string_view written, std::string_view more) {
  for (; least_tokens_ <= enough_tokens_ && prefix_bytes_ < written.size() + more.size();
       prefix_bytes_ *= 2) {
    std::string prefix(written.substr(0, prefix_bytes_));
    prefix += more.substr(0, prefix_bytes_ - prefix.size());
    least_tokens_ = least_tokens_with(vocabulary_, prefix);
  }
  return least_tokens_ > enough_tokens_;
}

}  // namespace aprhost::tokenizer
