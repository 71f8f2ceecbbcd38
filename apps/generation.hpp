// The flags that shape a reply: its length, sampling and speculation.
#pragma once

#include <memory>

#include "apps/command.hpp"
#include "libs/engine/compile.hpp"
#include "libs/engine/engine.hpp"
#include "libs/model/settings.hpp"
#include "libs/tokenizer/vocabulary.hpp"

namespace aprhost::app {

constexpr uint32_t kDefaultMaxTokens = 2048;

Options generation_options();

// With its length and sampling set. Without --seed, the seed is random.
engine::Request read_request(const Invocation& invocation);

// What --draft asks for; null for none. The other arguments describe the model that checks the drafts.
std::unique_ptr<engine::Drafter> make_drafter(const Invocation& invocation,
                                              const tokenizer::Vocabulary& vocabulary,
                                              const model::Settings& settings,
                                              const engine::BackendChoice& choice, uint32_t context_tokens);

}  // namespace aprhost::app
