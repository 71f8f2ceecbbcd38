// Reads the texts of an automaton byte by byte: as UTF-8, or as the inside of a JSON string.
#pragma once

#include <bitset>
#include <cstdint>
#include <vector>

#include "libs/grammar/text/automaton.hpp"

namespace aprhost::grammar {

constexpr uint32_t kUnbounded = UINT32_MAX;

// The bytes that may be read differently from the byte before them.
using ByteCuts = std::bitset<257>;

// Immutable. It takes a byte only if the text can still be finished after it.
class TextRule {
 public:
  enum class Spelling : uint8_t {
    kPlain,
    kJson,  // With escapes. Those that start with \u are for characters other than printable ASCII.
  };

  // All zero at the start. Has no padding, so it can be hashed as bytes.
  struct Position {
    enum Phase : uint8_t { kBetween, kUtf8, kAnyTail, kBackslash, kHex, kPairBackslash, kPairU };

    uint32_t state = 0;
    uint32_t count = 0;  // Characters, as far as the number still matters.
    char32_t code = 0;   // The bits of an unfinished character.
    Phase phase = kBetween;
    uint8_t digits = 0;   // Of an escape, those read. Of UTF-8, the bytes to come.
    uint16_t length = 0;  // Bytes of the UTF-8 character.
  };

  TextRule(Automaton automaton, Spelling spelling, uint32_t min_length, uint32_t max_length, Effort& effort);

  bool is_empty() const { return automaton_.states().empty() || !can_finish(0, 0); }
  bool is_json() const { return spelling_ == Spelling::kJson; }
  // If it gives false, `at` is spoilt.
  bool advance(Position& at, uint8_t byte) const;
  void add_cuts(const Position& at, ByteCuts& cuts) const;
  // The fewest characters that take the automaton to a match.
  uint32_t distance(const Position& at) const { return automaton_.states()[at.state].shortest; }
  bool can_end(const Position& at) const;
  // Whether any character that JSON need not escape may come next, and as many of them as room() says.
  bool is_free(const Position& at) const { return is_any_ && at.phase == Position::kBetween; }
  uint32_t room(const Position& at) const { return max_length_ - at.count; }

 private:
  bool can_finish(uint32_t state, uint32_t count) const;
  bool can_read(const Position& at, char32_t first, char32_t last) const;
  bool read(Position& at, char32_t code) const;
  bool begin_character(Position& at, uint8_t byte) const;
  bool settle_utf8(Position& at) const;
  bool read_escape(Position& at, uint8_t byte) const;
  bool settle_hex(Position& at) const;

  Automaton automaton_;
  Spelling spelling_;
  uint32_t min_length_;
  uint32_t max_length_;
  bool is_any_;
  std::vector<bool> finishes_;  // [min_length_, states]. Empty with is_any_.
};

}  // namespace aprhost::grammar
