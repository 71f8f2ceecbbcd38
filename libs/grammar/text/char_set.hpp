// Sets of Unicode characters.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

namespace aprhost::grammar {

constexpr char32_t kLastCharacter = 0x10FFFF;

struct CharRange {
  char32_t first;
  char32_t last;
};

// Never holds a surrogate.
class CharSet {
 public:
  CharSet() = default;
  // In any order; they may overlap.
  explicit CharSet(std::vector<CharRange> ranges);

  static CharSet all() { return CharSet().complement(); }
  // A general category such as "Lu", or all that start with a letter such as "L". Empty if there is none.
  static std::optional<CharSet> category(std::string_view name);

  CharSet complement() const;
  CharSet operator|(const CharSet& other) const;
  // Ascending, with gaps between them.
  const std::vector<CharRange>& ranges() const { return ranges_; }

 private:
  std::vector<CharRange> ranges_;
};

}  // namespace aprhost::grammar
