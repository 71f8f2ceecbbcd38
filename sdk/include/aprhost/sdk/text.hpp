// Text from files and users.
#pragma once

#include <string>
#include <string_view>

namespace aprhost::sdk {

// Safe for a terminal: control characters, except those in `keep`, become escapes such as \n and \x1b.
std::string printable(std::string_view text, std::string_view keep = {});

// Without a UTF-8 byte order mark in front.
std::string_view without_bom(std::string_view text);

// ASCII letters in lower case.
std::string lower_case(std::string_view text);

}  // namespace aprhost::sdk
