#include "libs/engine/engine.hpp"

#include <algorithm>
#include <utility>

#include "libs/engine/cache/budget.hpp"

namespace aprhost::engine {

void require_room(size_t prompt_tokens, size_t context_tokens) {
  if (prompt_tokens == 0) sdk::fail(sdk::Status::kBadArgument, "the prompt has no tokens");
  if (prompt_tokens >= context_tokens) {
    sdk::fail(sdk::Status::kInferenceFailed, "the prompt has ", prompt_tokens,
              " tokens, which leaves no room for a reply in a context of ", context_tokens);
  }
}

Engine::Engine(std::unique_ptr<core::Program> program, std::unique_ptr<Drafter> drafter, Clock now,
               Retention retention)
    : program_(std::move(program)),
      now_(std::move(now)),
      cache_(*program_, retention),
      speculation_(std::move(drafter)),
      drawer_(*program_) {}

Engine::RequestId Engine::submit(Request request) {
  require_room(request.prompt.size(), program_->limits().max_positions);
  for (const int32_t token : request.prompt) require_token(token, program_->vocabulary_size());
  if (request.max_tokens == 0 && !request.scores_prompt) {
    request.on_finish({Finish::kMaxTokens});
  } else {
    Sampler sampler(std::move(request.sampling), program_->vocabulary_size());
    Sequence sequence{request.prompt, request.cache_scope};
    Job job{next_id_, std::move(request), std::move(sampler), std::move(sequence)};
    admission_.add(jobs_.emplace(next_id_, std::move(job)).first->second);
  }
  return next_id_++;
}

void Engine::cancel(RequestId id, bool keeps_cache) {
  const auto found = jobs_.find(id);
  if (found == jobs_.end()) return;
  Job& job = found->second;
  cache_.unpark(job.sequence);
  finish(job, Finish::kCancelled, keeps_cache);
  erase(job);
}

bool Engine::step() {
  if (jobs_.empty()) return false;
  schedule();
  run();
  post_process();
  return true;
}

SwapReport Engine::swap(std::unique_ptr<core::Program> next, Transfer transfer) {
  const uint32_t context = next->limits().max_positions;
  for (const auto& [id, job] : jobs_) {
    if (job.sequence.tokens.size() < context) continue;
    sdk::fail(sdk::Status::kBackendUnavailable, "a request in progress has ", job.sequence.tokens.size(),
              " tokens, and ", next->backend_id(), " has room for a context of only ", context);
  }
  Drawer drawer(*next);
  const SwapReport report = cache_.transfer(*program_, *next, admission_.running_sequences(), transfer);
  program_ = std::move(next);
  drawer_ = std::move(drawer);
  speculation_.forget_times();
  failed_steps_ = 0;
  return report;
}

Load Engine::load() const {
  size_t running_pages = 0;
  for (const Job* job : admission_.running()) running_pages += job->sequence.pages.size();
  return {.running_requests = admission_.running().size(),
          .waiting_requests = admission_.waiting_count(),
          .running_pages = running_pages,
          .held_pages = cache_.held_page_count(),
          .page_count = cache_.page_count(),
          .failed_steps = failed_steps_,
          .cache_bytes = cache_bytes(*program_),
          .held_bytes = cache_.held_bytes(),
          .preemption_count = admission_.preemption_count(),
          .context_tokens = program_->limits().max_positions};
}

void Engine::schedule() {
  const aprh_limits& limits = program_->limits();
  admission_.update(cache_, limits);
  row_planner_.plan(admission_.running(), cache_, limits, scheduled_);
  speculation_.propose(admission_.running(), cache_, limits, now_);
}

void Engine::run() {
  backend_error_.reset();
  try {
    model_seconds_ = seconds_of(now_, [this] { run_batch(); });
  } catch (const sdk::Error& error) {
    backend_error_ = error;
  }
}

void Engine::run_batch() {
  const std::span<const int32_t> draft = speculation_.rows();
  batch_.clear();
  top_count_ = 1;
  for (Job* job : scheduled_) {
    Sequence& sequence = job->sequence;
    if (draft.empty()) {
      cache_.add(batch_, sequence, std::span(sequence.tokens).subspan(sequence.cached_count, job->row_count),
                 job->output_count());
    } else {
      cache_.add(batch_, sequence, draft, draft.size(), true);
    }
    if (job->output_count() == 0 || top_count_ == 0) continue;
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

void Engine::erase(Job& job) {
  admission_.remove(job);
  jobs_.erase(RequestId{job.id});
}

}  // namespace aprhost::engine
