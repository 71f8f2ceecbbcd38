#include "plugins/tokenizers/pipeline/unicode.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <vector>

#include "aprhost/sdk/utf8.hpp"

namespace aprhost::tokenizers {
namespace {

struct CasePair {
  char32_t upper;
  char32_t lower;
};

#include "plugins/tokenizers/pipeline/unicode_tables.inc"

class CodeSet {
 public:
  explicit CodeSet(std::span<const CodeRange> ranges) {
    for (const CodeRange& range : ranges) add(range);
  }
  explicit CodeSet(std::span<const RecentRange> ranges) {
    for (const RecentRange& range : ranges) add(range.codes);
  }

  bool contains(char32_t code) const { return code < members_.size() && members_[code]; }

 private:
  void add(CodeRange range) {
    members_.resize(std::max<size_t>(members_.size(), range.last + 1));
    std::fill(members_.begin() + range.first, members_.begin() + range.last + 1, true);
  }

  std::vector<bool> members_;
};

template <const auto& kRanges>
const CodeSet& set_of() {
  static const CodeSet set(kRanges);
  return set;
}

utf8proc_category_t category(char32_t code) { return utf8proc_category(static_cast<int32_t>(code)); }

int combining_class(int32_t code) {
  return set_of<kNormalizable>().contains(code) ? utf8proc_get_property(code)->combining_class : 0;
}

// utf8proc's own entry points sort marks in quadratic time, and know characters that are too new.
void append_normalized(std::string& out, std::string_view run, NormalForm form, std::vector<int32_t>& codes) {
  const bool compatible = form == NormalForm::kNfkc || form == NormalForm::kNfkd;
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatible ? UTF8PROC_COMPAT : 0));
  codes.clear();
  for (size_t offset = 0; offset < run.size();) {
    const sdk::Character character = sdk::character_at(run, offset);
    offset += character.bytes;
    int32_t parts[18] = {static_cast<int32_t>(character.code)};  // U+FDFA has the most.
    const bool changes = set_of<kNormalizable>().contains(character.code);
    const auto count =
        changes ? utf8proc_decompose_char(parts[0], parts, std::size(parts), options, nullptr) : 1;
    codes.insert(codes.end(), parts, parts + count);
  }
  for (auto marks = codes.begin(); marks != codes.end();) {
    const auto starter = std::find_if(marks, codes.end(), [](int32_t c) { return combining_class(c) == 0; });
    if (starter - marks > 1) std::ranges::stable_sort(marks, starter, {}, combining_class);
    marks = starter == codes.end() ? starter : starter + 1;
  }
  if (form == NormalForm::kNfc || form == NormalForm::kNfkc) {
    codes.resize(utf8proc_normalize_utf32(
        codes.data(), std::ssize(codes), static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE)));
  }
  for (const int32_t code : codes) sdk::append_character(out, code);
}

// Where the run of characters from `offset` that are, or are not, in the set ends.
size_t skip(std::string_view text, size_t offset, const CodeSet& set, bool members) {
  while (offset < text.size()) {
    const sdk::Character character = sdk::character_at(text, offset);
    if ((character.code >= 0x80 && set.contains(character.code)) != members) break;
    offset += character.bytes;
  }
  return offset;
}

}  // namespace

std::span<const RecentRange> recent_ranges() { return kRecent; }

bool has_recent_character(std::string_view text) {
  return skip(text, 0, set_of<kRecent>(), false) != text.size();
}

bool is_whitespace(char32_t code) {
  if (code < 0x80) return code == ' ' || (code >= '\t' && code <= '\r');
  return code == 0x85 || (category(code) >= UTF8PROC_CATEGORY_ZS && category(code) <= UTF8PROC_CATEGORY_ZP);
}

bool is_numeric(char32_t code) { return set_of<kNumeric>().contains(code); }
bool is_punctuation(char32_t code) { return set_of<kPunctuation>().contains(code); }
bool is_mark(char32_t code) { return set_of<kMarks>().contains(code); }
bool is_nonspacing_mark(char32_t code) { return set_of<kNonspacingMarks>().contains(code); }
bool is_control(char32_t code) { return set_of<kControls>().contains(code); }

bool is_symbol(char32_t code) {
  return category(code) >= UTF8PROC_CATEGORY_SM && category(code) <= UTF8PROC_CATEGORY_SO;
}

bool is_word_character(char32_t code) {
  const utf8proc_category_t kind = category(code);
  return (kind >= UTF8PROC_CATEGORY_LU && kind <= UTF8PROC_CATEGORY_NL) || kind == UTF8PROC_CATEGORY_PC ||
         code == 0x200C || code == 0x200D;
}

size_t skip_whitespace(std::string_view text, size_t offset) {
  while (offset < text.size() && is_whitespace(sdk::character_at(text, offset).code)) {
    offset += sdk::character_at(text, offset).bytes;
  }
  return offset;
}

size_t skip_whitespace_back(std::string_view text, size_t offset) {
  while (offset > 0 && is_whitespace(sdk::character_at(text, sdk::previous_character(text, offset)).code)) {
    offset = sdk::previous_character(text, offset);
  }
  return offset;
}

std::string to_lower_case(std::string_view text) {
  std::string out;
  for (size_t offset = 0; offset < text.size();) {
    const sdk::Character character = sdk::character_at(text, offset);
    offset += character.bytes;
    const auto* recent = std::ranges::lower_bound(kRecentCases, character.code, {}, &CasePair::upper);
    if (character.code == 0x130) {
      out += "i\u0307";  // The one character whose lower case is two.
    } else if (recent != std::end(kRecentCases) && recent->upper == character.code) {
      sdk::append_character(out, recent->lower);
    } else {
      sdk::append_character(out, utf8proc_tolower(static_cast<int32_t>(character.code)));
    }
  }
  return out;
}

std::string to_normal_form(std::string_view text, NormalForm form) {
  const CodeSet& sensitive = form == NormalForm::kNfc ? set_of<kNfcSensitive>() : set_of<kNormalizable>();
  std::string out;
  std::vector<int32_t> codes;
  size_t done = 0;
  for (size_t found = 0; (found = skip(text, done, sensitive, false)) < text.size();) {
    const size_t begin = found > done ? sdk::previous_character(text, found) : found;
    out += text.substr(done, begin - done);
    done = skip(text, found, sensitive, true);
    append_normalized(out, text.substr(begin, done - begin), form, codes);
  }
  out += text.substr(done);
  return out;
}

}  // namespace aprhost::tokenizers
