#include "libs/engine/engine.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace aprhost::engine {
namespace {

// While replies are under way, they wait for no more than this many rows of other requests' prompts.
constexpr size_t kPromptRowsBesideReplies = 128;

// A chat template may write the end of a prompt differently once the reply to it is an earlier turn.
constexpr size_t kUnsettledTokens = 16;

}  // namespace

void require_room(size_t prompt_tokens, size_t context_tokens) {
  if (prompt_tokens == 0) sdk::fail(sdk::Status::kBadArgument, "the prompt has no tokens");
  if (prompt_tokens >= context_tokens) {
    sdk::fail(sdk::Status::kInferenceFailed, "the prompt has ", prompt_tokens,
              " tokens, which leaves no room for a reply in a context of ", context_tokens);
  }
}

Engine::Engine(std::unique_ptr<core::Program> program, std::unique_ptr<Drafter> drafter, Clock now)
    : program_(std::move(program)), cache_(*program_), drafter_(std::move(drafter)), now_(std::move(now)) {}

Engine::RequestId Engine::submit(Request request) {
  require_room(request.prompt.size(), program_->limits().max_positions);
  for (const int32_t token : request.prompt) require_token(token, program_->vocabulary_size());
  if (request.max_tokens == 0 && !request.scores_prompt) {
    request.on_finish({Finish::kMaxTokens});
  } else {
    Sampler sampler(std::move(request.sampling), program_->vocabulary_size());
    Sequence sequence{request.prompt, request.cache_scope};
    waiting_.push_back({next_id_, std::move(request), std::move(sampler), std::move(sequence)});
  }
  return next_id_++;
}

void Engine::cancel(RequestId id, bool keeps_cache) {
  for (std::list<Job>* jobs : {&running_, &waiting_}) {
    const auto job = std::ranges::find(*jobs, id, &Job::id);
    if (job == jobs->end()) continue;
    finish(*job, Finish::kCancelled, keeps_cache);
    jobs->erase(job);
  }
}

bool Engine::step() {
  schedule();
  if (scheduled_.empty()) return false;

  Job& first = *scheduled_.front();
  const bool may_draft =
      drafter_ && running_.size() == 1 && first.pending_count() == 1 && first.request.max_tokens != 0;
  if (may_draft && drafter_request_ != first.id) {
    drafter_request_ = first.id;
    drafter_->start(first.sequence.tokens, first.sequence.scope);
  }
  const bool asks =
      may_draft && first.sequence.tokens.size() != cache_.short_length() && budget_.allows_a_draft();
  const auto start = now_();
  draft_.clear();
  const bool drafted = asks && propose(first);
  const auto proposed = now_();
  try {
    run_batch();
  } catch (const sdk::Error& error) {
    for (Job* job : std::exchange(scheduled_, {})) abandon(*job, error);
  }
  const auto end = now_();

  size_t output = 0;
  size_t token_count = 0;
  for (Job* job : scheduled_) {
    const size_t first_output = output;
    output += job->scored_count() + (job->wants_logits() ? 1 : 0);
    if (!score_prompt(*job, first_output)) continue;
    if (job->wants_logits()) {
      token_count += advance(*job, output - 1);
    } else {
      cache_.commit(job->sequence, job->row_count, job->row_count);
      if (job->sequence.cached_count == job->checkpoint) cache_.keep(cache_.share(job->sequence));
      if (job->request.on_progress && !job->has_replied())
        job->request.on_progress(job->sequence.cached_count);
    }
  }
  const bool failed = scheduled_.empty() || (std::ranges::all_of(scheduled_, &Job::has_failed) && gave_nan());
  failed_steps_ = failed ? failed_steps_ + 1 : 0;
  running_.remove_if([](const Job& job) { return job.has_ended; });

  using Seconds = std::chrono::duration<double>;
  if (may_draft && !drafted) budget_.record_plain(Seconds(end - proposed).count());
  if (asks)
    budget_.record_draft(Seconds((drafted ? end : proposed) - start).count(), drafted ? token_count : 0);
  return true;
}

