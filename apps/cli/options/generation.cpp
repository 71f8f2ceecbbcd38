#include "apps/cli/options/generation.hpp"

#include <limits>
#include <random>

#include "apps/cli/input_file.hpp"
#include "apps/cli/io.hpp"
#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/log.hpp"
#include "libs/engine/stop_strings.hpp"
#include "libs/grammar/json_rules.hpp"

namespace aprhost::app {
namespace {

// It is compiled here too, so that a refusal names the file and comes before the model is loaded.
std::string read_schema(const Invocation& invocation, const std::string& path) {
  for (const std::string_view option : {"stop", "ignore-eos"}) {
    if (!invocation.has(option)) continue;
    sdk::fail(sdk::Status::kBadArgument, "--", option,
              " cannot go with --json-schema, which decides where a reply ends");
  }
  const sdk::Json schema = read_json(path);
  grammar::Grammar rules;
  sdk::with_subject(input_name(path), [&] { grammar::json_value(rules, schema); });
  return schema.dump();
}

}  // namespace

Options generation_options() {
  return {{"max-tokens,n", "N", "the longest reply (2048)"},
          {"temperature", "T", "0 always takes the likeliest token (0)"},
          {"top-k", "K", "sample from the K likeliest tokens; 0 for all (0)"},
          {"top-p", "P", "sample from the likeliest tokens that together have probability P (1)"},
          {"min-p", "P", "leave out tokens less than P times as likely as the likeliest (0)"},
          {"repeat-penalty", "R", "above 1, makes recent tokens less likely (1)"},
          {"repeat-last-n", "N", "how many tokens count as recent (64)"},
          {"seed", "N", "makes sampling repeatable (random)"},
          {"stop", "TEXT", "end the reply before this text; repeatable", true},
          {"ignore-eos", "", "go on past the model's stop tokens"},
          {"json-schema", "FILE", "make the reply JSON that is valid by this schema"},
          {"draft", "lookup|MODEL|off", "guess ahead from the text so far, or with a smaller model (off)"}};
}

GenerateOptions generate_options(const Invocation& invocation) {
  constexpr uint64_t kMost = std::numeric_limits<int32_t>::max();
  GenerateOptions options{.ignore_eos = invocation.has("ignore-eos"), .stop = invocation.texts("stop")};
  const engine::StopStrings checked(options.stop);
  options.max_tokens = invocation.count("max-tokens", 0, kMost).value_or(options.max_tokens);
  options.temperature = invocation.number("temperature", 0, 100).value_or(options.temperature);
  options.top_k = invocation.count("top-k", 0, kMost).value_or(options.top_k);
  options.top_p = invocation.number("top-p", 0, 1).value_or(options.top_p);
  options.min_p = invocation.number("min-p", 0, 1).value_or(options.min_p);
  options.repeat_penalty = invocation.number("repeat-penalty", 0.01, 100).value_or(options.repeat_penalty);
  options.repeat_window = invocation.count("repeat-last-n", 0, kMost).value_or(options.repeat_window);
  options.seed = invocation.count("seed", 0, kRandomSeed - 1).value_or(std::random_device()());
  if (const auto path = invocation.text("json-schema")) options.json_schema = read_schema(invocation, *path);
  if (options.temperature == 0 && (options.top_k > 1 || options.top_p < 1 || options.min_p > 0)) {
    sdk::warn("--top-k, --top-p and --min-p have no effect unless --temperature is above 0");
  }
  return options;
}

}  // namespace aprhost::app
