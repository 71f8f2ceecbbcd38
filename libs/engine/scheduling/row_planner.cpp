#include "libs/engine/scheduling/row_planner.hpp"

#include <algorithm>

namespace aprhost::engine {
namespace {

using sdk::kPageTokens;

// While replies are under way, they wait for no more than this many rows of other requests' prompts.
constexpr size_t kPromptRowsBesideReplies = 128;

// A chat template may write the end of a prompt differently once the reply to it is an earlier turn.
constexpr size_t kUnsettledTokens = 16;

// One constraint may take this share of the model's time, and may save it up for this many steps.
constexpr double kMaskShare = 0.5;
constexpr double kMaskCreditSteps = 8;

// What the prompts of a step may still have.
struct Spare {
  size_t rows;
  size_t outputs;  // Beyond one for each job.
};

// Debts count only against each other, so a slow constraint that is alone never waits.
void forgive_common_debt(std::span<Job* const> running) {
  const double least = std::ranges::min(running, {}, &Job::mask_debt_seconds)->mask_debt_seconds;
  for (Job* job : running) job->mask_debt_seconds -= std::max(least, 0.0);
}

// The next prompts are likely to part from this one where an earlier one did, or at its end.
void choose_checkpoint(Job& job) {
  const Sequence& sequence = job.sequence;
  if (job.checkpoint > sequence.cached_count || job.is_scoring() || !sequence.scope.shares) return;
  const size_t settled = sequence.tokens.size() - std::min(sequence.tokens.size(), kUnsettledTokens);
  for (const size_t length : {std::min(job.common_count, settled), settled}) {
    job.checkpoint = length / kPageTokens * kPageTokens;
    if (job.checkpoint > sequence.cached_count) return;
  }
}

// Whether the leader is about to compute pages that the job can then take from the cache.
bool waits_for(Job& leader, const Job& job, const Cache& cache) {
  const Sequence& ahead = leader.sequence;
  const Sequence& own = job.sequence;
  if (leader.is_scoring() || job.is_scoring() || !ahead.scope.shares || !own.scope.shares) return false;
  const size_t shared =
      std::min(common_pages(ahead, own), (own.tokens.size() - 1) / kPageTokens) * kPageTokens;
  if (shared <= std::max(own.cached_count, ahead.cached_count) ||
      ahead.cached_count / kPageTokens < own.cached_count / kPageTokens)
    return false;
  if (cache.needs_checkpoints() && (leader.checkpoint <= ahead.cached_count || shared < leader.checkpoint))
    leader.checkpoint = shared;
  return true;
}

void give_rows(Job& job, Spare& spare) {
  const size_t cached = job.sequence.cached_count;
  size_t wanted = job.checkpoint > cached ? job.checkpoint - cached : job.pending_count();
  if (job.is_scoring())
    wanted = job.is_recomputing() ? job.reached_count - cached : std::min(wanted, 1 + spare.outputs);
  job.row_count = std::min(wanted, spare.rows);
  spare.rows -= job.row_count;
  if (job.row_count != 0) spare.outputs -= std::max<size_t>(job.output_count(), 1) - 1;
}

// `prompts` are in line, and end up in the order in which they got their rows.
void share_prompt_rows(std::vector<Job*>& prompts, Spare spare, const Cache& cache) {
  // With half the rows, a prompt that is half as long ends before the first would have. So the mean wait
  // falls.
  const size_t first_pending = prompts.front()->pending_count();
  size_t all_pending = 0;
  for (const Job* job : prompts) all_pending += job->pending_count();
  const auto is_short = [&](const Job* job) {
    return all_pending > spare.rows && 2 * job->pending_count() <= first_pending;
  };
  const auto longer = std::stable_partition(prompts.begin() + 1, prompts.end(), is_short);
  std::ranges::stable_sort(prompts.begin() + 1, longer, {}, &Job::pending_count);

  std::vector<Job*> ready;
  for (Job* job : prompts) {
    if (std::ranges::none_of(ready, [&](Job* leader) { return waits_for(*leader, *job, cache); }))
      ready.push_back(job);
  }
  const Spare half{spare.rows / 2, spare.outputs / 2};
  Spare left = half;
  for (Job* job : ready) {
    if (is_short(job)) give_rows(*job, left);
  }
  const size_t short_rows = half.rows - left.rows;
  // A short prompt waits for the whole step, so that is kept short too.
  if (short_rows != 0 && first_pending > spare.rows)
    spare.rows = std::min(spare.rows, std::max(kPromptRowsBesideReplies, 2 * short_rows));
  spare = {spare.rows - short_rows, spare.outputs - (half.outputs - left.outputs)};
  for (Job* job : ready) {
    if (job->row_count == 0) give_rows(*job, spare);
  }
}

}  // namespace

void RowPlanner::plan(std::span<Job* const> running, const Cache& cache, const aprh_limits& limits,
                      std::vector<Job*>& scheduled) {
  scheduled.clear();
  if (running.empty()) return;
  forgive_common_debt(running);
  std::vector<Job*> prompts;
  for (Job* job : running) {
    job->row_count = job->is_replying() && job->mask_debt_seconds <= 0 ? 1 : 0;
    if (job->row_count != 0) scheduled.push_back(job);
    if (job->is_replying()) continue;
    if (job->prompt_turn == 0) job->prompt_turn = ++turn_count_;
    if (cache.needs_checkpoints()) choose_checkpoint(*job);
    prompts.push_back(job);
  }
  if (prompts.empty()) return;

  Spare spare{limits.max_rows - scheduled.size(), limits.max_outputs - running.size()};
  if (prompts.size() != running.size()) spare.rows = std::min(spare.rows, kPromptRowsBesideReplies);
  std::ranges::sort(prompts, {}, &Job::prompt_turn);
  share_prompt_rows(prompts, spare, cache);
  std::ranges::copy_if(prompts, std::back_inserter(scheduled), [](Job* job) { return job->row_count != 0; });
  if (prompts.front()->wants_logits()) pass_turn(*prompts.front(), prompts);
}

// The client's other prompts go to the end of the line.
void RowPlanner::pass_turn(const Job& finished, std::span<Job* const> prompts) {
  std::vector<Job*> own;
  std::ranges::copy_if(prompts, std::back_inserter(own),
                       [&](Job* job) { return job->client == finished.client; });
  std::ranges::sort(own, {}, &Job::prompt_turn);
  for (Job* job : own) job->prompt_turn = ++turn_count_;
}

void credit_mask_time(std::span<Job* const> running, double model_seconds) {
  const double share = kMaskShare * model_seconds;
  for (Job* job : running)
    job->mask_debt_seconds = std::max(job->mask_debt_seconds - share, -kMaskCreditSteps * share);
}

}  // namespace aprhost::engine
