// Fields that clients send because they were written for llama.cpp, vLLM, Ollama or another server.
#pragma once

#include "libs/openai/fields.hpp"

namespace aprhost::openai {

// Lets those pass that cannot change the answer: hints, and features that are switched off. Throws a BadField
// for a feature that is switched on. Fields that have been read are left alone.
void pass_harmless_fields(Fields& fields);

}  // namespace aprhost::openai