SwapReport Engine::swap(std::unique_ptr<core::Program> next, Transfer transfer) {
  const SwapReport report = cache_.transfer(*program_, *next, running_sequences(), transfer);
  program_ = std::move(next);
  budget_ = {};
  failed_steps_ = 0;
  return report;
}

Load Engine::load() const {
  size_t running_pages = 0;
  for (const Job& job : running_) running_pages += job.sequence.pages.size();
  return {running_.size(),          waiting_.size(),     running_pages,
          cache_.held_page_count(), cache_.page_count(), failed_steps_};
}

size_t Engine::computed_count(RequestId id) const {
  const auto job = std::ranges::find(running_, id, &Job::id);
  return job == running_.end() ? 0 : job->sequence.cached_count;
}

std::vector<Sequence*> Engine::running_sequences() {
  std::vector<Sequence*> sequences;
  for (Job& job : running_) sequences.push_back(&job.sequence);
  return sequences;
}

// Replies under way go first, so that a long prompt does not stall them; then the oldest prompt.
void Engine::schedule() {
  while (!waiting_.empty() && running_.size() < program_->limits().max_sequences) {
    running_.splice(running_.end(), waiting_, waiting_.begin());
  }
  // A reply that has to be computed again goes with the prompts until it has caught up.
  const auto is_replying = [](const Job& job) { return job.has_replied() && job.pending_count() == 1; };
  scheduled_.clear();
  for (Job& job : running_) {
    cache_.grow_to(job.sequence, job.sequence.tokens.size());
    if (!is_replying(job)) continue;
    job.row_count = 1;
    scheduled_.push_back(&job);
  }
  size_t room = program_->limits().max_rows - scheduled_.size();
  if (!scheduled_.empty()) room = std::min(room, kPromptRowsBesideReplies);
  size_t spare_outputs = program_->limits().max_outputs - running_.size();
  for (Job& job : running_) {
    if (room == 0 || is_replying(job)) continue;
    if (job.request.scores_prompt && !job.has_replied()) {
      job.row_count = std::min({job.pending_count(), room, 1 + spare_outputs});
      spare_outputs -= job.row_count - 1;
    } else {
      job.row_count = std::min(prepare_prompt(job), room);
    }
    room -= job.row_count;
    scheduled_.push_back(&job);
  }
}

// Skips what the cache has by now, and returns the rows up to the next checkpoint or the prompt's end.
size_t Engine::prepare_prompt(Job& job) {
  Sequence& sequence = job.sequence;
  const size_t before = sequence.cached_count;
  const size_t common = cache_.reuse(sequence, running_sequences());
  if (!job.has_replied()) job.outcome.cached_prompt_tokens += sequence.cached_count - before;
  if (!cache_.needs_checkpoints()) return job.pending_count();
  if (job.checkpoint > sequence.cached_count) return job.checkpoint - sequence.cached_count;

  // The next prompts are likely to part from this one where an earlier one did, or at its end.
  const size_t settled = sequence.tokens.size() - std::min(sequence.tokens.size(), kUnsettledTokens);
  for (const size_t length : {std::min(common, settled), settled}) {
    job.checkpoint = length / sdk::kPageTokens * sdk::kPageTokens;
    if (job.checkpoint > sequence.cached_count) return job.checkpoint - sequence.cached_count;
  }
  return job.pending_count();
}

bool Engine::propose(Job& job) {
  const std::vector<int32_t>& tokens = job.sequence.tokens;
  const size_t end =
      std::min<size_t>(program_->limits().max_positions, job.request.prompt.size() + job.request.max_tokens);
  size_t most =
      std::min<size_t>({kMaxDraftTokens, program_->limits().max_outputs - 1, end - tokens.size() - 1});
  // The logits after a guess beyond that length would need the long factors.
  if (!job.sequence.is_long) most = std::min(most, cache_.short_length() - tokens.size());
  draft_.push_back(tokens.back());
  drafter_->propose(tokens, most, draft_);
  job.outcome.drafted_tokens += draft_.size() - 1;
  return draft_.size() > 1;
}

