#include "apps/cli/terminal/reply.hpp"

#include <atomic>
#include <csignal>

#include "apps/cli/io.hpp"
#include "apps/cli/terminal/progress.hpp"
#include "apps/cli/terminal/reply_printer.hpp"
#include "aprhost/sdk/log.hpp"
#include "libs/runtime/stream.hpp"

namespace aprhost::app {
namespace {

constexpr size_t kLongPromptTokens = 256;

std::atomic<bool> reply_was_interrupted = false;

void interrupt_reply(int number) {
  if (reply_was_interrupted.exchange(true)) end_by_signal(number);
}

void show_progress(ProgressBar& bar, runtime::Progress progress) {
  const size_t left = progress.prompt_tokens - progress.done_tokens;
  if (left == 0 || left >= kLongPromptTokens)
    bar.update("reading the prompt", progress.done_tokens, progress.prompt_tokens);
}

void log_cut(const runtime::End& end) {
  const runtime::Usage& usage = end.usage;
  if (end.finish == runtime::Finish::kMaxTokens)
    sdk::inform("the reply was cut at ", usage.reply_tokens, " tokens; -n allows more");
  if (end.finish == runtime::Finish::kContextFull) {
    sdk::inform("the reply was cut: the context of ", usage.prompt_tokens + usage.reply_tokens,
                " tokens is full");
  }
}

// Of one step. One that tells of no progress has finished the prompt.
runtime::Progress progress_in(const std::vector<runtime::Event>& events) {
  runtime::Progress last{};
  for (const runtime::Event& event : events) {
    const auto* progress = event.as<runtime::Progress>();
    last = progress != nullptr ? *progress : runtime::Progress{};
  }
  return last;
}

}  // namespace

Interruption::Interruption() {
  reply_was_interrupted = false;
  handler_.emplace(std::initializer_list<int>{SIGINT}, interrupt_reply, SA_RESTART);
}

bool Interruption::has_come() { return reply_was_interrupted; }

void end_if_interrupted() {
  if (reply_was_interrupted) end_by_signal(SIGINT);
}

Answer generate_answer(runtime::Runner& runner, runtime::Plan plan, const Watching& watching) {
  Answer answer(plan);
  ReplyPrinter printer;
  ProgressBar bar(true, ProgressBar::Unit::kTokens);
  const Interruption interruption;
  show_progress(bar, {watching.likely_cached_tokens, plan.turn.prompt.tokens.size()});
  for (runtime::Stream stream(runner, std::move(plan)); !stream.has_ended();) {
    if (Interruption::has_come() || !watching.goes_on(answer.reply().tokens.size())) stream.cancel();
    const std::vector<runtime::Event> events = stream.pull();
    show_progress(bar, progress_in(events));
    for (const runtime::Event& event : events) {
      answer.add(event);
      if (const auto* delta = event.as<chat::Delta>(); delta != nullptr && watching.prints)
        printer.show(*delta);
    }
  }
  if (watching.prints) printer.finish(answer.reply(), answer.is_sound());
  answer.require_generated();
  log_cut(answer.reply().end);
  return answer;
}

void require_printable(const runtime::Request& request, std::string_view advice) {
  if (request.choice_count > 1) throw runtime::BadField("n", sdk::concat("above 1 ", advice));
  if (request.top_logprob_count) throw runtime::BadField("logprobs", advice);
}

std::string describe_speed(const runtime::Usage& usage) {
  std::string line = sdk::concat("prompt: ", usage.prompt_tokens, " tokens");
  if (usage.cached_tokens != 0) line += sdk::concat(" (", usage.cached_tokens, " cached)");
  line += sdk::concat(" in ", format_fixed(usage.prompt_seconds, 2), " s; reply: ", usage.reply_tokens,
                      " tokens");
  if (usage.reply_tokens > 1)
    line += sdk::concat(" at ", format_fixed((usage.reply_tokens - 1) / usage.reply_seconds, 1), " tokens/s");
  if (usage.drafted_tokens != 0) {
    line += sdk::concat("; ", usage.accepted_tokens, " of ", usage.drafted_tokens, " guesses were right");
  }
  return line;
}

}  // namespace aprhost::app
