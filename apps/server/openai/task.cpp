#include "apps/server/openai/task.hpp"

#include <algorithm>
#include <charconv>
#include <random>

#include "apps/server/http/access.hpp"
#include "apps/server/http/refusal.hpp"
#include "apps/server/openai/turn.hpp"
#include "aprhost/sdk/json.hpp"

namespace aprhost::server {
namespace {

using sdk::Json;

constexpr int64_t kMaxChoices = 128;
constexpr size_t kMaxConstrainedChoices = 16;  // Each keeps masks of its own.
constexpr size_t kMaxBiases = 1 << 18;         // Of all choices together, since each has a copy.
constexpr int64_t kMaxTopLogprobs = 20;
constexpr size_t kMaxStops = 64;
constexpr size_t kMaxStopBytes = 1024;
// A response that is not streamed stays in memory until it is complete, and each of these takes about 80
// bytes.
constexpr uint64_t kMaxUnstreamedLogprobs = 1 << 22;
constexpr uint32_t kDefaultCompletionTokens = 16;  // OpenAI's.

std::vector<std::pair<int32_t, float>> read_logit_bias(Fields& fields, uint32_t id_count) {
  std::vector<std::pair<int32_t, float>> biases;
  const Json* given = fields.find("logit_bias");
  if (given == nullptr) return biases;
  if (!given->is_object()) refuse_field("logit_bias", "must be an object that maps token ids to numbers");
  for (const auto& [key, bias] : given->get_ref<const Json::object_t&>()) {
    uint32_t token = 0;
    const auto [end, problem] = std::from_chars(key.data(), key.data() + key.size(), token);
    if (problem != std::errc() || end != key.data() + key.size() || token >= id_count) {
      refuse_field("logit_bias", "needs token ids from 0 to ", id_count - 1, " as keys, not '", key, "'");
    }
    if (!bias.is_number() || std::abs(bias.get<double>()) > 100) {
      refuse_field("logit_bias", "needs a number from -100 to 100 for token ", token);
    }
    biases.emplace_back(token, bias.get<float>());
  }
  return biases;
}

engine::Sampling read_sampling(Fields& fields, const ServedModel& model) {
  engine::Sampling sampling;
  sampling.temperature = fields.number("temperature", 0, 2).value_or(1);
  sampling.top_p = fields.number("top_p", 0, 1).value_or(1);
  sampling.presence_penalty = fields.number("presence_penalty", -2, 2).value_or(0);
  sampling.frequency_penalty = fields.number("frequency_penalty", -2, 2).value_or(0);
  sampling.logit_bias = read_logit_bias(fields, model.id_count);
  // Clients made for llama.cpp ask for a random seed with -1.
  const int64_t seed = fields.integer("seed", INT64_MIN, INT64_MAX).value_or(-1);
  sampling.seed = seed == -1 ? std::random_device()() : seed;

  // These are llama.cpp's and vLLM's. The latter's penalty covers the whole text.
  sampling.top_k = std::max<int64_t>(fields.integer("top_k", -1, INT32_MAX).value_or(0), 0);
  sampling.min_p = fields.number("min_p", 0, 1).value_or(0);
  const std::optional<double> recent = fields.number("repeat_penalty", 0.01, 100);
  const std::optional<double> whole = fields.number("repetition_penalty", 0.01, 100);
  if (recent && whole) refuse_field("repetition_penalty", "cannot go with 'repeat_penalty'");
  sampling.repeat_penalty = recent.value_or(whole.value_or(1));
  const int64_t window =
      fields.integer("repeat_last_n", -1, INT32_MAX).value_or(whole ? -1 : sampling.repeat_window);
  sampling.repeat_window = window < 0 ? model.context_tokens : window;
  return sampling;
}

uint32_t read_max_tokens(Api api, Fields& fields, const ServedModel& model) {
  const int64_t least = api == Api::kChat ? 1 : 0;
  const std::optional<int64_t> old_name = fields.integer("max_tokens", least, INT32_MAX);
  const std::optional<int64_t> new_name = fields.integer("max_completion_tokens", least, INT32_MAX);
  if (api == Api::kCompletions && !old_name && !new_name) return kDefaultCompletionTokens;
  return std::min(old_name.value_or(model.context_tokens), new_name.value_or(INT32_MAX));
}

std::vector<std::string> read_stops(Fields& fields) {
  std::vector<std::string> stops;
  const Json* given = fields.find("stop");
  if (given == nullptr) return stops;
  const auto add = [&](const Json& stop) {
    const std::string* text = stop.get_ptr<const std::string*>();
    if (text == nullptr || text->empty() || text->size() > kMaxStopBytes || stops.size() == kMaxStops) {
      refuse_field("stop", "must be a string of 1 to ", kMaxStopBytes, " bytes, or an array of up to ",
                   kMaxStops, " of them");
    }
    stops.push_back(*text);
  };
  if (given->is_array()) {
    for (const Json& stop : *given) add(stop);
  } else {
    add(*given);
  }
  return stops;
}

void read_streaming(Fields& fields, Task& task) {
  task.streams = fields.flag("stream").value_or(false);
  if (const Json* given = fields.find("stream_options")) {
    Fields options(*given, "stream_options");
    task.streams_usage = options.flag("include_usage").value_or(false);
    options.allow({"include_obfuscation"});
    options.refuse_the_rest();
  }
}

// Either would break the promise that a finished reply has the form that was asked for. A forced call has no
// content, so no stop string can match in it.
void refuse_other_endings(const chat::ReplyRules& rules, const Task& task, bool ignores_eos) {
  using ToolChoice = chat::ReplyRules::ToolChoice;
  const bool forces_call =
      rules.tool_choice == ToolChoice::kRequired || rules.tool_choice == ToolChoice::kNamed;
  if (ignores_eos && (rules.schema || forces_call))
    refuse_field("ignore_eos", "cannot go with a JSON 'response_format' or a forced tool call");
  if (!task.stops.empty() && rules.schema && !forces_call)
    refuse_field("stop", "cannot go with a JSON 'response_format'");
}

// Whoever shares a cache can tell from a prompt's speed whether another's began alike.
engine::CacheScope read_cache_scope(Fields& fields, const std::string& client) {
  Json names = Json::array({client});
  for (const std::string_view name : {"user", "safety_identifier", "prompt_cache_key", "cache_salt"}) {
    const Json* value = fields.find(name);
    names.push_back(value != nullptr ? *value : Json());
  }
  return {sha256(json_text(names)), fields.flag("cache_prompt").value_or(true)};
}

void read_chat_options(Fields& fields, Task& task) {
  const std::optional<int64_t> top_count = fields.integer("top_logprobs", 0, kMaxTopLogprobs);
  if (fields.flag("logprobs").value_or(false)) {
    task.top_logprob_count = top_count.value_or(0);
  } else if (top_count.value_or(0) != 0) {
    refuse_field("top_logprobs", "needs 'logprobs' to be true");
  }
  fields.allow_only("modalities", R"(["text"])");
  fields.allow_only("verbosity", R"("medium")");
  for (const std::string_view name : {"functions", "function_call"}) {
    if (fields.find(name) != nullptr) refuse_field(name, "is obsolete; use 'tools' and 'tool_choice'");
  }
}

void read_completion_options(Fields& fields, Task& task) {
  task.top_logprob_count = fields.integer("logprobs", 0, kMaxTopLogprobs);
  task.echoes = fields.flag("echo").value_or(false);
  fields.allow_only("suffix", R"("")");
  fields.allow_only("best_of", std::to_string(task.choices_per_prompt));
  fields.allow({"response_format"});
}

// One text, one array of ids, or an array of either.
std::vector<const Json*> list_prompts(const Json& given) {
  if (!given.is_array() || given.empty() || given.front().is_number()) return {&given};
  std::vector<const Json*> prompts;
  for (const Json& prompt : given) prompts.push_back(&prompt);
  return prompts;
}

chat::Prompt read_prompt(const Json& given, const ServedModel& model) {
  if (given.is_string())
    return chat::plain_prompt(model.vocabulary, given.get<std::string>(), core::Origin::kTemplate);
  if (!given.is_array())
    refuse_field("prompt", "must be a string, an array of token ids, or an array of those");
  std::vector<core::Token> tokens = read_tokens(given, "prompt", model.id_count);
  return {model.vocabulary.tokenizer.decode(tokens), std::move(tokens)};
}

// Those of one prompt. `common` is what all choices share.
void add_choices(Task& task, const engine::Request& common, const chat::Turn& turn,
                 const ServedModel& model) {
  try {
    engine::require_room(turn.prompt.tokens.size(), model.context_tokens);
  } catch (const sdk::Error& error) {
    throw Refusal(400, error.what(), task.api == Api::kChat ? "messages" : "prompt",
                  turn.prompt.tokens.empty() ? "" : "context_length_exceeded");
  }
  if (turn.make_constraint && common.stop_tokens.empty()) {
    refuse_field("ignore_eos", "cannot go with strict tools, or with 'parallel_tool_calls' false");
  }
  if (turn.make_constraint && task.choices.size() + task.choices_per_prompt > kMaxConstrainedChoices) {
    refuse_field("n", "may ask for at most ", kMaxConstrainedChoices, " choices that follow a schema");
  }
  if ((task.choices.size() + task.choices_per_prompt) * common.sampling.logit_bias.size() > kMaxBiases) {
    refuse_field("logit_bias", "has ", common.sampling.logit_bias.size(),
                 " entries, and all choices together may have ", kMaxBiases);
  }
  if (!turn.prompt.warning.empty()) task.warnings.insert(turn.prompt.warning);
  for (uint32_t i = 0; i < task.choices_per_prompt; ++i) {
    engine::Request request = common;
    request.prompt = turn.prompt.tokens;
    if (turn.make_constraint) request.constraint = turn.make_constraint();
    request.sampling.seed += i;
    task.choices.push_back({std::move(request), turn.syntax, task.api == Api::kChat ? "" : turn.prompt.text});
  }
}

void require_bounded_logprobs(const Task& task, const ServedModel& model) {
  if (task.streams || !task.top_logprob_count) return;
  uint64_t count = 0;
  for (const Choice& choice : task.choices) {
    const uint64_t tokens = choice.request.max_tokens + (task.echoes ? choice.request.prompt.size() : 0);
    count += std::min<uint64_t>(tokens, model.context_tokens) * (*task.top_logprob_count + 1);
  }
  if (count > kMaxUnstreamedLogprobs) {
    refuse_field("logprobs", "could give ", count, " numbers, and one response holds ",
                 kMaxUnstreamedLogprobs, "; stream it, or lower 'max_tokens'");
  }
}

}  // namespace

void require_model_name(std::string_view name, const ServedModel& model) {
  if (name == model.name) return;
  throw Refusal(404, sdk::concat("this server has the model '", model.name, "', not '", name, "'"), "model",
                "model_not_found");
}

void read_model_name(Fields& fields, const ServedModel& model) {
  const std::optional<std::string> name = fields.text("model");
  if (name && !model.answers_to_any_name) require_model_name(*name, model);
}

Task read_task(Api api, const Json& request, const std::string& client, const ServedModel& model) {
  Fields fields(request);
  read_model_name(fields, model);
  fields.allow({"metadata", "store", "service_tier", "prediction", "prompt_cache_retention"});
  Task task{.api = api, .stops = read_stops(fields)};
  task.choices_per_prompt = fields.integer("n", 1, kMaxChoices).value_or(1);
  read_streaming(fields, task);
  api == Api::kChat ? read_chat_options(fields, task) : read_completion_options(fields, task);

  engine::Request common{.max_tokens = read_max_tokens(api, fields, model),
                         .sampling = read_sampling(fields, model),
                         .top_logprob_count = task.top_logprob_count.value_or(0),
                         .scores_prompt = task.echoes && task.top_logprob_count,
                         .cache_scope = read_cache_scope(fields, client)};
  const bool ignores_eos = fields.flag("ignore_eos").value_or(false);
  if (!ignores_eos) common.stop_tokens = model.vocabulary.stop_tokens;
  const auto rules = chat::ReplyRules::from_json(request);
  refuse_other_endings(rules, task, ignores_eos);

  if (api == Api::kChat) {
    add_choices(task, common, read_turn(fields, model), model);
    fields.refuse_the_rest();
  } else {
    const std::vector<const Json*> prompts = list_prompts(fields.require("prompt"));
    fields.refuse_the_rest();
    if (prompts.size() * task.choices_per_prompt > kMaxChoices) {
      refuse_field("prompt", "and 'n' ask for more than ", kMaxChoices, " choices");
    }
    for (const Json* given : prompts) {
      const chat::Prompt prompt = read_prompt(*given, model);
      // A plain completion is all text, also where it looks like reasoning.
      add_choices(task, common,
                  rules.schema ? model.assistant.prepare(prompt, rules) : chat::Turn{.prompt = prompt},
                  model);
    }
  }
  require_bounded_logprobs(task, model);
  return task;
}

}  // namespace aprhost::server
