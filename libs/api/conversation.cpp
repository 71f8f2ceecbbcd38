#include "libs/api/conversation.hpp"

#include "aprhost/sdk/exact_json.hpp"
#include "aprhost/sdk/utf8.hpp"
#include "libs/api/chat_reply.hpp"
#include "libs/openai/request_json.hpp"
#include "libs/openai/writer.hpp"

namespace aprhost {
namespace {

std::string_view require_utf8(std::string_view what, std::string_view text) {
  if (const size_t valid = sdk::valid_utf8_bytes(text); valid != text.size()) {
    sdk::fail(sdk::Status::kBadArgument, what, " is not UTF-8 at byte ", valid);
  }
  return text;
}

}  // namespace

sdk::Json api::text_message(std::string_view role, std::string_view text) {
  // A template may leave out a message whose role it does not know.
  if (role != "system" && role != "user" && role != "assistant") {
    sdk::fail(sdk::Status::kBadArgument, "the role '", role, "' is not system, user or assistant");
  }
  return {{"role", role}, {"content", require_utf8("a message", text)}};
}

Conversation::Conversation(std::initializer_list<Message> messages) : data_(std::make_unique<Data>()) {
  for (const auto& [role, content] : messages) add(role, content);
}

Conversation::Conversation(const Conversation& other) : data_(std::make_unique<Data>(*other.data_)) {}

Conversation& Conversation::operator=(const Conversation& other) {
  if (this != &other) data_ = std::make_unique<Data>(*other.data_);
  return *this;
}

Conversation::~Conversation() = default;

Conversation& Conversation::add(std::string_view role, std::string_view text) {
  data_->messages.push_back(api::text_message(role, text));
  return *this;
}

Conversation& Conversation::add(const ChatReply& reply) {
  data_->messages.push_back(openai::message_json(reply.data_->reply));
  return *this;
}

Conversation& Conversation::add_result(std::string_view call_id, std::string_view text) {
  data_->messages.push_back({{"role", "tool"},
                             {"tool_call_id", require_utf8("a call's id", call_id)},
                             {"content", require_utf8("a result", text)}});
  return *this;
}

Conversation& Conversation::add_json(std::string_view messages) {
  sdk::Json given = sdk::parse_exact_json(messages);
  if (given.is_array()) {
    for (sdk::Json& message : given) data_->messages.push_back(std::move(message));
  } else {
    data_->messages.push_back(std::move(given));
  }
  return *this;
}

Conversation& Conversation::add_tool(std::string_view name, std::string_view description,
                                     std::string_view parameters, bool strict) {
  sdk::Json function = {{"name", require_utf8("a tool's name", name)},
                        {"description", require_utf8("a tool's description", description)}};
  // Some templates need the member, also for a tool without parameters.
  if (parameters.empty()) parameters = R"({"type": "object", "properties": {}})";
  function["parameters"] = sdk::with_subject(sdk::concat("the parameters of '", name, "'"),
                                             [&] { return sdk::parse_exact_json(parameters); });
  if (strict) function["strict"] = true;
  data_->tools.push_back({{"type", "function"}, {"function", std::move(function)}});
  return *this;
}

std::string Conversation::messages_json() const { return openai::dump_request(data_->messages, false); }

}  // namespace aprhost
