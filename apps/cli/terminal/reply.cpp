#include "apps/cli/terminal/reply.hpp"

#include <unistd.h>

#include <atomic>
#include <csignal>

#include "apps/cli/io.hpp"
#include "apps/cli/signals.hpp"
#include "apps/cli/terminal/progress.hpp"
#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/text.hpp"
#include "libs/api/parts.hpp"

namespace aprhost::app {
namespace {

constexpr size_t kLongPromptTokens = 256;

std::atomic<Model*> interruptible = nullptr;
std::atomic<bool> reply_was_interrupted = false;

void interrupt_reply(int number) {
  if (reply_was_interrupted.exchange(true)) end_by_signal(number);
  interruptible.load()->cancel();
}

}  // namespace

Reply generate_reply(Model& model, std::span<const Token> prompt, const GenerateOptions& options,
                     const TextCallback& on_text, size_t likely_cached_tokens) {
  model.parts().engine();  // While it is compiled there is no reply to keep, and Ctrl-C acts at once.
  interruptible = &model;
  reply_was_interrupted = false;
  const SignalHandler handler({SIGINT}, interrupt_reply, SA_RESTART);
  std::optional<ProgressBar> bar(std::in_place, true, ProgressBar::Unit::kTokens);
  model.parts().on_prompt_progress = [&](size_t done_tokens, size_t prompt_tokens) {
    if (reply_was_interrupted) model.cancel();  // `generate` forgets one that came just before it began.
    if (done_tokens == 0) done_tokens = likely_cached_tokens;  // The first step finds out.
    if (bar && prompt_tokens - done_tokens >= kLongPromptTokens)
      bar->update("reading the prompt", done_tokens, prompt_tokens);
  };
  const std::shared_ptr<void> unhook(nullptr, [&](void*) { model.parts().on_prompt_progress = nullptr; });
  return model.generate(prompt, options, [&](std::string_view text) {
    bar.reset();
    on_text(text);
  });
}

void end_if_interrupted() {
  if (reply_was_interrupted) end_by_signal(SIGINT);
}

void print_reply_text(std::string_view text) {
  static const bool on_terminal = ::isatty(STDOUT_FILENO) != 0;
  print(on_terminal ? sdk::printable(text, "\n\t") : text);
}

std::string_view finish_reason(Finish finish) {
  if (finish == Finish::kCancelled) return "cancelled";
  return finish == Finish::kStop ? "stop" : "length";
}

void log_cut(const Reply& reply, size_t prompt_tokens) {
  if (reply.finish == Finish::kMaxTokens)
    sdk::inform("the reply was cut at ", reply.tokens.size(), " tokens; -n allows more");
  if (reply.finish == Finish::kContextFull) {
    sdk::inform("the reply was cut: the context of ", prompt_tokens + reply.tokens.size(), " tokens is full");
  }
}

std::string describe_speed(const Reply& reply, size_t prompt_tokens) {
  const size_t reply_tokens = reply.tokens.size();
  std::string line = sdk::concat("prompt: ", prompt_tokens, " tokens");
  if (reply.cached_prompt_tokens != 0) line += sdk::concat(" (", reply.cached_prompt_tokens, " cached)");
  line += sdk::concat(" in ", format_fixed(reply.prompt_seconds, 2), " s; reply: ", reply_tokens, " tokens");
  if (reply_tokens > 1)
    line += sdk::concat(" at ", format_fixed((reply_tokens - 1) / reply.reply_seconds, 1), " tokens/s");
  if (reply.drafted_tokens != 0) {
    line += sdk::concat("; ", reply.accepted_tokens, " of ", reply.drafted_tokens, " guesses were right");
  }
  return line;
}

}  // namespace aprhost::app
