// From an OpenAI-style request to the runtime's. Every field is obeyed, harmless or refused.
//
//   const Json json = parse_request(text);
//   Fields fields(json);
//   const Json* task_id = fields.find("task_id");  // The caller's own fields come first.
//   runtime::Request request = read_request(fields, defaults);
#pragma once

#include <vector>

#include "libs/openai/fields.hpp"
#include "libs/runtime/request.hpp"

namespace aprhost::openai {

// As for /v1/chat/completions. The result is `base`, with each part that the fields give replaced.
//
// - `messages` replaces the messages of a conversation in `base`, and keeps its tools and variables. Without
//   `messages` the input of `base` stays, and it is an error if that is a conversation with no messages.
// - `user`, `cache_salt` and the like narrow the cache scope of `base`.
// - `stream` sets Request::streams. `model`, `stream_options` and `return_token_ids` pass, and are the
//   caller's to look at.
//
// Throws a BadField, also for each field that neither this function nor the caller has read, and kMalformed
// for messages or tools of the wrong shape.
runtime::Request read_request(Fields& fields, runtime::Request base = {});

struct Completions {
  std::vector<runtime::Request> requests;  // One for each prompt. They differ in nothing else.
  bool echoes = false;                     // Each reply is to start with its prompt's text.
};

// The same for /v1/completions, whose `prompt` is a text, an array of ids, or an array of either.
Completions read_completions(Fields& fields, runtime::Request base = {});

}  // namespace aprhost::openai
