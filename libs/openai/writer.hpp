// The parts of a reply, as OpenAI writes them.
#pragma once

#include <span>
#include <string_view>

#include "libs/openai/fields.hpp"
#include "libs/runtime/events.hpp"

namespace aprhost::openai {

// {"id", "type", "function": {"name", "arguments"}}
Json call_json(const chat::ToolCall& call);
// An assistant's message, which a later request may hold as it is.
Json message_json(const chat::Reply& reply);
// The `delta` of a streamed chunk.
Json delta_json(const chat::Delta& delta);

// "stop", "tool_calls" or "length". For a reply that the caller has cancelled it is "cancelled".
std::string_view finish_reason(runtime::Finish finish);
// {"prompt_tokens", "completion_tokens", "total_tokens", "prompt_tokens_details": {"cached_tokens"}}
Json usage_json(const runtime::Usage& usage);

// {"token", "logprob", "bytes", "top_logprobs"}
Json logprob_json(const runtime::Logprob& logprob, const core::Tokenizer& tokenizer);
// The `logprobs` of a chat's choice: {"content": [each logprob_json], "refusal": null}.
Json chat_logprobs_json(std::span<const runtime::Logprob> logprobs, const core::Tokenizer& tokenizer);
// Those of a completion's choice: {"tokens", "token_logprobs", "top_logprobs", "text_offset"}.
Json completion_logprobs_json(std::span<const runtime::Logprob> logprobs, const core::Tokenizer& tokenizer);

// A member of either, for a writer that cannot hold the whole list as one value.
struct LogprobColumn {
  const char* name;
  // The member is an array with one of these for each token. If this is null, so is the member.
  Json (*cell)(const runtime::Logprob& logprob, const core::Tokenizer& tokenizer);
};

std::span<const LogprobColumn> chat_logprob_columns();
std::span<const LogprobColumn> completion_logprob_columns();

}  // namespace aprhost::openai
