#include "libs/grammar/text/char_set.hpp"

#include <utf8proc.h>

#include <algorithm>

namespace aprhost::grammar {
namespace {

struct Run {
  CharRange range;
  std::string_view category;
};

std::vector<Run> list_categories() {
  std::vector<Run> runs;
  int before = -1;
  for (char32_t code = 0; code <= kLastCharacter; ++code) {
    const auto point = static_cast<utf8proc_int32_t>(code);
    const int category = utf8proc_category(point);
    if (category != before) runs.push_back({{code, code}, utf8proc_category_string(point)});
    runs.back().range.last = code;
    before = category;
  }
  return runs;
}

}  // namespace

CharSet::CharSet(std::vector<CharRange> ranges) {
  std::sort(ranges.begin(), ranges.end(), [](CharRange a, CharRange b) { return a.first < b.first; });
  for (const CharRange side : {CharRange{0, 0xD7FF}, CharRange{0xE000, kLastCharacter}}) {
    for (const CharRange range : ranges) {
      const CharRange part{std::max(range.first, side.first), std::min(range.last, side.last)};
      if (part.first > part.last) continue;
      if (ranges_.empty() || part.first > ranges_.back().last + 1) ranges_.push_back(part);
      ranges_.back().last = std::max(ranges_.back().last, part.last);
    }
  }
}

std::optional<CharSet> CharSet::category(std::string_view name) {
  static const std::vector<Run> runs = list_categories();
  std::vector<CharRange> ranges;
  for (const Run& run : runs) {
    if (run.category.starts_with(name)) ranges.push_back(run.range);
  }
  if (name.empty() || ranges.empty()) return std::nullopt;
  return CharSet(std::move(ranges));
}

CharSet CharSet::complement() const {
  std::vector<CharRange> gaps;
  char32_t next = 0;
  for (const CharRange range : ranges_) {
    if (range.first > next) gaps.push_back({next, range.first - 1});
    next = range.last + 1;
  }
  gaps.push_back({next, kLastCharacter});
  return CharSet(std::move(gaps));
}

CharSet CharSet::operator|(const CharSet& other) const {
  std::vector<CharRange> both = ranges_;
  both.insert(both.end(), other.ranges_.begin(), other.ranges_.end());
  return CharSet(std::move(both));
}

}  // namespace aprhost::grammar
