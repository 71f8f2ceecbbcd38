// The stages from text to tokens, as `trace` and `run --trace` show them.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "apps/cli/command.hpp"
#include "apps/cli/io.hpp"
#include "libs/chat/prompt.hpp"
#include "libs/runtime/model.hpp"

namespace aprhost::app {

// The report of a prompt: "prompt", "tokens", "decoded" and "stop_tokens".
nlohmann::ordered_json trace_prompt(const tokenizer::Vocabulary& vocabulary, const chat::Prompt& prompt);

// Runs the prompt on a program of its own, and adds "backend", "layers", "anomaly" and "top_tokens". Unless
// `reply_tokens` is zero or a logit is not finite, it adds a greedy "reply" too.
void trace_payload(const Invocation& invocation, const runtime::Model& model, const chat::Prompt& prompt,
                   uint32_t reply_tokens, nlohmann::ordered_json& report);

void print_trace(const nlohmann::ordered_json& report, Stream stream);

// For `run --trace`: all stages before the reply, on stderr.
void trace_run(const Invocation& invocation, const runtime::Model& model, const chat::Prompt& prompt);

}  // namespace aprhost::app
