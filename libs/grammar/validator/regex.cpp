#include "libs/grammar/validator/regex.hpp"

// With narrower units a compiled pattern may have 64 KiB, which ^(\S+\s+){0,499}\S+$ already passes.
#define PCRE2_CODE_UNIT_WIDTH 32
#include <pcre2.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <new>
#include <string>
#include <vector>

#include "aprhost/sdk/utf8.hpp"

namespace aprhost::grammar::validation {
namespace {

constexpr size_t kMaxCodeBytes = size_t{16} << 20;
constexpr uint32_t kMaxSearchKib = 64 << 10;

// ECMAScript's \s and \S, as the inside of a class.
constexpr std::string_view kSpaces =
    R"(\t-\r\x20\xA0\u1680\u2000-\u200A\u2028\u2029\u202F\u205F\u3000\uFEFF)";
constexpr std::string_view kNonSpaces =
    R"(\x00-\x08\x0E-\x1F\x21-\x9F\xA1-\u167F\u1681-\u1FFF\u200B-\u2027\u202A-\u202E\u2030-\u205E)"
    R"(\u2060-\u2FFF\u3001-\uFEFE\uFF00-\u{10FFFF})";

// PCRE2 knows only the short names.
constexpr std::pair<std::string_view, std::string_view> kCategoryNames[] = {{"{Letter}", "{L}"},
                                                                            {"{Lowercase_Letter}", "{Ll}"},
                                                                            {"{Uppercase_Letter}", "{Lu}"},
                                                                            {"{Mark}", "{M}"},
                                                                            {"{Number}", "{N}"},
                                                                            {"{Decimal_Number}", "{Nd}"},
                                                                            {"{digit}", "{Nd}"},
                                                                            {"{Punctuation}", "{P}"},
                                                                            {"{Symbol}", "{S}"},
                                                                            {"{Separator}", "{Z}"}};

// Respells what PCRE2 would read in another way.
class Respelling {
 public:
  explicit Respelling(std::string_view source) : rest_(source) {
    while (!rest_.empty()) {
      if (take("[")) {
        character_class();
      } else if (take(".")) {
        text += R"([^\n\r\u2028\u2029])";
      } else if (take("\\s")) {
        text += sdk::concat('[', kSpaces, ']');
      } else if (take("\\S")) {
        text += sdk::concat("[^", kSpaces, ']');
      } else if (take("\\Z")) {
        text += "\\z";
      } else {
        if (rest_.starts_with('{')) note_count();
        character();
      }
    }
  }

  std::string text;
  uint64_t largest_count = 0;
  uint64_t longest_class_bytes = 0;

 private:
  bool take(std::string_view start) {
    if (!rest_.starts_with(start)) return false;
    rest_.remove_prefix(start.size());
    return true;
  }

  void copy(size_t count) {
    text += rest_.substr(0, count);
    rest_.remove_prefix(std::min(count, rest_.size()));
  }

  void note_count() {
    if (rest_.starts_with("{,"))
      sdk::fail(sdk::Status::kBadArgument, "validators disagree on {,n}; write {0,n}");
    uint16_t count = 0;
    std::from_chars(rest_.data() + 1, rest_.data() + rest_.size(), count);
    largest_count = std::max<uint64_t>(largest_count, count);
  }

  bool at_named_class(size_t offset) const {
    return rest_.size() > offset + 1 && rest_[offset] == '\\' &&
           std::string_view("dDwWsSpP").find(rest_[offset + 1]) != std::string_view::npos;
  }

  // The value of a \uXXXX there, or zero.
  uint32_t code_unit(size_t offset) const {
    if (rest_.size() < offset + 6 || rest_.substr(offset, 2) != "\\u") return 0;
    uint32_t unit = 0;
    std::from_chars(rest_.data() + offset + 2, rest_.data() + offset + 6, unit, 16);
    return unit;
  }

  void character() {
    if (code_unit(0) >> 10 == 0xD800 >> 10 && code_unit(6) >> 10 == 0xDC00 >> 10) {
      const uint32_t code = 0x10000 + ((code_unit(0) & 0x3FF) << 10) + (code_unit(6) & 0x3FF);
      char digits[8];
      text += "\\u{" + std::string(digits, std::to_chars(digits, std::end(digits), code, 16).ptr) + "}";
      rest_.remove_prefix(12);
    } else if (take("\\v")) {
      text += "\\x0B";
    } else if (rest_.starts_with("\\p{") || rest_.starts_with("\\P{")) {
      copy(2);
      for (const auto& [name, short_name] : kCategoryNames) {
        if (!take(name)) continue;
        text += short_name;
        return;
      }
      copy(std::min(rest_.find('}'), rest_.size()) + 1);
    } else if (rest_.starts_with("\\x{")) {
      rest_.remove_prefix(2);
      text += "\\u";
    } else {
      copy(rest_[0] == '\\' ? 2 : 1);
    }
  }

