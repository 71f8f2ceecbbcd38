#include <unistd.h>

#include <algorithm>
#include <sstream>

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

struct Task {
  chat::Prompt prompt;
  std::optional<sdk::Json> id;
};

// A line of --batch-jsonl is {"prompt": TEXT, "task_id": ANY}. All are checked before the first runs.
std::vector<Task> read_batch(const Invocation& invocation, const Model::Parts& parts) {
  const std::string path = invocation.text("batch-jsonl").value();
  const uint32_t limit = api::context_limit(parts.options, parts.network.settings);
  const std::optional<std::string> system = read_system_message(invocation);
  std::istringstream lines(read_text(path));
  std::vector<Task> tasks;
  size_t number = 0;
  for (std::string line; ++number, getline(lines, line);) {
    if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
    sdk::with_subject(sdk::concat(path, ": line ", number), [&] {
      const sdk::Json task = sdk::parse_json(line);
      if (!task.contains("prompt") || !task["prompt"].is_string()) {
        fail(Status::kMalformed, "expected an object with the string \"prompt\"");
      }
      tasks.push_back({prompt_for_text(invocation, parts.vocabulary, task["prompt"], system),
                       task.value("task_id", sdk::Json())});
      engine::require_room(tasks.back().prompt.tokens.size(), limit);
    });
  }
  if (tasks.empty()) fail(Status::kBadArgument, path, ": there are no prompts in it");
  return tasks;
}

// No more than the replies can use, since a backend may allocate all of it.
uint32_t context_for(const Model::Parts& parts, const std::vector<Task>& tasks, uint32_t max_tokens) {
  size_t longest = 0;
  for (const Task& task : tasks) longest = std::max(longest, task.prompt.tokens.size());
  const uint64_t limit = api::context_limit(parts.options, parts.network.settings);
  engine::require_room(longest, limit);
  const bool needs_more = longest + GenerateOptions().max_tokens > parts.context_tokens;
  return std::min<uint64_t>(longest + std::max(max_tokens, 1U), needs_more ? limit : parts.context_tokens);
}

Reply answer(Model& model, const chat::Prompt& prompt, const GenerateOptions& options, SwapPlan swaps,
             bool streams) {
  size_t token_count = 0;
  const auto swap_if_due = [&] {
    while (swaps.next_due() <= token_count) {
      model.parts().engine();  // Its own failure is not the swap's.
      try {
        model.parts().swap(swaps.take_next(), swaps.transfer());
      } catch (const sdk::Error& error) {
        sdk::warn("the swap failed, so the reply goes on on ", model.backend(), ": ", error.what());
      }
    }
  };
  swap_if_due();
  Reply reply = generate_reply(model, prompt.tokens, options, [&](std::string_view text) {
    if (streams) print_reply_text(text);
    ++token_count;
    if (model.parts().engine().load().running_requests != 0) swap_if_due();
  });
  if (streams) print("\n");
  log_cut(reply, prompt.tokens.size());
  sdk::inform(describe_speed(reply, prompt.tokens.size()));
  return reply;
}

bool wants_json(const Invocation& invocation) {
  const std::string format = sdk::lower_case(invocation.text("format").value_or("text"));
  if (format != "text" && format != "json")
    fail(Status::kBadArgument, "--format needs text or json, not '", format, "'");
  return format == "json" || invocation.has("json") || invocation.has("batch-jsonl");
}

Status run(const Invocation& invocation) {
  const bool as_json = wants_json(invocation);
  const bool is_batch = invocation.has("batch-jsonl");
  if (is_batch && gives_prompt(invocation)) fail(Status::kBadArgument, "--batch-jsonl gives all the prompts");
  if (!is_batch && !gives_prompt(invocation) && ::isatty(STDIN_FILENO) != 0) {
    for (const std::string_view option : {"raw", "json", "format", "swap-backend", "trace"}) {
      if (invocation.has(option))
        fail(Status::kBadArgument, "--", option, " needs a prompt; give -p TEXT or -f FILE");
    }
    return converse(invocation);
  }
  GenerateOptions options = generate_options(invocation);
  const SwapPlan swaps(invocation);

  Model model = load_library_model(invocation);
  Model::Parts& parts = model.parts();
  const std::vector<Task> tasks = is_batch ? read_batch(invocation, parts)
                                           : std::vector<Task>{{read_prompt(invocation, parts.vocabulary)}};
  parts.context_tokens = context_for(parts, tasks, options.max_tokens);
  options.continues_text = invocation.has("raw") || parts.vocabulary.chat_templates.empty();

  // Before the model is compiled for the replies, so that it is in memory only once.
  for (const Task& task : tasks) {
    if (invocation.has("trace")) trace_run(invocation, load_model(invocation), task.prompt);
  }

  for (const auto& [prompt, id] : tasks) {
    const Reply reply = answer(model, prompt, options, swaps, !as_json);
    sdk::Json report = {{"text", reply.text},
                        {"prompt_tokens", prompt.tokens},
                        {"tokens", reply.tokens},
                        {"finish_reason", finish_reason(reply.finish)},
                        {"backend", model.backend()},
                        {"seed", options.seed},
                        {"prompt_seconds", reply.prompt_seconds},
                        {"reply_seconds", reply.reply_seconds},
                        {"drafted_tokens", reply.drafted_tokens},
                        {"accepted_tokens", reply.accepted_tokens}};
    if (!options.json_schema.empty()) report["reasoning"] = reply.reasoning;
    if (!prompt.warning.empty()) report["warning"] = prompt.warning;
    if (id) report["task_id"] = *id;
    if (is_batch) {
      print(report.dump() + '\n');
    } else if (as_json) {
      print_json(report);
    }
    end_if_interrupted();
    // Without the report, only the exit code can tell a script that the text is not what it asked for.
    if (!options.json_schema.empty() && reply.finish != Finish::kStop && !as_json) {
      fail(Status::kInferenceFailed, "the reply is not finished, so it may not be valid by the schema");
    }
  }
  return Status::kOk;
}

const Registration kRun([] {
  return Command{
      "run",
      {"MODEL", "[PROMPT]"},
      "Answer a prompt",
      prompt_options() + generation_options() +
          Options{
              {"json", "", "print the reply and its tokens as JSON"},
              {"format", "text|json", "json is the same as --json"},
              {"trace", "", "show the prompt's tokens, each layer and the top tokens on stderr"},
              {"stream", "", "accepted for apr's sake: text is always streamed"},
              {"batch-jsonl", "FILE", "answer each line's {\"prompt\", \"task_id\"} with a line of JSON"}} +
          compute_options() + swap_options() + model_options(),
      {"aprhost run HuggingFaceTB/SmolLM2-135M-Instruct -p \"What is the capital of France?\"",
       "aprhost run model.gguf -p \"Summarise this:\" -f notes.txt --temperature 0.7 --seed 1",
       "git diff | aprhost run model.gguf \"Write a commit message for this change:\"",
       "aprhost run model.gguf --raw -p \"Once upon a time\" -n 64 --json"},
      run};
});

}  // namespace
}  // namespace aprhost::app
