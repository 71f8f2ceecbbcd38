// What a Conversation holds: the parts of an OpenAI-style request, so that one reader serves every front end.
#pragma once

#include "aprhost/aprhost.hpp"
#include "aprhost/sdk/json.hpp"

namespace aprhost {

struct Conversation::Data {
  sdk::Json messages = sdk::Json::array();
  sdk::Json tools = sdk::Json::array();
};

namespace api {

// Throws kBadArgument unless the role is system, user or assistant, and the text is UTF-8.
sdk::Json text_message(std::string_view role, std::string_view text);

}  // namespace api
}  // namespace aprhost
