// The last part of a step: from the logits to each request's tokens, and its end.
#include <algorithm>
#include <cmath>
#include <utility>

#include "libs/engine/engine.hpp"

namespace aprhost::engine {
namespace {

void report_logprobs(const Request& request, const Draw& draw) {
  request.on_logprobs({draw.token, draw.logprob, draw.best});
}

}  // namespace

void Engine::post_process() {
  if (!backend_error_ && top_count_ == 0) draw_first_tokens();
  size_t output = 0;
  size_t token_count = 0;
  for (Job* job : scheduled_) {
    const size_t first_output = std::exchange(output, output + job->output_count());
    if (backend_error_) {
      abandon(*job, *backend_error_);
    } else {
      token_count += take_results(*job, first_output);
    }
  }
  const bool failed = backend_error_ || (std::ranges::all_of(scheduled_, &Job::has_failed) && gave_nan());
  failed_steps_ = failed ? failed_steps_ + 1 : 0;
  for (Job* job : scheduled_) {
    if (job->has_ended) erase(*job);
  }
  speculation_.record(model_seconds_, token_count);
  credit_mask_time(admission_.running(), model_seconds_);
}

// All at once, while what follows from each token, or from its error, stays in the order of the jobs.
void Engine::draw_first_tokens() {
  drawn_rows_.clear();
  size_t output = 0;
  for (Job* job : scheduled_) {
    output += job->output_count();
    if (job->wants_logits() && job->request.max_tokens != 0)
      drawn_rows_.push_back({job, logits_of(output - 1)});
  }
  drawer_.draw(drawn_rows_, now_);
}

// Returns how many tokens were sampled.
size_t Engine::take_results(Job& job, size_t first_output) {
  Sequence& sequence = job.sequence;
  if (!job.has_replied() && !job.is_recomputing())
    job.outcome.cached_prompt_tokens += sequence.cached_count - job.reached_count;
  score_prompt(job, first_output);
  if (job.has_ended) return 0;
  if (job.wants_logits()) return advance(job, first_output + job.scored_count());

  const size_t reached_before = job.reached_count;
  commit(job, job.row_count, job.row_count);
  if (sequence.cached_count == job.checkpoint) cache_.keep(cache_.share(sequence));
  if (job.request.on_progress && !job.has_replied() && job.reached_count > reached_before)
    job.request.on_progress(job.reached_count);
  return 0;
}

bool Engine::gave_nan() const {
  const auto is_nan = [](float logit) { return std::isnan(logit); };
  if (top_count_ != 0) return std::ranges::any_of(top_, is_nan, &aprh_candidate::logit);
  return std::ranges::any_of(std::span(logits_).first(batch_.output_count() * program_->vocabulary_size()),
                             is_nan);
}

std::span<float> Engine::logits_of(size_t output) {
  const size_t vocabulary = program_->vocabulary_size();
  return std::span(logits_).subspan(output * vocabulary, vocabulary);
}

void Engine::score_prompt(Job& job, size_t first_output) {
  try {
    for (size_t row = 0; row < job.scored_count(); ++row) {
      const int32_t token = job.request.prompt[job.sequence.cached_count + row + 1];
      report_logprobs(job.request, drawer_.score(job.request, logits_of(first_output + row), token));
    }
  } catch (const sdk::Error& error) {
    abandon(job, error);
  }
}

// Samples from the job's outputs for as long as the draft guessed what was sampled. Each token is drawn as
// it would be without a draft, so the distribution, and even a seed's reply, stay the same.
size_t Engine::advance(Job& job, size_t first_output) {
  if (job.request.max_tokens == 0) {
    commit(job, job.row_count, job.row_count);
    finish(job, Finish::kMaxTokens, true);
    return 0;
  }
  const std::span<const int32_t> draft = speculation_.rows();
  size_t count = 0;
  std::optional<Finish> reason;
  try {
    for (bool goes_on = true; goes_on;) {
      ++count;
      const int32_t token = sample(job, first_output + count - 1, count == 1);
      reason = emit(job, token);
      goes_on = !reason && count < draft.size() && draft[count] == token;
    }
  } catch (const sdk::Error& error) {
    abandon(job, error);
    return count;
  }
  job.outcome.accepted_tokens += count - 1;
  commit(job, std::max(job.row_count, draft.size()), job.row_count + count - 1);
  if (reason) finish(job, *reason, true);
  return count;
}

void Engine::commit(Job& job, size_t added_count, size_t kept_count) {
  cache_.commit(job.sequence, added_count, kept_count);
  job.reached_count = std::max(job.reached_count, job.sequence.cached_count);
}

// `is_drawn` if the output is one that draw_first_tokens takes.
int32_t Engine::sample(Job& job, size_t output, bool is_drawn) {
  if (top_count_ != 0) return job.sampler.sample(std::span(top_).subspan(output * top_count_, top_count_));
  const Drawer::Row row = {&job, logits_of(output)};
  if (!is_drawn) drawer_.draw({&row, 1}, now_);
  if (job.draw.error) std::rethrow_exception(job.draw.error);
  return job.draw.token;
}

std::optional<Finish> Engine::emit(Job& job, int32_t token) const {
  const Request& request = job.request;
  std::vector<int32_t>& tokens = job.sequence.tokens;
  if (std::ranges::count(request.stop_tokens, token) != 0) {
    if (request.scores_prompt) report_logprobs(request, job.draw);
    return Finish::kStopToken;
  }
  tokens.push_back(token);
  if (request.constraint)
    job.mask_debt_seconds += seconds_of(now_, [&] { request.constraint->accept(token); });
  if (request.on_logprobs) report_logprobs(request, job.draw);
  if (!request.on_token(token)) return Finish::kDeclined;
  if (tokens.size() - request.prompt.size() == request.max_tokens) return Finish::kMaxTokens;
  if (tokens.size() == program_->limits().max_positions) return Finish::kContextFull;
  return std::nullopt;
}

void Engine::finish(Job& job, Finish finish, bool keeps_cache) {
  if (keeps_cache) {
    cache_.keep(std::move(job.sequence));
  } else {
    cache_.release(job.sequence);
  }
  job.has_ended = true;
  job.outcome.finish = finish;
  job.request.on_finish(job.outcome);
}

// Its cache is not kept, since it may hold what caused the error.
void Engine::abandon(Job& job, const sdk::Error& error) {
  if (!job.request.on_error) throw sdk::Error(error);
  cache_.release(job.sequence);
  job.has_ended = job.has_failed = true;
  job.request.on_error(error);
}

}  // namespace aprhost::engine
