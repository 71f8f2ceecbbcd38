#include "apps/server/openai/errors.hpp"

#include "libs/chat/whole_prompt.hpp"
#include "libs/runtime/errors.hpp"

namespace aprhost::server {

Refusal refusal_of(const std::exception& error, const std::string& prompt_field) {
  if (const auto* overflow = dynamic_cast<const runtime::ContextOverflow*>(&error)) {
    // These are OpenAI's words. LiteLLM and others know an overflow by them, and not by the code.
    return {400,
            sdk::concat("This model's maximum context length is ", overflow->figures.context_tokens,
                        " tokens, and ", error.what()),
            prompt_field, "context_length_exceeded"};
  }
  if (const auto* bad = dynamic_cast<const runtime::BadField*>(&error))
    return {400, error.what(), bad->field};
  if (const auto* skipped = dynamic_cast<const chat::SkippedMessage*>(&error))
    return {400, error.what(), sdk::concat("messages[", skipped->index(), ']')};
  return plain_refusal(error);
}

Refusal refusal_of(const runtime::Failure& failure) {
  // Clients send a request again after a 5xx, and this one has had its attempts.
  if (failure.is_invalid_reply) return {422, failure.error.what(), "", "invalid_reply"};
  return {500, failure.error.what()};
}

}  // namespace aprhost::server
