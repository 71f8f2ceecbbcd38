// The families. Most start from a copy of a relative. architectures() lists them.
#pragma once

#include "libs/model/architecture.hpp"

namespace aprhost::model {

Architecture gpt2();

// What the families since Llama have in common.
Architecture llama_like(std::string_view name, std::string_view class_name);
// For those that have a window only if their config switches it on, which no published one does.
void add_switched_window(Architecture& a);
Architecture llama();
Architecture smollm3();
Architecture phi3();

Architecture qwen2();
Architecture qwen3();
Architecture qwen3moe();
Architecture qwen35();

Architecture gemma2();
Architecture gemma3();
Architecture gemma4();

}  // namespace aprhost::model
