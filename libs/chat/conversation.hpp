// What a chat template is given: messages, tools and variables, each string marked with whose text it is.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

#include "libs/jinja/value.hpp"

namespace aprhost::chat {

// The part of the last message that a reply goes on from.
enum class Continues : uint8_t { kNothing, kContent, kReasoning };

// Copies share the strings. JSON of the wrong shape throws kMalformed, naming the place: "messages[2]: ...".
class Conversation {
 public:
  // An OpenAI-style request: `messages`, and optionally `tools`, `documents`, `chat_template_kwargs`,
  // `add_generation_prompt` and `continue_final_message`; other members are the caller's. An array is taken
  // as the messages.
  static Conversation from_json(const nlohmann::ordered_json& request);
  // The same over this conversation. What the request lacks stays as it is, the messages too.
  void update(const nlohmann::ordered_json& request);

  // The message before it is then finished, and no longer continued.
  void add_message(const nlohmann::ordered_json& message);
  // `text` must be UTF-8.
  void add_text(std::string_view role, std::string_view text);
  // Throws kBadArgument for "messages" and "tools", which are checked on their own way in.
  void set_variable(std::string_view name, const nlohmann::ordered_json& value);
  // For adapting it to a template. The messages are taken as they are.
  void replace_messages(jinja::Values messages) { messages_ = std::move(messages); }
  void replace_tools(jinja::Value tools) { tools_ = std::move(tools); }
  void drop_tools() { tools_ = {}; }
  void finish_last_message() { continues_ = Continues::kNothing; }
  // A prompt with more tokens is refused, as soon as that is certain.
  void limit_prompt(size_t max_tokens) { max_prompt_tokens_ = max_tokens; }

  const jinja::Values& messages() const { return messages_; }
  // None, unless there are tools.
  const jinja::Value& tools() const { return tools_; }
  const jinja::Dict& variables() const { return variables_; }
  Continues continues() const { return continues_; }
  size_t max_prompt_tokens() const { return max_prompt_tokens_; }

 private:
  jinja::Values messages_;
  jinja::Value tools_;
  jinja::Dict variables_;
  Continues continues_ = Continues::kNothing;
  size_t max_prompt_tokens_ = SIZE_MAX;
};

// Every string in it, keys too, gets the origin.
jinja::Value to_value(const nlohmann::ordered_json& json, core::Origin origin);

}  // namespace aprhost::chat
