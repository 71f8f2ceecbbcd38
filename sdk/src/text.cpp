#include "aprhost/sdk/text.hpp"

namespace aprhost::sdk {

std::string printable(std::string_view text, std::string_view keep) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  const auto byte_at = [&](size_t i) -> unsigned {
    return i < text.size() ? static_cast<unsigned char>(text[i]) : 0;
  };
  std::string out;
  for (size_t i = 0; i < text.size(); ++i) {
    // U+0080 to U+009F are controls too.
    const bool two_bytes = byte_at(i) == 0xC2 && (byte_at(i + 1) & 0xE0) == 0x80;
    if (two_bytes) ++i;
    const unsigned byte = byte_at(i);
    if (!two_bytes && ((byte >= 0x20 && byte != 0x7F) || keep.find(text[i]) != std::string_view::npos)) {
      out += text[i];
    } else if (const size_t named = std::string_view("\n\r\t").find(text[i]);
               named != std::string_view::npos) {
      out += {'\\', "nrt"[named]};
    } else {
      out += {'\\', 'x', kDigits[byte >> 4], kDigits[byte & 15]};
    }
  }
  return out;
}

std::string_view without_bom(std::string_view text) {
  return text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text;
}

std::string lower_case(std::string_view text) {
  std::string out(text);
  for (char& c : out) {
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
  }
  return out;
}

}  // namespace aprhost::sdk
