// Reads a file or a stream to its end.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "aprhost/sdk/error.hpp"

namespace aprhost::app {

struct InputRules {
  size_t most_bytes = SIZE_MAX;  // Files and streams have limits of their own too.
  sdk::Status too_long = sdk::Status::kBadArgument;
  std::string_view advice = {};  // Ends the notice that a slow stream gets.
};

// UTF-8 text, without a byte order mark; "-" is standard input. It waits for as long as a stream stays open.
std::string read_input(const std::string& path, const InputRules& rules = {});

// Under any name, such as /dev/stdin.
bool was_stdin_read();

// The path, or "standard input".
std::string input_name(const std::string& path);

}  // namespace aprhost::app
