#include "libs/runtime/runner.hpp"

#include "aprhost/sdk/text.hpp"
#include "libs/runtime/choice.hpp"

namespace aprhost::runtime {
namespace {

// Each takes a row of logits, a megabyte for the largest vocabularies.
constexpr uint32_t kScoredRowsPerStep = 32;

std::unique_ptr<engine::Drafter> make_drafter(const Model& model, const RunOptions& options,
                                              uint32_t context_tokens) {
  if (options.draft.empty() || options.draft == "off") return nullptr;
  if (options.draft == "lookup") return engine::lookup_drafter();
  const Model small(model.registry(), options.open_draft(options.draft));
  const uint32_t most = std::min(context_tokens + engine::kMaxDraftTokens, small.context_limit());
  model.require_same_tokenizer(small, "a draft model");
  return engine::model_drafter(
      small.compile(options.backend, {.context_tokens = most, .context_may_shrink = true}),
      model.network().settings.vocabulary_size);
}

std::unique_ptr<engine::Engine> make_engine(const Model& model, const RunOptions& options) {
  const uint32_t context = std::min(model.context_limit(), options.most_tokens);
  model.vocabulary();  // A fault in it shows before the weights are read.
  auto drafter = make_drafter(model, options, context);
  auto program =
      model.compile(options.backend, {.context_tokens = context,
                                      .sequence_count = options.sequence_count,
                                      .outputs_per_sequence = drafter ? engine::kMaxDraftTokens + 1 : 1,
                                      .spare_outputs = options.scores_prompts ? kScoredRowsPerStep : 0,
                                      .cache_bytes = options.cache_bytes,
                                      .context_may_shrink = model.options().context_tokens == 0});
  return std::make_unique<engine::Engine>(std::move(program), std::move(drafter));
}

}  // namespace

Runner::Runner(const Model& model, const RunOptions& options) : Runner(model, make_engine(model, options)) {}

Runner::Runner(Model model, std::unique_ptr<engine::Engine> engine)
    : model_(std::move(model)),
      context_tokens_(engine->program().limits().max_positions),
      scheduler_(std::move(engine)) {}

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
  return scheduler_.swap(
      name,
      [&](const core::Program& current) { return engine::compile_like(model_.registry(), current, name); },
      transfer);
}

}  // namespace aprhost::runtime