void Engine::run_batch() {
  batch_.clear();
  top_count_ = 1;
  for (Job* job : scheduled_) {
    Sequence& sequence = job->sequence;
    const size_t output_count = job->scored_count() + (job->wants_logits() ? 1 : 0);
    if (draft_.empty()) {
      cache_.add(batch_, sequence, std::span(sequence.tokens).subspan(sequence.cached_count, job->row_count),
                 output_count);
    } else {
      cache_.add(batch_, sequence, draft_, draft_.size(), true);
    }
    if (output_count == 0 || top_count_ == 0) continue;
    const bool needs_all = job->request.constraint || job->request.on_logprobs;
    const uint32_t needed = needs_all ? 0 : job->sampler.candidates_needed();
    top_count_ = needed == 0 ? 0 : std::max(top_count_, needed);
  }
  if (top_count_ != 0) {
    top_.resize(batch_.output_count() * top_count_);
    program_->step(batch_, top_count_, top_);
  } else {
    logits_.resize(std::max(logits_.size(), batch_.output_count() * program_->vocabulary_size()));
    program_->step(batch_, logits_);
  }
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

// False if the job has ended with an error.
bool Engine::score_prompt(Job& job, size_t first_output) {
  try {
    for (size_t row = 0; row < job.scored_count(); ++row) {
      log_softmax(logits_of(first_output + row), logprobs_);
      report(job.request, job.request.prompt[job.sequence.cached_count + row + 1]);
    }
  } catch (const sdk::Error& error) {
    abandon(job, error);
  }
  return !job.has_ended;
}

void Engine::report(const Request& request, int32_t token) const {
  std::vector<aprh_candidate> best(std::min<size_t>(request.top_logprob_count, logprobs_.size()));
  if (!best.empty()) sdk::select_top(logprobs_, best);
  request.on_logprobs({token, logprobs_[token], best});
}

// Samples from the job's outputs for as long as the draft guessed what was sampled. Each token is drawn as
// it would be without a draft, so the distribution, and even a seed's reply, stay the same.
size_t Engine::advance(Job& job, size_t first_output) {
  if (job.request.max_tokens == 0) {
    cache_.commit(job.sequence, job.row_count, job.row_count);
    finish(job, Finish::kMaxTokens, true);
    return 0;
  }
  size_t count = 0;
  std::optional<Finish> reason;
  try {
    for (bool goes_on = true; goes_on;) {
      const int32_t token = sample(job, first_output + count++);
      reason = emit(job, token);
      goes_on = !reason && count < draft_.size() && draft_[count] == token;
    }
  } catch (const sdk::Error& error) {
    abandon(job, error);
    return count;
  }
  job.outcome.accepted_tokens += count - 1;
  cache_.commit(job.sequence, std::max(job.row_count, draft_.size()), job.row_count + count - 1);
  if (reason) finish(job, *reason, true);
  return count;
}

int32_t Engine::sample(Job& job, size_t output) {
  if (top_count_ != 0) return job.sampler.sample(std::span(top_).subspan(output * top_count_, top_count_));
  const std::span<float> logits = logits_of(output);
  if (job.request.on_logprobs) log_softmax(logits, logprobs_);
  if (job.request.constraint) job.request.constraint->mask(logits);
  return job.sampler.sample(logits, job.sequence.tokens);
}

std::optional<Finish> Engine::emit(Job& job, int32_t token) const {
  const Request& request = job.request;
  std::vector<int32_t>& tokens = job.sequence.tokens;
  if (std::ranges::count(request.stop_tokens, token) != 0) {
    if (request.scores_prompt) report(request, token);
    return Finish::kStopToken;
  }
  tokens.push_back(token);
  if (request.constraint) request.constraint->accept(token);
  if (request.on_logprobs) report(request, token);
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
