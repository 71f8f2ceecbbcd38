#include "libs/engine/sampling/drawer.hpp"

#include <algorithm>

namespace aprhost::engine {
namespace {

// The pool's threads spin for a while after a loop, which beside a GPU would keep every core busy.
constexpr uint32_t kMostThreadsBesideDevice = 4;

}  // namespace

// A team of the CPU backend's size is the one that has just computed the logits, so no thread has to wake.
Drawer::Drawer(const core::Program& program) {
  const uint32_t asked = program.limits().thread_count;
  const uint32_t thread_count = asked != 0 ? asked : core::default_thread_count();
  const bool is_cpu = program.backend_id() == "cpu";
  scratch_.resize(is_cpu ? thread_count : std::min(thread_count, kMostThreadsBesideDevice));
  row_thread_count_ = is_cpu ? thread_count : 1;
}

void Drawer::draw(std::span<const Row> rows, const Clock& now) {
  if (rows.empty()) return;
  if (rows.size() == 1) return draw_one(rows[0], now, scratch_[0], Workers(row_thread_count_));
  Workers(scratch_.size()).run(rows.size(), 1, [&](size_t begin, size_t end, uint32_t thread) {
    for (size_t i = begin; i < end; ++i) draw_one(rows[i], now, scratch_[thread], Workers());
  });
}

const Draw& Drawer::score(const Request& request, std::span<const float> logits, int32_t token) {
  const Workers workers(row_thread_count_);
  Scratch& scratch = scratch_[0];
  scratch.passes.log_softmax(logits, scratch.logprobs, workers);
  scored_.token = token;
  add_logprobs(request, scored_, scratch, workers);
  return scored_;
}

void Drawer::draw_one(const Row& row, const Clock& now, Scratch& scratch, const Workers& workers) noexcept {
  Job& job = *row.job;
  const Request& request = job.request;
  try {
    if (request.on_logprobs) scratch.passes.log_softmax(row.logits, scratch.logprobs, workers);
    if (request.constraint)
      job.mask_debt_seconds += seconds_of(now, [&] { request.constraint->mask(row.logits); });
    job.draw.token = job.sampler.sample(row.logits, job.sequence.tokens, workers);
    if (request.on_logprobs) add_logprobs(request, job.draw, scratch, workers);
  } catch (...) {
    job.draw.error = std::current_exception();
  }
}

void Drawer::add_logprobs(const Request& request, Draw& draw, Scratch& scratch, const Workers& workers) {
  draw.logprob = scratch.logprobs[draw.token];
  draw.best.resize(std::min<size_t>(request.top_logprob_count, scratch.logprobs.size()));
  if (!draw.best.empty()) scratch.passes.select_top(scratch.logprobs, draw.best, workers);
}

}  // namespace aprhost::engine
