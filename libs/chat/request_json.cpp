#include "libs/chat/request_json.hpp"

#include <algorithm>

#include "aprhost/sdk/exact_json.hpp"
#include "libs/chat/conversation.hpp"
#include "libs/jinja/printing.hpp"

namespace aprhost::chat {
namespace {

constexpr std::string_view kConversationMembers[] = {"messages", "tools", "documents",
                                                     "chat_template_kwargs"};

void round_long_integers(sdk::Json& json) {
  if (json.is_binary()) {
    json = sdk::parse_json(std::string(json.get_binary().begin(), json.get_binary().end()));
  } else if (json.is_structured()) {
    for (sdk::Json& item : json) round_long_integers(item);
  }
}

}  // namespace

sdk::Json parse_request(std::string_view text) {
  sdk::Json request = sdk::parse_exact_json(text);
  if (request.is_binary()) round_long_integers(request);
  if (!request.is_object()) return request;
  for (auto& [name, value] : request.get_ref<sdk::Json::object_t&>()) {
    if (std::ranges::count(kConversationMembers, name) == 0) round_long_integers(value);
  }
  return request;
}

std::string dump_request(const sdk::Json& request, bool indented) {
  jinja::JsonStyle style{.item_separator = jinja::Text(","),
                         .key_separator = jinja::Text(indented ? ": " : ":")};
  if (indented) style.indent = jinja::Text("  ");
  return std::string(jinja::to_json(to_value(request, core::Origin::kMessage), style).bytes());
}

}  // namespace aprhost::chat
