#include "apps/server/openai/logprob_list.hpp"

#include <utility>

#include "apps/server/http/refusal.hpp"
#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/utf8.hpp"
#include "libs/tokenizer/token_bytes.hpp"

namespace aprhost::server {
namespace {

using sdk::Json;
using tokenizer::token_bytes;

// JSON has no infinity, and this is what OpenAI writes for it.
float finite(float logprob) { return logprob > -9999 ? logprob : -9999; }

// Part of a character is written as OpenAI writes it: "bytes:\xf0\x9f".
std::string token_text(const std::string& bytes) {
  if (sdk::valid_utf8_bytes(bytes) == bytes.size()) return bytes;
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text = "bytes:";
  for (const unsigned char byte : bytes) text += {'\\', 'x', kDigits[byte / 16], kDigits[byte % 16]};
  return text;
}

Json chat_entry(const std::string& bytes, float logprob) {
  return {{"token", token_text(bytes)},
          {"logprob", finite(logprob)},
          {"bytes", std::vector<uint8_t>(bytes.begin(), bytes.end())}};
}

void append(std::string& items, const Json& item) {
  items.append(items.empty() ? "" : ",").append(json_text(item));
}

}  // namespace

void LogprobList::add(const ScoredToken& scored) {
  const std::string bytes = token_bytes(tokenizer_, scored.token);
  if (api_ == Api::kChat) {
    Json entry = chat_entry(bytes, *scored.logprob);
    Json& best = entry["top_logprobs"] = Json::array();
    for (const aprh_candidate& other : scored.best)
      best.push_back(chat_entry(token_bytes(tokenizer_, other.token), other.logit));
    return append(arrays_[0], entry);
  }
  Json best = Json::object();
  for (const aprh_candidate& other : scored.best) {
    best.emplace(token_text(token_bytes(tokenizer_, other.token)), finite(other.logit));
  }
  if (scored.logprob) best.emplace(token_text(bytes), finite(*scored.logprob));
  append(arrays_[0], token_text(bytes));
  append(arrays_[1], scored.logprob ? Json(finite(*scored.logprob)) : Json());
  append(arrays_[2], scored.logprob ? best : Json());
  append(arrays_[3], scored.character_offset);
}

std::string LogprobList::take() {
  const std::array<std::string, 4> arrays = std::exchange(arrays_, {});
  if (api_ == Api::kChat) return sdk::concat(R"({"content":[)", arrays[0], R"(],"refusal":null})");
  return sdk::concat(R"({"tokens":[)", arrays[0], R"(],"token_logprobs":[)", arrays[1],
                     R"(],"top_logprobs":[)", arrays[2], R"(],"text_offset":[)", arrays[3], "]}");
}

}  // namespace aprhost::server
