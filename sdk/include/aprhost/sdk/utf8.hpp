// Walking UTF-8, also where it is cut short or invalid.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace aprhost::sdk {

constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";

struct Character {
  enum Form : uint8_t { kWhole, kCutShort, kInvalid };

  char32_t code;  // U+FFFD unless it is whole.
  uint8_t bytes;  // At least one. Of an invalid character, as many as could have begun a valid one.
  Form form;
};

// The character that starts at `offset`, which is inside `text`.
inline Character character_at(std::string_view text, size_t offset) {
  const auto lead = static_cast<uint8_t>(text[offset]);
  if (lead < 0x80) return {lead, 1, Character::kWhole};
  if (lead < 0xC2 || lead > 0xF4) return {0xFFFD, 1, Character::kInvalid};
  const uint8_t length = lead < 0xE0 ? 2 : (lead < 0xF0 ? 3 : 4);
  // The second byte's range rules out overlong forms, surrogates and codes past U+10FFFF.
  uint8_t least = lead == 0xE0 ? 0xA0 : (lead == 0xF0 ? 0x90 : 0x80);
  uint8_t most = lead == 0xED ? 0x9F : (lead == 0xF4 ? 0x8F : 0xBF);
  char32_t code = lead & (0x7F >> length);
  for (uint8_t i = 1; i < length; ++i, least = 0x80, most = 0xBF) {
    if (offset + i == text.size()) return {0xFFFD, i, Character::kCutShort};
    const auto byte = static_cast<uint8_t>(text[offset + i]);
    if (byte < least || byte > most) return {0xFFFD, i, Character::kInvalid};
    code = code << 6 | (byte & 0x3F);
  }
  return {code, length, Character::kWhole};
}

// Where the character before `offset`, which is not zero, starts.
inline size_t previous_character(std::string_view text, size_t offset) {
  do {
    --offset;
  } while (offset > 0 && (static_cast<uint8_t>(text[offset]) & 0xC0) == 0x80);
  return offset;
}

// The length of the longest prefix that is valid.
inline size_t valid_utf8_bytes(std::string_view text) {
  size_t offset = 0;
  while (offset < text.size()) {
    const Character character = character_at(text, offset);
    if (character.form != Character::kWhole) break;
    offset += character.bytes;
  }
  return offset;
}

inline void append_character(std::string& out, char32_t code) {
  if (code < 0x80) return out.push_back(static_cast<char>(code));
  const int trailing = code < 0x800 ? 1 : (code < 0x10000 ? 2 : 3);
  out.push_back(static_cast<char>(0xFF80 >> trailing | code >> 6 * trailing));
  for (int i = trailing - 1; i >= 0; --i) out.push_back(static_cast<char>(0x80 | (code >> 6 * i & 0x3F)));
}

}  // namespace aprhost::sdk
