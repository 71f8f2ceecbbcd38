#include "aprhost/sdk/error.hpp"

#include <charconv>

namespace aprhost::sdk::detail {

void Part::append_to(std::string& out) const {
  char digits[32];
  char* const end = digits + sizeof digits;
  switch (kind_) {
    case Kind::kText: out += text_; break;
    case Kind::kSigned:
      out.append(digits, std::to_chars(digits, end, static_cast<int64_t>(bits_)).ptr);
      break;
    case Kind::kUnsigned: out.append(digits, std::to_chars(digits, end, bits_).ptr); break;
    case Kind::kReal:
      out.append(digits, std::to_chars(digits, end, real_, std::chars_format::general, 7).ptr);
  }
}

std::string concat(std::initializer_list<Part> parts) {
  std::string out;
  for (const Part& part : parts) part.append_to(out);
  return out;
}

void fail(Status status, std::initializer_list<Part> parts) { throw Error(status, concat(parts)); }

}  // namespace aprhost::sdk::detail
