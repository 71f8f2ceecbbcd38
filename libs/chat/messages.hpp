// Reading and rewriting the messages of a Conversation. Each string keeps its origin.
#pragma once

#include <string_view>

#include "libs/jinja/value.hpp"

namespace aprhost::chat {

// Those under which a message may hold its reasoning. The first is always among them.
constexpr const char* kReasoningNames[] = {"reasoning_content", "thinking", "reasoning"};

// None if it is missing.
jinja::Value member(const jinja::Value& object, std::string_view name);
jinja::Value with_member(const jinja::Value& object, std::string_view name, jinja::Value value);
jinja::Value without_member(const jinja::Value& object, std::string_view name);

bool has_role(const jinja::Value& message, std::string_view role);
// A system or a developer message.
bool is_instruction(const jinja::Value& message);
// Of a tool call.
bool is_result(const jinja::Value& message);
jinja::Values calls_of(const jinja::Value& message);

jinja::Value message_of(std::string_view role, jinja::Text content);
// After a blank line, if there is text before it. Nothing is added for none or an empty string.
void append_paragraph(jinja::Text& text, const jinja::Value& more);

}  // namespace aprhost::chat
