// The fields that say what form a reply must have.
#pragma once

#include "libs/chat/assistant.hpp"
#include "libs/openai/fields.hpp"

namespace aprhost::openai {

// `tool_choice` and `parallel_tool_calls`.
void read_tool_rules(Fields& fields, chat::ReplyRules& rules);
// `response_format`, or what llama.cpp, vLLM or Ollama has in its place.
void read_schema(Fields& fields, chat::ReplyRules& rules);

}  // namespace aprhost::openai
