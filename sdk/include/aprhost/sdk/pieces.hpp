// How vocabularies spell their tokens, and finding a token by its spelling.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace aprhost::sdk {

constexpr int32_t kNoToken = -1;
// SentencePiece's spelling of a space, U+2581.
constexpr std::string_view kSpaceMark = "\xE2\x96\x81";

// Byte-level vocabularies spell each byte as one printable character.
std::string to_byte_alphabet(std::string_view bytes);
// Empty if a character is not in the alphabet.
std::optional<std::string> from_byte_alphabet(std::string_view piece);

// The byte that a piece such as "<0xE4>" stands for.
std::optional<uint8_t> fallback_byte(std::string_view piece);

// `from` is not empty.
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

class PieceIndex {
 public:
  // Indexes the pieces whose flags share a bit with `mask`; of equal ones, the first. Borrows `pieces`.
  PieceIndex(std::span<const std::string> pieces, std::span<const uint8_t> flags, uint8_t mask);

  // The id, or kNoToken.
  int32_t find(std::string_view piece) const { return slots_[slot_of(piece, hash(piece))].token; }

 private:
  struct Slot {
    uint32_t tag = 0;
    int32_t token = kNoToken;
  };

  static uint64_t hash(std::string_view piece) { return std::hash<std::string_view>()(piece); }

  size_t slot_of(std::string_view piece, uint64_t code) const {
    for (size_t i = code;; ++i) {
      i &= slots_.size() - 1;
      const Slot slot = slots_[i];
      if (slot.token == kNoToken || (slot.tag == code >> 32 && pieces_[slot.token] == piece)) return i;
    }
  }

  std::span<const std::string> pieces_;
  std::vector<Slot> slots_;
};

}  // namespace aprhost::sdk
