#include "apps/cli/options/generation.hpp"

#include "apps/cli/command_line.hpp"
#include "apps/cli/input_file.hpp"
#include "apps/cli/io.hpp"
#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/log.hpp"
#include "libs/engine/stop_strings.hpp"
#include "libs/grammar/json_rules.hpp"
#include "libs/openai/reader.hpp"

namespace aprhost::app {
namespace {

constexpr uint32_t kDefaultMaxTokens = 2048;
constexpr uint64_t kMaxTopLogprobs = 20;

// It is compiled here too, so that a refusal names the file and comes before the model is loaded.
std::shared_ptr<const sdk::Json> read_schema(const Invocation& invocation, const std::string& path) {
  refuse_options(invocation, {{"ignore-eos"}},
                 "cannot go with --json-schema, which decides where a reply ends");
  auto schema = std::make_shared<const sdk::Json>(read_json(path));
  grammar::Grammar rules;
  sdk::with_subject(input_name(path), [&] { grammar::json_value(rules, *schema); });
  return schema;
}

// As in llama.cpp and in a request, -1 lifts a limit. It gives `unlimited`.
std::optional<uint32_t> read_limit(const Invocation& invocation, std::string_view option,
                                   uint32_t unlimited) {
  if (invocation.text(option) == "-1") return unlimited;
  return invocation.count(option, 0, INT32_MAX);
}

runtime::SamplingOptions read_sampling_flags(const Invocation& invocation) {
  return {.temperature = invocation.number("temperature", 0, 100),
          .top_k = read_limit(invocation, "top-k", 0),
          .top_p = invocation.number("top-p", 0, 1),
          .min_p = invocation.number("min-p", 0, 1),
          .repeat_penalty = invocation.number("repeat-penalty", 0.01, 100),
          .repeat_window = read_limit(invocation, "repeat-last-n", runtime::kWholeText),
          .presence_penalty = invocation.number("presence-penalty", -2, 2),
          .frequency_penalty = invocation.number("frequency-penalty", -2, 2),
          .seed = invocation.text("seed") == "-1" ? std::nullopt : invocation.count("seed", 0, UINT64_MAX)};
}

}  // namespace

Options generation_options() {
  return {
      {"max-tokens,n", "N", "the longest reply; -1 for the whole context (2048)"},
      {"temperature", "T", "0 always takes the likeliest token (run: 0; chat: the model's own)"},
      {"top-k", "K", "sample from the K likeliest tokens; 0 for all (run: 0; chat: the model's own)"},
      {"top-p", "P", "sample from the likeliest tokens that add up to P (run: 1; chat: the model's own)"},
      {"min-p", "P", "drop tokens under P times as likely as the best (run: 0; chat: the model's own)"},
      {"repeat-penalty", "R", "above 1, makes recent tokens less likely (run: 1; chat: the model's own)"},
      {"repeat-last-n", "N", "how many tokens count as recent; -1 for all (64)"},
      {"presence-penalty", "P", "from -2 to 2; taken from the logit of each token that the reply has (0)"},
      {"frequency-penalty", "P", "from -2 to 2; the same, for each time that the reply has it (0)"},
      {"seed", "N", "makes sampling repeatable (random)"},
      {"stop", "TEXT", "end the answer before this text; repeatable", true},
      {"ignore-eos", "", "go on past the model's stop tokens"},
      {"json-schema", "FILE", "make the reply JSON that is valid by this schema"},
      {"draft", "lookup|MODEL|off", "guess ahead from the text so far, or with a smaller model (off)"}};
}

Options logprob_options() {
  return {{"logprobs", "N", "with --json, add each token's log-probability and its N likeliest rivals"}};
}

runtime::Request request_from_flags(const Invocation& invocation, runtime::SamplingDefaults defaults) {
  runtime::Request request{
      .sampling = read_sampling_flags(invocation),
      .defaults = defaults,
      .max_tokens = read_limit(invocation, "max-tokens", UINT32_MAX).value_or(kDefaultMaxTokens),
      .stops = invocation.texts("stop"),
      .ignores_eos = invocation.has("ignore-eos"),
      .top_logprob_count = invocation.count("logprobs", 0, kMaxTopLogprobs),
      .streams = invocation.has("stream")};
  const engine::StopStrings checked(request.stops);
  if (const auto path = invocation.text("json-schema")) {
    request.rules.schema = read_schema(invocation, *path);
    request.rules.schema_name = input_name(*path);
  }
  return request;
}

runtime::Request request_from_file(const Invocation& invocation, const runtime::Request& flags,
                                   openai::Fields& fields, std::string_view file_name) {
  runtime::Request request = openai::read_request(fields, flags);
  const auto restore = [&](std::string_view flag, const auto& given, auto& value) {
    if (!invocation.has(flag) || value == given) return;
    if (!file_name.empty()) sdk::inform("--", flag, " replaces what ", file_name, " sets");
    value = given;
  };
  const runtime::SamplingOptions& given = flags.sampling;
  runtime::SamplingOptions& sampling = request.sampling;
  restore("temperature", given.temperature, sampling.temperature);
  restore("top-k", given.top_k, sampling.top_k);
  restore("top-p", given.top_p, sampling.top_p);
  restore("min-p", given.min_p, sampling.min_p);
  restore("repeat-penalty", given.repeat_penalty, sampling.repeat_penalty);
  restore("repeat-last-n", given.repeat_window, sampling.repeat_window);
  restore("presence-penalty", given.presence_penalty, sampling.presence_penalty);
  restore("frequency-penalty", given.frequency_penalty, sampling.frequency_penalty);
  restore("seed", given.seed, sampling.seed);
  restore("max-tokens", flags.max_tokens, request.max_tokens);
  restore("stop", flags.stops, request.stops);
  restore("ignore-eos", flags.ignores_eos, request.ignores_eos);
  restore("logprobs", flags.top_logprob_count, request.top_logprob_count);
  restore("stream", flags.streams, request.streams);
  restore("json-schema", flags.rules.schema, request.rules.schema);
  if (flags.rules.schema) request.rules.schema_name = flags.rules.schema_name;
  return request;
}

}  // namespace aprhost::app
