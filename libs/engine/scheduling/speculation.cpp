#include "libs/engine/scheduling/speculation.hpp"

#include <algorithm>

namespace aprhost::engine {

void Speculation::propose(std::span<Job* const> running, const Cache& cache, const aprh_limits& limits,
                          const Clock& now) {
  Job& job = *running.front();
  rows_.clear();
  could_guess_ = drafter_ && running.size() == 1 && job.pending_count() == 1 && job.request.max_tokens != 0;
  if (!could_guess_) return;
  const std::vector<int32_t>& tokens = job.sequence.tokens;
  if (followed_id_ != job.id) {
    followed_id_ = job.id;
    drafter_->start(tokens, job.sequence.scope);
  }
  if (tokens.size() == cache.short_length() || !budget_.allows_a_draft()) return;

  size_t most =
      std::min<size_t>({kMaxDraftTokens, limits.max_outputs - 1, job.end_length(limits) - tokens.size() - 1});
  // The logits after a guess beyond that length would need the long factors.
  if (!job.sequence.is_long) most = std::min(most, cache.short_length() - tokens.size());
  rows_.push_back(tokens.back());
  drafter_seconds_ = seconds_of(now, [&] { drafter_->propose(tokens, most, rows_); });
  job.outcome.drafted_tokens += rows_.size() - 1;
}

void Speculation::record(double model_seconds, size_t token_count) {
  if (rows_.size() > 1) return budget_.record_draft(drafter_seconds_ + model_seconds, token_count);
  if (could_guess_) budget_.record_plain(model_seconds);
  if (!rows_.empty()) budget_.record_draft(drafter_seconds_, 0);
}

}  // namespace aprhost::engine
