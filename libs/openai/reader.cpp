#include "libs/openai/reader.hpp"

#include <openssl/sha.h>

#include <algorithm>

#include "aprhost/sdk/json.hpp"
#include "libs/openai/conversation_fields.hpp"
#include "libs/openai/other_servers.hpp"
#include "libs/openai/request_json.hpp"
#include "libs/openai/rule_fields.hpp"
#include "libs/openai/sampling_fields.hpp"

namespace aprhost::openai {
namespace {

constexpr size_t kMaxChoices = 128;
constexpr size_t kMaxBiases = 1 << 18;  // Of all choices together, since each has a copy.
constexpr int64_t kMaxTopLogprobs = 20;
constexpr uint32_t kDefaultCompletionTokens = 16;  // OpenAI's.

// Whoever shares a cache can tell from a prompt's speed whether another's began alike.
void narrow_cache_scope(Fields& fields, engine::CacheScope& scope) {
  scope.shares = fields.flag("cache_prompt").value_or(true) && scope.shares;
  Json names = Json::object();
  for (const char* name : {"user", "safety_identifier", "prompt_cache_key", "cache_salt"}) {
    if (const Json* value = fields.find(name)) names[name] = *value;
  }
  if (names.empty()) return;
  const std::string text = json_text(names) + scope.name;
  scope.name.resize(SHA256_DIGEST_LENGTH);
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(),
         reinterpret_cast<unsigned char*>(scope.name.data()));
}

// What chats and completions share.
void read_common_fields(Fields& fields, runtime::Request& request, int64_t least_tokens) {
  fields.text("model");
  fields.allow({"stream_options", "return_token_ids"});
  if (const Json* given = fields.find("options")) {  // Ollama's.
    Fields options(*given, "options");
    read_sampling_fields(options, request, least_tokens);
    pass_harmless_fields(options);
    options.refuse_the_rest();
  }
  read_sampling_fields(fields, request, least_tokens);
  request.choice_count = fields.integer("n", 1, kMaxChoices).value_or(request.choice_count);
  fields.allow_only("best_of", std::to_string(request.choice_count));
  request.streams = fields.flag("stream").value_or(request.streams);
  read_tool_rules(fields, request.rules);
  read_schema(fields, request.rules);
  narrow_cache_scope(fields, request.cache_scope);
}

void read_chat_logprobs(Fields& fields, runtime::Request& request) {
  const std::optional<int64_t> top_count = fields.integer("top_logprobs", 0, kMaxTopLogprobs);
  if (fields.flag("logprobs").value_or(request.top_logprob_count.has_value())) {
    request.top_logprob_count = top_count.value_or(request.top_logprob_count.value_or(0));
    return;
  }
  if (top_count.value_or(0) != 0) refuse_field("top_logprobs", "needs 'logprobs' to be true");
  request.top_logprob_count.reset();
}

void require_few_biases(const runtime::Request& request, size_t prompt_count) {
  const size_t count = request.sampling.logit_bias.size();
  if (count * request.choice_count * prompt_count <= kMaxBiases) return;
  refuse_field("logit_bias", "has ", count, " entries, and all choices together may have ", kMaxBiases);
}

// One text, one array of ids, or an array of either.
std::vector<const Json*> list_prompts(const Json& given) {
  if (!given.is_array() || given.empty() || given.front().is_number()) return {&given};
  std::vector<const Json*> prompts;
  for (const Json& prompt : given) prompts.push_back(&prompt);
  return prompts;
}

decltype(runtime::Request::input) read_prompt(const Json& given) {
  if (given.is_string()) return runtime::PlainText{given.get<std::string>(), core::Origin::kTemplate};
  if (!given.is_array())
    refuse_field("prompt", "must be a string, an array of token ids, or an array of those");
  return runtime::TokenIds{read_tokens(given, "prompt")};
}

}  // namespace

runtime::Request read_request(Fields& fields, runtime::Request base) {
  read_conversation_fields(fields, base);
  read_common_fields(fields, base, 1);
  read_chat_logprobs(fields, base);
  require_few_biases(base, 1);
  pass_harmless_fields(fields);
  fields.refuse_the_rest();
  return base;
}

Completions read_completions(Fields& fields, runtime::Request base) {
  if (!base.max_tokens) base.max_tokens = kDefaultCompletionTokens;
  read_common_fields(fields, base, 0);
  if (const Json* given = fields.find("logprobs"); given != nullptr && *given != false)
    base.top_logprob_count = fields.integer("logprobs", 0, kMaxTopLogprobs);
  Completions completions{.echoes = fields.flag("echo").value_or(false)};
  base.scores_prompt = completions.echoes && base.top_logprob_count;
  const std::vector<const Json*> prompts = list_prompts(fields.require("prompt"));
  fields.allow_only("add_special_tokens", "true");
  fields.allow_only("tools", "[]");
  pass_harmless_fields(fields);
  fields.refuse_the_rest();

  if (prompts.size() * base.choice_count > kMaxChoices)
    refuse_field("prompt", "and 'n' ask for more than ", kMaxChoices, " choices");
  require_few_biases(base, prompts.size());
  for (const Json* prompt : prompts) completions.requests.emplace_back(base).input = read_prompt(*prompt);
  return completions;
}

}  // namespace aprhost::openai
