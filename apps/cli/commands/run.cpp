#include <unistd.h>

#include <algorithm>

#include "apps/cli/batch/batch.hpp"
#include "apps/cli/command_line.hpp"
#include "apps/cli/io.hpp"
#include "apps/cli/options/compute.hpp"
#include "apps/cli/options/generation.hpp"
#include "apps/cli/options/model_argument.hpp"
#include "apps/cli/options/prompt.hpp"
#include "apps/cli/options/swaps.hpp"
#include "apps/cli/terminal/reply.hpp"
#include "apps/cli/terminal/session.hpp"
#include "apps/cli/terminal/tracing.hpp"
#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/text.hpp"

namespace aprhost::app {
namespace {

using sdk::fail;
using sdk::Status;

bool wants_json(const Invocation& invocation) {
  const std::string format = sdk::lower_case(invocation.text("format").value_or("text"));
  if (format != "text" && format != "json")
    fail(Status::kBadArgument, "--format needs text or json, not '", format, "'");
  return format == "json" || invocation.has("json") || invocation.has("batch-jsonl");
}

void answer_one(const Invocation& invocation, const runtime::Model& model, runtime::Request flags,
                runtime::RunOptions options, SwapPlan swaps) {
  const bool as_json = wants_json(invocation);
  runtime::Plan plan = read_plan(invocation, model, std::move(flags));
  if (!as_json) require_printable(plan.request, "needs --json");
  // A script gains more from a reply that was checked, and drawn again if need be, than from an early start.
  // A swap must see each token as it is drawn.
  const bool is_watched = plan.request.streams || is_terminal(Stream::kOutput);
  plan.request.streams = (!as_json && is_watched) || !swaps.is_done();

  // Before the model is compiled for the reply, so that it is in memory only once.
  if (invocation.has("trace")) trace_run(invocation, model, plan.turn.prompt);
  options.sequence_count = std::min(options.sequence_count, plan.request.choice_count);
  options.most_tokens = most_tokens_of(plan);  // A backend may allocate all of it.
  runtime::Runner runner(model, options);
  if (const size_t prompt_tokens = plan.turn.prompt.tokens.size(); prompt_tokens >= runner.context_tokens()) {
    throw runtime::ContextOverflow(
        {prompt_tokens, true, runner.context_tokens(), runtime::ContextOverflow::Limit::kCacheBudget});
  }

  const auto swap_if_due = [&](size_t token_count) {
    swaps.swap_if_due(runner, token_count);
    return true;
  };
  const Answer answer =
      generate_answer(runner, std::move(plan), {.prints = !as_json, .goes_on = swap_if_due});
  // A reply that has failed has no figures.
  if (const runtime::Usage& usage = answer.reply().end.usage; usage.prompt_tokens != 0)
    sdk::inform(describe_speed(usage));
  if (as_json) print_json(answer.report(runner));
  end_if_interrupted();
  answer.require_sound();
}

Status run(const Invocation& invocation) {
  const bool as_json = wants_json(invocation);
  const bool is_batch = invocation.has("batch-jsonl");
  if (is_batch && gives_prompt(invocation)) fail(Status::kBadArgument, "--batch-jsonl gives all the prompts");
  if (!is_batch && !gives_prompt(invocation) && ::isatty(STDIN_FILENO) != 0) {
    refuse_options(invocation,
                   {{"raw"}, {"json"}, {"format"}, {"swap-backend"}, {"trace"}, {"logprobs"}, {"parallel"}},
                   "needs a prompt; give -p TEXT or -f FILE");
    return converse(invocation);
  }
  if (!as_json) refuse_options(invocation, logprob_options(), "needs --json");
  runtime::Request flags = request_from_flags(invocation, runtime::SamplingDefaults::kGreedy);
  SwapPlan swaps(invocation);
  runtime::RunOptions options = run_options(invocation);
  options.sequence_count = read_parallel(invocation);

  const runtime::Model model = load_model(invocation);
  model.network();  // A model that cannot run is refused before the prompt is waited for.
  if (is_batch) {
    answer_batch(invocation, model, std::move(flags), std::move(options), std::move(swaps));
  } else {
    answer_one(invocation, model, std::move(flags), std::move(options), std::move(swaps));
  }
  return Status::kOk;
}

const Registration kRun([] {
  return Command{
      "run",
      {"MODEL", "[PROMPT]"},
      "Answer a prompt",
      prompt_options() + generation_options() + logprob_options() +
          Options{{"json", "", "print the reply and its tokens as JSON"},
                  {"format", "text|json", "json is the same as --json"},
                  {"trace", "", "show the prompt's tokens, each layer and the top tokens on stderr"},
                  {"stream", "",
                   "print a reply as it comes even if a pipe would get it only once it is checked"}} +
          batch_options() + compute_options() + cache_options() + swap_options() + model_options(),
      {"aprhost run HuggingFaceTB/SmolLM2-135M-Instruct -p \"What is the capital of France?\"",
       "aprhost run model.gguf -p \"Summarise this:\" -f notes.txt --temperature 0.7 --seed 1",
       "git diff | aprhost run model.gguf \"Write a commit message for this change:\"",
       "aprhost run model.gguf --raw -p \"Once upon a time\" -n 64 --json",
       "aprhost run model.gguf --batch-jsonl questions.jsonl > answers.jsonl"},
      run};
});

}  // namespace
}  // namespace aprhost::app
