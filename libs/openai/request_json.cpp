#include "libs/openai/request_json.hpp"

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <utility>

#include "aprhost/sdk/exact_json.hpp"
#include "libs/chat/conversation.hpp"
#include "libs/jinja/printing.hpp"

namespace aprhost::openai {
namespace {

constexpr std::string_view kExactMembers[] = {
    "messages",        "tools",       "documents",  "chat_template_kwargs",
    "response_format", "json_schema", "guided_json"};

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
    if (std::ranges::count(kExactMembers, name) == 0) round_long_integers(value);
  }
  return request;
}

std::string dump_request(const sdk::Json& request, bool indented) {
  jinja::JsonStyle style{.item_separator = jinja::Text(","),
                         .key_separator = jinja::Text(indented ? ": " : ":")};
  if (indented) style.indent = jinja::Text("  ");
  return std::string(jinja::to_json(chat::to_value(request, core::Origin::kMessage), style).bytes());
}

std::string json_text(const sdk::Json& document) {
  constexpr std::pair<std::string_view, std::string_view> kEscapes[] = {
      {"\u0085", R"(\u0085)"}, {"\u2028", R"(\u2028)"}, {"\u2029", R"(\u2029)"}};
  std::string text = document.dump(-1, ' ', false, sdk::Json::error_handler_t::replace);
  for (const auto& [raw, escaped] : kEscapes) {
    if (text.find(raw) != std::string::npos) text = boost::replace_all_copy(text, raw, escaped);
  }
  return text;
}

}  // namespace aprhost::openai
