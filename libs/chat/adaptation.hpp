// Rewrites a conversation so that a template leaves none of it out.
#pragma once

#include "libs/chat/template_traits.hpp"

namespace aprhost::chat {

// Whether it has calls or results.
bool has_tool_history(const Conversation& conversation);

// Tools, calls and results that the template would not write become text of the messages. Each string keeps
// its origin. Throws kBadArgument for calls that cannot be written in the model's syntax, and for a result
// that answers no call.
void adapt_tools(Conversation& conversation, const ToolTraits& traits);

// OpenAI's newer name for the system role is unknown to most templates, and some skip such a message.
void rename_developer_role(Conversation& conversation);

// As the templates' `tojson` writes it.
jinja::Value json_text(const jinja::Value& value);

}  // namespace aprhost::chat
