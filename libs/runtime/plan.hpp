// A request that has been checked and made ready for the engine.
#pragma once

#include "libs/runtime/errors.hpp"
#include "libs/runtime/model.hpp"
#include "libs/runtime/request.hpp"

namespace aprhost::runtime {

struct Plan {
  Request request;  // Without its input.
  // `turn.prompt` has the text, the ids, a warning, and the hints that the template does not read.
  chat::Turn turn;
  engine::Sampling sampling;  // With every default filled in, and the first choice's seed.
  bool continues_text = false;
};

// Renders and tokenizes the prompt and compiles the schemas, on the calling thread. Throws a BadField, a
// ContextOverflow, a chat::SkippedMessage or another Error if the request cannot be obeyed. `cache_tokens` is
// the longest sequence that the cache holds.
Plan prepare(const Model& model, Request request, uint32_t cache_tokens = UINT32_MAX);

// The same, for a prompt that will only be counted or shown. It may have any length, and needs no weights.
chat::Prompt render(const Model& model, const Request& request);

}  // namespace aprhost::runtime
