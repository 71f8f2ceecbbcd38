// From the JSON of a request to the plans that answer it, within the server's limits.
#pragma once

#include <string>
#include <vector>

#include "apps/server/served_model.hpp"
#include "libs/openai/fields.hpp"

namespace aprhost::server {

enum class Api : uint8_t { kChat, kCompletions };

struct Task {
  // What all plans have in common.
  const runtime::Request& request() const { return plans.front().request; }

  Api api;
  std::vector<runtime::Plan> plans;  // One for each prompt.
  bool echoes = false;
  bool returns_token_ids = false;
  bool streams_usage = false;
  bool streams_running_usage = false;  // In every event.
  size_t held_logprob_bytes = 0;       // An estimate, for a response that is not streamed.
};

// Each throws an Error if the request cannot be obeyed. `client` is from Access::identify.
Task read_task(Api api, const openai::Json& request, const std::string& client, const ServedModel& model);
void read_model_name(openai::Fields& fields, const ServedModel& model);
void require_model_name(std::string_view name, const ServedModel& model);
// For a response that is not streamed. It stays in memory until it is complete.
void require_few_logprobs(uint64_t token_count, uint32_t top_count);

// The memory of one token's log-probabilities.
size_t logprob_bytes(size_t top_count);

}  // namespace aprhost::server
