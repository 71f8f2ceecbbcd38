// From a template's source to tokens, with Jinja's trim_blocks and lstrip_blocks.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "aprhost/sdk/error.hpp"

namespace aprhost::jinja {

struct Token {
  enum class Type : uint8_t {
    kData,
    kOutputBegin,
    kOutputEnd,
    kBlockBegin,
    kBlockEnd,
    kName,
    kString,  // The text has its escapes resolved.
    kInteger,
    kFloat,
    kOperator,
    kEnd,
  };

  Type type;
  std::string text;
  uint32_t line;
};

// The last token is kEnd. Every kind of line end reads as \n.
std::vector<Token> tokenize(std::string_view source);

template <class... Parts>
[[noreturn]] void syntax_error(uint32_t line, const Parts&... parts) {
  sdk::fail(sdk::Status::kCannotLoad, "line ", line, ": ", parts...);
}

}  // namespace aprhost::jinja
