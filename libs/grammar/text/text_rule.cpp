#include "libs/grammar/text/text_rule.hpp"

#include <algorithm>
#include <charconv>

namespace aprhost::grammar {
namespace {

using Position = TextRule::Position;

constexpr char32_t kHighFirst = 0xD800;
constexpr char32_t kHighLast = 0xDBFF;
constexpr char32_t kLowFirst = 0xDC00;
constexpr char32_t kLowLast = 0xDFFF;

char32_t join_surrogates(char32_t high, char32_t low) {
  return 0x10000 + ((high - kHighFirst) << 10) + (low - kLowFirst);
}

// The values that start with `prefix` and have so many more bits.
CharRange completions(char32_t prefix, int bit_count) {
  return {prefix << bit_count, ((prefix + 1) << bit_count) - 1};
}

CharRange clip(CharRange range, char32_t first, char32_t last) {
  return {std::max(range.first, first), std::min(range.last, last)};
}

}  // namespace

TextRule::TextRule(Automaton automaton, Spelling spelling, uint32_t min_length, uint32_t max_length,
                   Effort& effort)
    : automaton_(std::move(automaton)),
      spelling_(spelling),
      min_length_(min_length),
      max_length_(max_length),
      is_any_(automaton_.is_any()) {
  const std::vector<Automaton::State>& states = automaton_.states();
  if (is_any_ || states.empty() || min_length > max_length) return;
  // Past what the table may cost, a least length is left to the check of the reply.
  const uint64_t steps = automaton_.weight() / 3 * min_length;
  if (steps > effort.spare(Effort::kMaxSteps)) {
    min_length_ = 0;
    return;
  }
  effort.spend(steps);
  finishes_.resize(min_length * states.size());
  for (uint32_t count = min_length; count-- > 0;) {
    for (uint32_t state = 0; state < states.size(); ++state) {
      finishes_[count * states.size() + state] = can_read({state, count}, 0, kLastCharacter);
    }
  }
}

bool TextRule::can_finish(uint32_t state, uint32_t count) const {
  if (count > max_length_ || min_length_ > max_length_) return false;
  if (is_any_) return true;
  if (count < min_length_) return finishes_[count * automaton_.states().size() + state];
  return automaton_.states()[state].shortest <= max_length_ - count;
}

bool TextRule::can_end(const Position& at) const {
  return at.phase == Position::kBetween && at.count >= min_length_ && automaton_.states()[at.state].accepts;
}

bool TextRule::can_read(const Position& at, char32_t first, char32_t last) const {
  if (first > last) return false;
  for (const Automaton::Edge& edge : automaton_.edges_from(at.state, first)) {
    if (edge.first > last) break;
    if (can_finish(edge.target, at.count + 1)) return true;
  }
  return false;
}

bool TextRule::read(Position& at, char32_t code) const {
  if (!can_read(at, code, code)) return false;
  const uint32_t count = max_length_ == kUnbounded ? std::min(at.count + 1, min_length_) : at.count + 1;
  at = {automaton_.edges_from(at.state, code)[0].target, count};
  return true;
}

bool TextRule::advance(Position& at, uint8_t byte) const {
  const bool continues = (byte & 0xC0) == 0x80;
  switch (at.phase) {
    case Position::kBetween: return begin_character(at, byte);
    case Position::kUtf8:
      at.code = at.code << 6 | (byte & 0x3F);
      --at.digits;
      return continues && settle_utf8(at);
    case Position::kAnyTail:
      if (--at.digits == 0) at.phase = Position::kBetween;
      return continues;
    case Position::kBackslash: return read_escape(at, byte);
    case Position::kPairBackslash: at.phase = Position::kPairU; return byte == '\\';
    case Position::kPairU: at.phase = Position::kHex; return byte == 'u';
    case Position::kHex: break;
  }
  const auto letter = static_cast<char>(byte);
  uint32_t digit = 0;
  if (std::from_chars(&letter, &letter + 1, digit, 16).ec != std::errc()) return false;
  at.code = at.code << 4 | digit;
  ++at.digits;
  return settle_hex(at);
}

void TextRule::add_cuts(const Position& at, ByteCuts& cuts) const {
  const auto cut_each = [&](size_t first, size_t last) {
    cuts |= ~ByteCuts() >> (256 - (last + 1 - first)) << first;
  };
  if (at.phase == Position::kAnyTail) {
    cuts.set(0x80).set(0xC0);
  } else if (at.phase == Position::kUtf8) {
    cut_each(0x80, 0xBF);
  } else if (at.phase != Position::kBetween) {
    cut_each('"', 'u');
  } else {
    if (is_json()) cuts.set(0x20).set('"').set('"' + 1).set('\\').set('\\' + 1);
    for (const Automaton::Edge& edge : automaton_.edges_from(at.state)) {
      if (edge.first < 0x80) cuts.set(edge.first).set(std::min<size_t>(edge.last + 1, 0x80));
      if (edge.last < 0x80) continue;
      if (is_any_) {
        cuts.set(0xC2).set(0xE0).set(0xE1).set(0xED).set(0xEE).set(0xF0).set(0xF1).set(0xF4).set(0xF5);
      } else {
        cut_each(0xC2, 0xF4);
      }
      break;
    }
  }
}

bool TextRule::begin_character(Position& at, uint8_t byte) const {
  if (spelling_ == Spelling::kJson && byte == '\\') {
    at.phase = Position::kBackslash;
    return can_read(at, 0, 0x1F) || can_read(at, 0x7F, kLastCharacter) || can_read(at, '"', '"') ||
           can_read(at, '\\', '\\') || can_read(at, '/', '/');
  }
  if (spelling_ == Spelling::kJson && (byte < 0x20 || byte == '"')) return false;
  if (byte < 0x80) return read(at, byte);
  if (byte < 0xC2 || byte > 0xF4) return false;
  at.phase = Position::kUtf8;
  at.length = byte < 0xE0 ? 2 : (byte < 0xF0 ? 3 : 4);
  at.digits = at.length - 1;
  at.code = byte & (0x7F >> at.length);
  return settle_utf8(at);
}

bool TextRule::settle_utf8(Position& at) const {
  const char32_t shortest_form = at.length == 2 ? 0x80 : (at.length == 3 ? 0x800 : 0x10000);
  const CharRange range = completions(at.code, 6 * at.digits);
  if (!can_read(at, std::max(range.first, shortest_form), range.last)) return false;
  const Automaton::Edge& edge = automaton_.edges_from(at.state, range.first)[0];
  if (range.first < shortest_form || range.first < edge.first || range.last > edge.last) return true;
  // All completions lead to one place. Forgetting the bits lets thousands of prefixes share a position.
  const uint8_t left = at.digits;
  read(at, range.first);
  at.phase = left == 0 ? Position::kBetween : Position::kAnyTail;
  at.digits = left;
  return true;
}

bool TextRule::read_escape(Position& at, uint8_t byte) const {
  constexpr std::string_view kLetters = "\"\\/bfnrt";
  constexpr std::string_view kMeanings = "\"\\/\b\f\n\r\t";
  const size_t index = kLetters.find(static_cast<char>(byte));
  if (index != std::string_view::npos) return read(at, kMeanings[index]);
  at.phase = Position::kHex;
  return byte == 'u' && settle_hex(at);
}

bool TextRule::settle_hex(Position& at) const {
  if (at.digits > 4) {
    const int bit_count = 4 * (at.digits - 4);
    const char32_t high = at.code >> bit_count;
    const CharRange low =
        clip(completions(at.code - (high << bit_count), 16 - bit_count), kLowFirst, kLowLast);
    if (low.first > low.last) return false;
    if (at.digits == 8) return read(at, join_surrogates(high, low.first));
    return can_read(at, join_surrogates(high, low.first), join_surrogates(high, low.last));
  }
  const CharRange units = completions(at.code, 16 - 4 * at.digits);
  const CharRange high = clip(units, kHighFirst, kHighLast);
  if (high.first <= high.last &&
      can_read(at, join_surrogates(high.first, kLowFirst), join_surrogates(high.last, kLowLast))) {
    if (at.digits == 4) at.phase = Position::kPairBackslash;
    return true;
  }
  const bool possible = can_read(at, units.first, std::min<char32_t>(units.last, 0x1F)) ||
                        can_read(at, std::max<char32_t>(units.first, 0x7F), units.last);
  return possible && (at.digits < 4 || read(at, at.code));
}

}  // namespace aprhost::grammar
