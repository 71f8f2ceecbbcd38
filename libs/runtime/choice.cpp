#include "libs/runtime/choice.hpp"

#include <utility>

namespace aprhost::runtime {
namespace {

// Low enough to stay near the likeliest reply, and high enough to leave it.
constexpr float kRedrawTemperature = 0.8F;
// Far from the seeds of the other choices.
constexpr uint64_t kRedrawSeedStep = 0x9E3779B97F4A7C15;

double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

bool may_be_invalid(const Plan& plan) {
  return plan.turn.find_fault || (plan.request.rules.schema && !plan.request.stops.empty());
}

Finish finish_of(engine::Finish finish, const ReplyDecoder& decoder) {
  // Even if the last text matches a stop string: a reply that was cancelled must not be drawn again.
  if (finish == engine::Finish::kCancelled) return Finish::kCancelled;
  if (!decoder.stopped()) {
    if (finish == engine::Finish::kMaxTokens) return Finish::kMaxTokens;
    if (finish == engine::Finish::kContextFull) return Finish::kContextFull;
  }
  return decoder.reply().calls.empty() ? Finish::kStop : Finish::kCalls;
}

}  // namespace

Choice::Choice(std::shared_ptr<const Submission> submission, uint32_t index)
    : submission_(std::move(submission)),
      plan_(submission_->plan),
      index_(index),
      holds_back_(!plan_.request.streams && may_be_invalid(plan_)) {}

engine::Request Choice::next_attempt() {
  const Request& asked = plan_.request;
  const tokenizer::Vocabulary& vocabulary = submission_->model.vocabulary();
  decoder_.emplace(plan_, vocabulary.tokenizer, index_, std::bind_front(&Choice::yield, this));
  held_.clear();
  usage_ = {.prompt_tokens = plan_.turn.prompt.tokens.size(), .cached_tokens = usage_.cached_tokens};

  engine::Request request{.prompt = plan_.turn.prompt.tokens,
                          .max_tokens = asked.max_tokens.value_or(UINT32_MAX),
                          .sampling = sampling(),
                          .cache_scope = asked.cache_scope,
                          .client = asked.client,
                          .group = submission_->group};
  ++attempt_count_;
  if (!asked.ignores_eos) request.stop_tokens = vocabulary.stop_tokens;
  if (plan_.turn.make_constraint) request.constraint = plan_.turn.make_constraint();
  const std::shared_ptr<Choice> self = shared_from_this();
  if (asked.top_logprob_count) {
    request.top_logprob_count = *asked.top_logprob_count;
    request.scores_prompt = asked.scores_prompt;
    request.on_logprobs = [self](const engine::Logprobs& logprobs) { self->decoder_->score(logprobs); };
  }
  request.on_progress = [self](size_t done_tokens) {
    self->submission_->sink({self->index_, Progress{done_tokens, self->usage_.prompt_tokens}});
  };
  request.on_token = std::bind_front(&Choice::take, self);
  request.on_finish = std::bind_front(&Choice::finish, self);
  request.on_error = std::bind_front(&Choice::fail, self);
  return request;
}

engine::Sampling Choice::sampling() const {
  engine::Sampling sampling = plan_.sampling;
  sampling.seed += index_;
  if (attempt_count_ == 0) return sampling;
  if (sampling.temperature == 0 || sampling.top_k == 1) {
    // The same reply would come again. A fixed seed keeps a greedy request repeatable.
    sampling.temperature = kRedrawTemperature;
    sampling.top_k = 0;
    sampling.seed = 0;
  }
  sampling.seed += attempt_count_ * kRedrawSeedStep;
  return sampling;
}

bool Choice::take(core::Token token) {
  const double elapsed = seconds_since(submission_->time);
  if (usage_.reply_tokens++ == 0) usage_.prompt_seconds = elapsed;
  usage_.reply_seconds = elapsed - usage_.prompt_seconds;
  decoder_->push(token);
  return !decoder_->stopped();
}

void Choice::finish(const engine::Outcome& outcome) {
  if (usage_.reply_tokens == 0) usage_.prompt_seconds = seconds_since(submission_->time);
  // A later attempt finds the prompt that the first has computed.
  if (attempt_count_ == 1) usage_.cached_tokens = outcome.cached_prompt_tokens;
  usage_.drafted_tokens = outcome.drafted_tokens;
  usage_.accepted_tokens = outcome.accepted_tokens;
  End end{.usage = usage_, .seed = plan_.sampling.seed + index_};
  try {
    using Ending = chat::ReplyParser::Ending;
    decoder_->finish(outcome.finish == engine::Finish::kStopToken ? Ending::kStopped : Ending::kCut);
    end.finish = finish_of(outcome.finish, *decoder_);
    if (end.finish == Finish::kStop || end.finish == Finish::kCalls) {
      if (const std::optional<std::string> fault = find_fault()) return reject(*fault);
    }
  } catch (const sdk::Error& error) {
    return fail(error);
  }
  for (Event& event : std::exchange(held_, {})) submission_->sink(std::move(event));
  submission_->sink({index_, end});
}

std::optional<std::string> Choice::find_fault() const {
  if (plan_.request.rules.schema && decoder_->stopped()) return "a stop string has cut its JSON short";
  return plan_.turn.find_fault ? plan_.turn.find_fault(decoder_->reply()) : std::nullopt;
}

void Choice::reject(const std::string& fault) {
  if (holds_back_ && attempt_count_ < kMaxAttempts)
    return submission_->scheduler.follow_up(submission_->group, next_attempt());
  const std::string attempts = attempt_count_ > 1 ? sdk::concat(", after ", attempt_count_, " attempts") : "";
  const sdk::Error error(sdk::Status::kInferenceFailed,
                         sdk::concat("the reply is not valid by its schema", attempts, ": ", fault));
  submission_->sink({index_, Failure{error, true}});
}

void Choice::fail(const sdk::Error& error) const { submission_->sink({index_, Failure{error}}); }

void Choice::yield(Event event) {
  if (holds_back_) {
    held_.push_back(std::move(event));
  } else {
    submission_->sink(std::move(event));
  }
}

}  // namespace aprhost::runtime
