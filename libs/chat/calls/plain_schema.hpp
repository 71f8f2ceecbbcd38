// For templates that write a function's parameters keyword by keyword, and know only a few keywords.
#pragma once

#include "libs/chat/template_traits.hpp"

namespace aprhost::chat {

// The tools as the prompt is to show them. References are expanded, a union with null becomes `nullable`, and
// another union is written into the description. Throws kBadArgument for what cannot be shown even so.
nlohmann::ordered_json with_plain_schemas(nlohmann::ordered_json tools, const ToolTraits& traits);

}  // namespace aprhost::chat
