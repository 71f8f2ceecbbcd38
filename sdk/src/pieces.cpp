#include "aprhost/sdk/pieces.hpp"

#include <array>
#include <bit>
#include <charconv>

#include "aprhost/sdk/utf8.hpp"

namespace aprhost::sdk {
namespace {

// Printable Latin-1 stands for itself. The other 68 bytes follow from U+0100, in order.
struct ByteAlphabet {
  constexpr ByteAlphabet() {
    bytes.fill(-1);
    char32_t spare = 0x100;
    for (int16_t byte = 0; byte < 256; ++byte) {
      const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      codes[byte] = printable ? byte : spare++;
      bytes[codes[byte]] = byte;
    }
  }

  std::array<char32_t, 256> codes{};
  std::array<int16_t, 256 + 68> bytes{};
};

constexpr ByteAlphabet kAlphabet;

}  // namespace

std::string to_byte_alphabet(std::string_view bytes) {
  std::string piece;
  for (const char byte : bytes) append_character(piece, kAlphabet.codes[static_cast<uint8_t>(byte)]);
  return piece;
}

std::optional<std::string> from_byte_alphabet(std::string_view piece) {
  std::string bytes;
  for (size_t offset = 0; offset < piece.size();) {
    const Character character = character_at(piece, offset);
    if (character.code >= kAlphabet.bytes.size() || kAlphabet.bytes[character.code] < 0) return std::nullopt;
    bytes.push_back(static_cast<char>(kAlphabet.bytes[character.code]));
    offset += character.bytes;
  }
  return bytes;
}

std::optional<uint8_t> fallback_byte(std::string_view piece) {
  if (piece.size() != 6 || !piece.starts_with("<0x") || piece[5] != '>') return std::nullopt;
  uint8_t byte = 0;
  if (std::from_chars(&piece[3], &piece[5], byte, 16).ptr != &piece[5]) return std::nullopt;
  return byte;
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string out;
  for (size_t found = text.find(from); found != std::string_view::npos; found = text.find(from)) {
    out.append(text.substr(0, found)).append(to);
    text.remove_prefix(found + from.size());
  }
  out.append(text);
  return out;
}

PieceIndex::PieceIndex(std::span<const std::string> pieces, std::span<const uint8_t> flags, uint8_t mask)
    : pieces_(pieces), slots_(std::bit_ceil(pieces.size() * 3 / 2 + 2)) {
  // Nearly every slot is a cache miss, so each is asked for some tokens ahead.
  constexpr size_t kAhead = 16;
  uint64_t codes[kAhead] = {};
  for (size_t next = 0; next < pieces.size() + kAhead; ++next) {
    const uint64_t code = codes[next % kAhead];
    if (next < pieces.size()) {
      codes[next % kAhead] = hash(pieces[next]);
      __builtin_prefetch(&slots_[codes[next % kAhead] & (slots_.size() - 1)]);
    }
    const size_t token = next - kAhead;
    if (next < kAhead || (flags[token] & mask) == 0) continue;
    Slot& slot = slots_[slot_of(pieces[token], code)];
    if (slot.token == kNoToken) slot = {static_cast<uint32_t>(code >> 32), static_cast<int32_t>(token)};
  }
}

}  // namespace aprhost::sdk
