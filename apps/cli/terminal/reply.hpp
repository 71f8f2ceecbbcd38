// Generating a reply while the user watches.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "apps/cli/signals.hpp"
#include "apps/cli/terminal/answer.hpp"

namespace aprhost::app {

// While it lives, the first Ctrl-C only sets a flag, and a second one ends the program.
class Interruption {
 public:
  Interruption();
  // Since the last one was made.
  static bool has_come();

 private:
  std::optional<SignalHandler> handler_;
};

// If the last reply was interrupted, ends the program by the signal, so that a shell's loop stops too.
void end_if_interrupted();

struct Watching {
  bool prints = true;  // The reply as it comes.
  size_t likely_cached_tokens = 0;
  // Called between two steps, with the number of tokens so far. If it gives false, the reply is cancelled.
  std::function<bool(size_t token_count)> goes_on;
};

// With a progress bar for a long prompt. Ctrl-C ends the reply after the current step. Logs that a reply was
// cut, and throws if it could not be generated.
Answer generate_answer(runtime::Runner& runner, runtime::Plan plan, const Watching& watching);

// Throws for what only JSON can show: several choices, or log-probabilities. `advice` ends the message.
void require_printable(const runtime::Request& request, std::string_view advice);

// "prompt: 37 tokens in 0.05 s; reply: 7 tokens at 151.2 tokens/s"
std::string describe_speed(const runtime::Usage& usage);

}  // namespace aprhost::app
