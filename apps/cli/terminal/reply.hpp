// A reply as `run` and `chat` show it.
#pragma once

#include <string>
#include <string_view>

#include "aprhost/aprhost.hpp"

namespace aprhost::app {

// Model::generate, with a progress bar for a long prompt. The first Ctrl-C ends the reply after the current
// step, and a second one ends the program.
Reply generate_reply(Model& model, std::span<const Token> prompt, const GenerateOptions& options,
                     const TextCallback& on_text, size_t likely_cached_tokens = 0);
// If the last reply was interrupted, ends the program by the signal, so that a shell's loop stops too.
void end_if_interrupted();

// To stdout. A model can write escape sequences, so on a terminal control characters are escaped.
void print_reply_text(std::string_view text);

// "stop", "length" or "cancelled"
std::string_view finish_reason(Finish finish);
// Logs that the reply was cut by its limit or by the context, if it was.
void log_cut(const Reply& reply, size_t prompt_tokens);
// "prompt: 37 tokens in 0.05 s; reply: 7 tokens at 151.2 tokens/s"
std::string describe_speed(const Reply& reply, size_t prompt_tokens);

}  // namespace aprhost::app
