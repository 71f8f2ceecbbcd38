#include "apps/server/openai/task.hpp"

#include <algorithm>

#include "apps/server/http/refusal.hpp"
#include "libs/openai/reader.hpp"

namespace aprhost::server {
namespace {

using openai::Fields;
using openai::refuse_field;

constexpr size_t kMaxConstrainedChoices = 16;  // Each keeps masks of its own.
constexpr uint64_t kMaxUnstreamedLogprobs = 1 << 22;
// What is expected of a reply without `max_tokens`. Few fill a large context.
constexpr uint32_t kLongReplyTokens = 8192;

void read_stream_options(Fields& fields, Task& task) {
  const openai::Json* given = fields.find("stream_options");
  if (given == nullptr) return;
  Fields options(*given, "stream_options");
  task.streams_usage = options.flag("include_usage").value_or(false);
  task.streams_running_usage = options.flag("continuous_usage_stats").value_or(false) && task.streams_usage;
  options.allow({"include_obfuscation"});
  options.refuse_the_rest();
}

size_t estimate_logprob_bytes(const Task& task, uint32_t context_tokens) {
  const runtime::Request& request = task.request();
  if (request.streams || !request.top_logprob_count) return 0;
  uint64_t token_count = 0;
  for (const runtime::Plan& plan : task.plans) {
    const uint64_t scored_count = request.scores_prompt ? plan.turn.prompt.tokens.size() : 0;
    token_count +=
        std::min<uint64_t>(scored_count + request.max_tokens.value_or(kLongReplyTokens), context_tokens);
  }
  token_count *= request.choice_count;
  require_few_logprobs(token_count, *request.top_logprob_count);
  return token_count * logprob_bytes(*request.top_logprob_count);
}

}  // namespace

size_t logprob_bytes(size_t top_count) {
  return sizeof(runtime::Logprob) + top_count * sizeof(aprh_candidate);
}

void require_few_logprobs(uint64_t token_count, uint32_t top_count) {
  const uint64_t count = token_count * (top_count + 1);
  if (count <= kMaxUnstreamedLogprobs) return;
  refuse_field("logprobs", "could give ", count, " numbers, and one response holds ", kMaxUnstreamedLogprobs,
               "; stream it, or lower 'max_tokens'");
}

void require_model_name(std::string_view name, const ServedModel& model) {
  if (name == model.name) return;
  throw Refusal(404, sdk::concat("this server has the model '", model.name, "', not '", name, "'"), "model",
                "model_not_found");
}

void read_model_name(Fields& fields, const ServedModel& model) {
  const std::optional<std::string> name = fields.text("model");
  if (name && !model.answers_to_any_name) require_model_name(*name, model);
}

Task read_task(Api api, const openai::Json& request, const std::string& client, const ServedModel& model) {
  Fields fields(request);
  read_model_name(fields, model);
  Task task{.api = api, .returns_token_ids = fields.flag("return_token_ids").value_or(false)};
  read_stream_options(fields, task);

  runtime::Request base{.client = client, .cache_scope = {client}};
  openai::Completions asked;
  if (api == Api::kChat) {
    asked.requests.push_back(openai::read_request(fields, std::move(base)));
  } else {
    asked = openai::read_completions(fields, std::move(base));
  }
  task.echoes = asked.echoes;
  const size_t choice_count = asked.requests.size() * asked.requests.front().choice_count;
  for (runtime::Request& one : asked.requests) {
    task.plans.push_back(model.runner.prepare(std::move(one)));
    if (task.plans.back().turn.make_constraint && choice_count > kMaxConstrainedChoices)
      refuse_field("n", "may ask for at most ", kMaxConstrainedChoices, " choices that follow a schema");
  }
  task.held_logprob_bytes = estimate_logprob_bytes(task, model.runner.context_tokens());
  return task;
}

}  // namespace aprhost::server
