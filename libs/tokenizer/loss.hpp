// Telling the user of text that a vocabulary cannot spell.
#pragma once

#include <string>
#include <string_view>

namespace aprhost::tokenizer {

// One line of ASCII about the bytes in core::EncodeOptions::lost. Empty if there are none.
std::string describe_loss(std::string_view lost);
// Logs that line, if there is one.
void warn_of_loss(std::string_view lost);

}  // namespace aprhost::tokenizer
