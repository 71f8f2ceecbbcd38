#include "libs/openai/writer.hpp"

#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/utf8.hpp"
#include "libs/tokenizer/token_bytes.hpp"

namespace aprhost::openai {
namespace {

using tokenizer::token_bytes;

// JSON has no infinity, and this is what OpenAI writes for it.
Json finite(std::optional<float> logprob) {
  if (!logprob) return nullptr;
  return *logprob > -9999 ? *logprob : -9999;
}

// Part of a character is written as OpenAI writes it: "bytes:\xf0\x9f".
std::string token_text(const std::string& bytes) {
  if (sdk::valid_utf8_bytes(bytes) == bytes.size()) return bytes;
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text = "bytes:";
  for (const unsigned char byte : bytes) text += {'\\', 'x', kDigits[byte / 16], kDigits[byte % 16]};
  return text;
}

Json scored_token_json(const std::string& bytes, std::optional<float> logprob) {
  return {{"token", token_text(bytes)},
          {"logprob", finite(logprob)},
          {"bytes", std::vector<uint8_t>(bytes.begin(), bytes.end())}};
}

Json token_column(const runtime::Logprob& logprob, const core::Tokenizer& tokenizer) {
  return token_text(token_bytes(tokenizer, logprob.token));
}

Json value_column(const runtime::Logprob& logprob, const core::Tokenizer&) { return finite(logprob.value); }

// The token that was drawn is among them, however unlikely it was.
Json best_column(const runtime::Logprob& logprob, const core::Tokenizer& tokenizer) {
  if (!logprob.value) return nullptr;
  Json best = Json::object();
  for (const aprh_candidate& other : logprob.best)
    best.emplace(token_text(token_bytes(tokenizer, other.token)), finite(other.logit));
  best.emplace(token_text(token_bytes(tokenizer, logprob.token)), finite(logprob.value));
  return best;
}

Json offset_column(const runtime::Logprob& logprob, const core::Tokenizer&) {
  return logprob.character_offset;
}

constexpr LogprobColumn kChatColumns[] = {{"content", logprob_json}, {"refusal", nullptr}};
constexpr LogprobColumn kCompletionColumns[] = {{"tokens", token_column},
                                                {"token_logprobs", value_column},
                                                {"top_logprobs", best_column},
                                                {"text_offset", offset_column}};

Json logprobs_json(std::span<const LogprobColumn> columns, std::span<const runtime::Logprob> logprobs,
                   const core::Tokenizer& tokenizer) {
  Json table = Json::object();
  for (const LogprobColumn& column : columns) {
    Json& cells = table[column.name];
    if (column.cell == nullptr) continue;
    cells = Json::array();
    for (const runtime::Logprob& logprob : logprobs) cells.push_back(column.cell(logprob, tokenizer));
  }
  return table;
}

}  // namespace

Json call_json(const chat::ToolCall& call) {
  return {{"id", call.id},
          {"type", "function"},
          {"function", {{"name", call.name}, {"arguments", call.arguments}}}};
}

Json message_json(const chat::Reply& reply) {
  Json message = {{"role", "assistant"}, {"content", reply.content}, {"refusal", nullptr}};
  if (reply.content.empty() && !reply.calls.empty()) message["content"] = nullptr;
  if (!reply.reasoning.empty()) message["reasoning_content"] = reply.reasoning;
  for (const chat::ToolCall& call : reply.calls) message["tool_calls"].push_back(call_json(call));
  return message;
}

Json delta_json(const chat::Delta& delta) {
  using Kind = chat::Delta::Kind;
  if (delta.kind == Kind::kContent) return {{"content", delta.text}};
  if (delta.kind == Kind::kReasoning) return {{"reasoning_content", delta.text}};
  Json call = delta.kind == Kind::kCall ? call_json({delta.id, delta.text, ""})
                                        : Json{{"function", {{"arguments", delta.text}}}};
  call["index"] = delta.index;
  return {{"tool_calls", Json::array({std::move(call)})}};
}

std::string_view finish_reason(runtime::Finish finish) {
  using runtime::Finish;
  if (finish == Finish::kStop) return "stop";
  if (finish == Finish::kCalls) return "tool_calls";
  return finish == Finish::kCancelled ? "cancelled" : "length";
}

Json usage_json(const runtime::Usage& usage) {
  return {{"prompt_tokens", usage.prompt_tokens},
          {"completion_tokens", usage.reply_tokens},
          {"total_tokens", usage.prompt_tokens + usage.reply_tokens},
          {"prompt_tokens_details", {{"cached_tokens", usage.cached_tokens}}}};
}

Json logprob_json(const runtime::Logprob& logprob, const core::Tokenizer& tokenizer) {
  Json entry = scored_token_json(token_bytes(tokenizer, logprob.token), logprob.value);
  Json& best = entry["top_logprobs"] = Json::array();
  for (const aprh_candidate& other : logprob.best)
    best.push_back(scored_token_json(token_bytes(tokenizer, other.token), other.logit));
  return entry;
}

std::span<const LogprobColumn> chat_logprob_columns() { return kChatColumns; }
std::span<const LogprobColumn> completion_logprob_columns() { return kCompletionColumns; }

Json chat_logprobs_json(std::span<const runtime::Logprob> logprobs, const core::Tokenizer& tokenizer) {
  return logprobs_json(kChatColumns, logprobs, tokenizer);
}

Json completion_logprobs_json(std::span<const runtime::Logprob> logprobs, const core::Tokenizer& tokenizer) {
  return logprobs_json(kCompletionColumns, logprobs, tokenizer);
}

}  // namespace aprhost::openai