  // A hyphen beside a named class is a hyphen, and there are no POSIX classes.
  void character_class() {
    const size_t start = rest_.size();
    text += take("^") ? "[^" : "[";
    while (!rest_.empty() && rest_[0] != ']') {
      const bool is_named = at_named_class(0);
      if (take("\\s")) {
        text += kSpaces;
      } else if (take("\\S")) {
        text += kNonSpaces;
      } else {
        const bool is_special = std::string_view("[.:=").find(rest_[0]) != std::string_view::npos;
        if (is_special || (rest_[0] == '-' && at_named_class(1))) text += '\\';
        character();
      }
      if (is_named && take("-")) text += "\\-";
    }
    longest_class_bytes = std::max(longest_class_bytes, start - rest_.size());
    copy(1);
  }

  std::string_view rest_;
};

template <class Type>
std::unique_ptr<Type, void (*)(Type*)> owned(Type* pointer, void (*release)(Type*)) {
  if (pointer == nullptr) throw std::bad_alloc();
  return {pointer, release};
}

std::string pcre_message(int code) {
  PCRE2_UCHAR message[160];
  return {message, message + std::max(pcre2_get_error_message(code, message, std::size(message)), 0)};
}

// With a zero after them, so that there is always a pointer.
std::vector<PCRE2_UCHAR> code_points(std::string_view text) {
  std::vector<PCRE2_UCHAR> codes;
  for (size_t offset = 0; offset < text.size();) {
    const sdk::Character character = sdk::character_at(text, offset);
    codes.push_back(character.code);
    offset += character.bytes;
  }
  codes.push_back(0);
  return codes;
}

// Counted groups are written out, so a short pattern can ask for gigabytes.
void* allocate_code(size_t bytes, void*) { return bytes > kMaxCodeBytes ? nullptr : std::malloc(bytes); }
void free_code(void* block, void*) { std::free(block); }

// PCRE2's own limit starts anew at each offset and does not count the characters of a run, so a search can
// take quadratic time within it. This is called before each item of the pattern.
struct SearchMeter {
  static int count(pcre2_callout_block* block, void* self) {
    SearchMeter& meter = *static_cast<SearchMeter*>(self);
    const size_t here = block->current_position;
    const uint64_t moved = std::max(here, meter.offset) - std::min(here, meter.offset);
    const uint64_t unseen = std::min<uint64_t>(meter.longest_item, block->subject_length - here) / 4;
    meter.offset = here;
    return meter.budget.try_spend(meter.item_steps + (moved + unseen) * meter.character_steps)
               ? 0
               : PCRE2_ERROR_CALLOUT;
  }

  Effort& budget;
  uint64_t longest_item;
  uint64_t item_steps;
  uint64_t character_steps;
  size_t offset = 0;
};

}  // namespace

Regex::Regex(std::string_view source) {
  const Respelling pattern(source);
  const std::vector<PCRE2_UCHAR> codes = code_points(pattern.text);
  const auto memory =
      owned(pcre2_general_context_create(allocate_code, free_code, nullptr), pcre2_general_context_free);
  const auto context = owned(pcre2_compile_context_create(memory.get()), pcre2_compile_context_free);
  pcre2_set_compile_extra_options(context.get(), PCRE2_EXTRA_ALT_BSUX | PCRE2_EXTRA_ALLOW_SURROGATE_ESCAPES);
  constexpr uint32_t kOptions = PCRE2_UTF | PCRE2_DOLLAR_ENDONLY | PCRE2_ALLOW_EMPTY_CLASS |
                                PCRE2_MATCH_UNSET_BACKREF | PCRE2_NEVER_BACKSLASH_C | PCRE2_AUTO_CALLOUT;
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(codes.data(), codes.size() - 1, kOptions, &error, &offset, context.get()),
              pcre2_code_free);
  if (error == PCRE2_ERROR_HEAP_FAILED) error = PCRE2_ERROR_PATTERN_TOO_LARGE;
  if (!code_) sdk::fail(sdk::Status::kBadArgument, pcre_message(error));
  uint32_t back_references = 0;
  pcre2_pattern_info(code_.get(), PCRE2_INFO_BACKREFMAX, &back_references);
  longest_item_ = back_references > 0 ? UINT32_MAX : pattern.largest_count;
  longest_class_bytes_ = pattern.longest_class_bytes;
}

bool Regex::is_found_in(std::string_view text, Effort& budget) const {
  budget.spend(64 + text.size());
  const std::vector<PCRE2_UCHAR> codes = code_points(text);
  size_t frame_bytes = 0;
  pcre2_pattern_info(code_.get(), PCRE2_INFO_FRAMESIZE, &frame_bytes);
  SearchMeter meter{budget, longest_item_, 4 + (frame_bytes + longest_class_bytes_) / 64,
                    1 + longest_class_bytes_ / 64};
  const auto match = owned(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const auto context = owned(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  pcre2_set_callout(context.get(), SearchMeter::count, &meter);
  pcre2_set_heap_limit(context.get(), kMaxSearchKib);
  const int result =
      pcre2_match(code_.get(), codes.data(), codes.size() - 1, 0, 0, match.get(), context.get());
  if (result >= 0 || result == PCRE2_ERROR_NOMATCH) return result >= 0;
  budget.spend(0);
  sdk::fail(sdk::Status::kBadArgument, "a pattern cannot be checked: ", pcre_message(result));
}

size_t Regex::code_bytes() const {
  size_t bytes = 0;
  pcre2_pattern_info(code_.get(), PCRE2_INFO_SIZE, &bytes);
  return bytes;
}

}  // namespace aprhost::grammar::validation
