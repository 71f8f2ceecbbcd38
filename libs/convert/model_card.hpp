// A model's name and licence. Files hold them as GGUF's keys, and a folder in the header of its README.md
// too.
#pragma once

#include <string>
#include <string_view>

#include "core/model_file.hpp"

namespace aprhost::convert {

constexpr std::string_view kCardName = "README.md";

bool is_card_key(std::string_view key);

// The keys that the source's card gives. A card that cannot be parsed gives those before the fault.
sdk::Metadata read_card(const core::ModelFile& source);

// The README.md that says what these keys do; empty if they say nothing.
std::string make_card(const sdk::Metadata& metadata);

}  // namespace aprhost::convert
