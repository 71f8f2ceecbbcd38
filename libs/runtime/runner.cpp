#include "libs/runtime/runner.hpp"

#include "aprhost/sdk/text.hpp"
#include "libs/runtime/choice.hpp"

namespace aprhost::runtime {
namespace {

// Each takes a row of logits, a megabyte for the largest vocabularies.
constexpr uint32_t kScoredRowsPerStep = 32;

// A draft model's cache is taken out of the workload's budget.
std::unique_ptr<engine::Drafter> make_drafter(const Model& model, const RunOptions& options,
                                              engine::Workload& workload) {
  if (options.draft.empty() || options.draft == "off") return nullptr;
  if (options.draft == "lookup") return engine::lookup_drafter();
  const Model small(model.registry(), options.open_draft(options.draft));
  const uint32_t most = std::min(workload.context_tokens + engine::kMaxDraftTokens, small.context_limit());
  model.require_same_tokenizer(small, "a draft model");
  auto program = small.compile(options.backend, {.context_tokens = most,
                                                 .cache_bytes = workload.cache_bytes,
                                                 .context_may_shrink = workload.context_may_shrink,
                                                 .is_draft = true});
  if (workload.cache_bytes != 0)
    workload.cache_bytes -= std::min(engine::cache_bytes(*program), workload.cache_bytes - 1);
  return engine::model_drafter(std::move(program), model.network().settings.vocabulary_size);
}

}  // namespace

Runner::Compiled Runner::compile(const Model& model, const RunOptions& options) {
  engine::Workload workload{.context_tokens = std::min(model.context_limit(), options.most_tokens),
                            .sequence_count = options.sequence_count,
                            .spare_outputs = options.scores_prompts ? kScoredRowsPerStep : 0,
                            .cache_bytes = options.cache_bytes,
                            .context_may_shrink = model.options().context_tokens == 0};
  model.vocabulary();  // A fault in it shows before the weights are read.
  auto drafter = make_drafter(model, options, workload);
  if (drafter) workload.outputs_per_sequence = engine::kMaxDraftTokens + 1;
  // Whoever names a budget means it to be used. Otherwise an idle model stays small.
  const auto retention = options.cache_bytes != 0 ? engine::Retention::kAll : engine::Retention::kRecent;
  return {std::make_unique<engine::Engine>(model.compile(options.backend, workload), std::move(drafter),
                                           std::chrono::steady_clock::now, retention),
          workload};
}

Runner::Runner(const Model& model, const RunOptions& options) : Runner(model, compile(model, options)) {}

Runner::Runner(Model model, std::unique_ptr<core::Program> program)
    : Runner(std::move(model), Compiled{std::make_unique<engine::Engine>(std::move(program))}) {}

Runner::Runner(Model model, Compiled compiled)
    : model_(std::move(model)), workload_(compiled.workload), scheduler_(std::move(compiled.engine)) {}

Runner::Ticket Runner::submit(Plan plan, Sink sink) {
  const auto submission = std::make_shared<const Submission>(
      Submission{model_, std::move(plan), std::move(sink), scheduler_, scheduler_.new_group()});
  std::vector<engine::Request> requests;
  for (uint32_t i = 0; i < submission->plan.request.choice_count; ++i)
    requests.push_back(std::make_shared<Choice>(submission, i)->next_attempt());
  scheduler_.submit(submission->group, std::move(requests));
  return submission->group;
}

engine::SwapReport Runner::swap(const std::string& backend, engine::Transfer transfer) {
  const std::string name = sdk::lower_case(backend);
  const auto compile_next = [&](const core::Program& current) {
    if (!workload_) return engine::compile_like(model_.registry(), current, name);
    return engine::compile_like(model_.registry(), current, name, *workload_);
  };
  return scheduler_.swap(name, compile_next, transfer);
}

}  // namespace aprhost::runtime
