#include "apps/cli/command_line.hpp"
#include "apps/cli/io.hpp"
#include "apps/cli/npy.hpp"
#include "apps/cli/options/compute.hpp"
#include "apps/cli/options/model_argument.hpp"
#include "apps/cli/options/prompt.hpp"
#include "apps/cli/options/swaps.hpp"
#include "apps/cli/terminal/tracing.hpp"
#include "aprhost/sdk/json.hpp"
#include "libs/engine/score.hpp"
#include "libs/model/facts.hpp"

namespace aprhost::app {
namespace {

using sdk::Status;

constexpr uint32_t kRowsPerStep = 256;
constexpr uint32_t kReplyTokens = 16;

std::vector<int32_t> read_ids(const std::string& path, uint32_t vocabulary_size) {
  const sdk::Json array = read_json(path);
  if (!array.is_array() || array.empty())
    sdk::fail(Status::kMalformed, path, ": expected a JSON array of token ids");
  std::vector<int32_t> ids;
  for (const sdk::Json& id : array) {
    if (!id.is_number_unsigned() || id.get<uint64_t>() >= vocabulary_size) {
      sdk::fail(Status::kMalformed, path, ": item ", ids.size(), " is not a token id from 0 to ",
                vocabulary_size - 1);
    }
    ids.push_back(id.get<int32_t>());
  }
  return ids;
}

Options trace_stage_options() {
  return Options{
             {"payload", "", "run the prompt: the statistics of each layer, the top tokens and the reply"},
             {"layer", "PATTERN", "with --payload: every node of layer N, with this in its name, or all"},
             {"max-tokens,n", "N", "with --payload: the longest reply (16)"}} +
         prompt_options();
}

Options logits_options() {
  return Options{{"ids", "FILE", "in place of a prompt, a JSON array of token ids"},
                 {"logits", "OUT.npy", "with --ids: receives float32 [positions, vocabulary]"},
                 {"stepwise", "", "with --ids: feed the tokens one at a time, as in generation"}} +
         swap_options();
}

Status trace_stages(const Invocation& invocation) {
  refuse_options(invocation, logits_options(), "needs --ids FILE and --logits OUT.npy");
  const bool runs = invocation.has("payload");
  if (!runs)
    refuse_options(invocation, Options{{"layer"}, {"max-tokens"}} + compute_options(), "needs --payload");
  const uint32_t reply_tokens = invocation.count("max-tokens", 0, INT32_MAX).value_or(kReplyTokens);
  examined_backend(invocation);

  const runtime::Model model = load_model(invocation, runs ? Need::kRunnable : Need::kTokenizerOnly);
  const core::ModelFile& file = model.file();
  const tokenizer::NetworkFacts facts = model::network_facts(file);
  const tokenizer::Vocabulary& vocabulary = model.vocabulary();
  const chat::Prompt prompt = read_prompt(invocation, model, "What is 2+2?");
  const bool is_chat = !invocation.has("raw") && !vocabulary.chat_templates.empty();
  sdk::Json report = {{"format", file.format}, {"architecture", facts.architecture}, {"template", is_chat}};
  report.update(trace_prompt(vocabulary, prompt));
  if (runs) trace_payload(invocation, model, prompt, reply_tokens, report);

  if (invocation.has("json")) {
    print_json(report);
  } else {
    print_table({{"format", file.format},
                 {"architecture", facts.architecture},
                 {"vocabulary", sdk::concat(vocabulary.tokenizer.size(), " tokens")},
                 {"chat template", is_chat ? "used" : (invocation.has("raw") ? "turned off" : "none")}});
    print_trace(report, Stream::kOutput);
  }
  if (const sdk::Json anomaly = report.value("anomaly", sdk::Json()); anomaly.is_string()) {
    sdk::fail(Status::kCheckFailed, file.path, ": ", anomaly.get<std::string>());
  }
  return Status::kOk;
}

Status write_logits(const Invocation& invocation) {
  refuse_options(invocation, trace_stage_options(), "cannot go with --ids");
  const std::optional<std::string> ids_path = invocation.text("ids");
  const std::optional<std::string> logits_path = invocation.text("logits");
  if (!ids_path || !logits_path)
    sdk::fail(Status::kBadArgument, "trace needs --ids FILE and --logits OUT.npy");
  const engine::BackendChoice choice = examined_backend(invocation);
  SwapPlan swaps(invocation);
  const runtime::Model model = load_weights(invocation);
  const uint32_t vocabulary_size = model.network().settings.vocabulary_size;
  const std::vector<int32_t> ids = read_ids(*ids_path, vocabulary_size);

  const auto positions = static_cast<uint32_t>(ids.size());
  NpyWriter writer(*logits_path, {positions, vocabulary_size});
  auto program = model.compile(
      choice, {.context_tokens = positions,
               .outputs_per_sequence = invocation.has("stepwise") ? 1 : std::min(positions, kRowsPerStep)});
  engine::Scorer scorer(*program, ids.size());
  for (size_t done = 0; done < ids.size();) {
    const auto until_swap = std::span(ids).first(std::min(swaps.next_due(), ids.size()));
    scorer.feed(until_swap.subspan(done), [&](std::span<const float> logits) { writer.append(logits); });
    done = until_swap.size();
    if (done == ids.size()) break;
    const std::string backend = swaps.take_next();
    auto next = engine::compile_like(invocation.registry(), *program, backend, choice.examines);
    engine::log_swap(backend, *next, scorer.swap(*next, swaps.transfer()));
    program = std::move(next);
  }
  writer.finish();
  if (invocation.has("json")) {
    print_json({{"positions", positions},
                {"vocabulary", program->vocabulary_size()},
                {"backend", program->backend_id()}});
  }
  return Status::kOk;
}

Status trace(const Invocation& invocation) {
  return invocation.has("ids") ? write_logits(invocation) : trace_stages(invocation);
}

const Registration kTrace([] {
  return Command{"trace",
                 {"MODEL"},
                 "Show each stage from text to reply, or write the logits of given tokens",
                 trace_stage_options() + logits_options() + Options{{"json", "", "print JSON"}} +
                     compute_options() + model_options(),
                 {"aprhost trace model.gguf --payload",
                  "aprhost trace model.gguf -p \"Hello\" --payload --layer 0 --backend reference",
                  "aprhost trace model.gguf --ids ids.json --logits logits.npy --backend reference"},
                 trace};
});

}  // namespace
}  // namespace aprhost::app
