// From the JSON of a request to what the engine is to generate. Every field is obeyed, harmless or refused.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "apps/server/openai/fields.hpp"
#include "apps/server/served_model.hpp"
#include "libs/engine/engine.hpp"

namespace aprhost::server {

enum class Api { kChat, kCompletions };

struct Choice {
  engine::Request request;  // Without callbacks.
  chat::ReplySyntax syntax;
  std::string prompt_text;  // Of a completion.
};

struct Task {
  Api api;
  std::vector<Choice> choices;  // [prompts, choices_per_prompt]
  uint32_t choices_per_prompt = 1;
  std::vector<std::string> stops;
  std::optional<uint32_t> top_logprob_count;  // Empty if no log-probabilities are wanted.
  std::set<std::string> warnings;             // Each is one line of ASCII, about a prompt.
  bool echoes = false;
  bool streams = false;
  bool streams_usage = false;
};

// Each throws an Error if the request cannot be obeyed. `client` is from Access::identify.
Task read_task(Api api, const Fields::Json& request, const std::string& client, const ServedModel& model);
void read_model_name(Fields& fields, const ServedModel& model);
void require_model_name(std::string_view name, const ServedModel& model);

}  // namespace aprhost::server
