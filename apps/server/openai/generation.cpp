#include "apps/server/openai/generation.hpp"

#include <algorithm>
#include <mutex>

#include "apps/server/http/outbox.hpp"
#include "apps/server/openai/documents.hpp"
#include "apps/server/openai/errors.hpp"
#include "aprhost/sdk/log.hpp"
#include "libs/openai/writer.hpp"

namespace aprhost::server {
namespace {

using sdk::Json;

// So that the scores of a long prompt do not make one huge event.
constexpr size_t kPromptTokensPerEvent = 256;

double seconds_after(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// Thread-safe. One plan may fail before the next has been submitted.
class Tickets {
 public:
  explicit Tickets(runtime::Runner& runner) : runner_(runner) {}

  void add(runtime::Runner::Ticket ticket) {
    const std::lock_guard lock(mutex_);
    tickets_.push_back(ticket);
    if (is_cancelled_) runner_.cancel(ticket);
  }

  void cancel_all() {
    const std::lock_guard lock(mutex_);
    is_cancelled_ = true;
    for (const runtime::Runner::Ticket ticket : tickets_) runner_.cancel(ticket);
  }

 private:
  runtime::Runner& runner_;
  std::mutex mutex_;
  std::vector<runtime::Runner::Ticket> tickets_;
  bool is_cancelled_ = false;
};

// Once its first plan is submitted, only the engine's thread touches it.
class Generation {
 public:
  Generation(const Task& task, Call call, const ServedModel& model, Metrics& metrics,
             std::shared_ptr<Tickets> tickets)
      : call_(std::move(call)),
        runner_(model.runner),
        metrics_(metrics),
        tickets_(std::move(tickets)),
        documents_(std::make_shared<Documents>(task, model)),
        is_chat_(task.api == Api::kChat),
        streams_(task.request().streams),
        streams_usage_(task.streams_usage),
        returns_token_ids_(task.returns_token_ids),
        choices_per_prompt_(task.request().choice_count),
        replies_(task.plans.size() * choices_per_prompt_),
        unfinished_count_(replies_.size()) {
    for (const runtime::Plan& plan : task.plans) usage_.prompt_tokens += plan.turn.prompt.tokens.size();
    if (!streams_) return;
    call_.exchange->start_stream();
    if (!is_chat_ && !task.echoes && !returns_token_ids_) return;
    for (size_t choice = 0; choice < replies_.size(); ++choice) send({choice, Chunk::Kind::kOpening});
  }

  void take(size_t prompt, runtime::Event event) {
    if (has_failed_) {
      if (event.is_last()) metrics_.count_reply("error");
      return;
    }
    const size_t choice = prompt * choices_per_prompt_ + event.choice;
    std::visit([&](auto& what) { on(choice, std::move(what)); }, event.what);
  }

 private:
  void on(size_t, runtime::Progress) {}

  void on(size_t choice, runtime::Logprob logprob) {
    std::vector<runtime::Logprob>& held = replies_[choice].logprobs;
    const runtime::Logprob& added = held.emplace_back(std::move(logprob));
    if (streams_) {
      if (added.is_of_prompt && held.size() == kPromptTokensPerEvent)
        send({choice, Chunk::Kind::kEmpty, {}, take_logprobs(choice)});
      return;
    }
    try {
      require_few_logprobs(++logprob_count_, added.best.size());
    } catch (const runtime::BadField& error) {
      fail(refusal_of(error, {}));
    }
  }

  void on(size_t choice, chat::Delta delta) {
    if (!streams_) return replies_[choice].chat::Reply::add(delta);
    if (is_chat_ || delta.kind == chat::Delta::Kind::kContent)
      deltas_.push_back({choice, Chunk::Kind::kDelta, std::move(delta), take_logprobs(choice)});
  }

  void on(size_t choice, runtime::Drawn drawn) {
    if (returns_token_ids_) replies_[choice].tokens.push_back(drawn.token);
    if (usage_.reply_tokens++ == 0) metrics_.time_first_token(seconds_after(call_.arrived));
    metrics_.count_token();
    send_deltas();
  }

  void on(size_t choice, const runtime::End& end) {
    metrics_.count_reply(openai::finish_reason(end.finish));
    send_deltas();
    if (end.finish == runtime::Finish::kCancelled) return;
    replies_[choice].end = end;
    if (choice % choices_per_prompt_ == 0) usage_.cached_tokens += end.usage.cached_tokens;
    if (streams_) send({choice, Chunk::Kind::kEmpty, {}, take_logprobs(choice), end.finish});
    if (--unfinished_count_ == 0) complete();
  }

  void on(size_t, const runtime::Failure& failure) {
    metrics_.count_reply("error");
    // The fault of an invalid reply may quote it, and the log never holds a conversation.
    if (!failure.is_invalid_reply) sdk::warn("a request failed: ", failure.error.what());
    fail(refusal_of(failure));
  }

  // Those that have come since the choice's last event.
  std::vector<runtime::Logprob> take_logprobs(size_t choice) {
    return std::exchange(replies_[choice].logprobs, {});
  }

  void send_deltas() {
    for (Chunk& chunk : deltas_) send(std::move(chunk));
    deltas_.clear();
  }

  void send(Chunk chunk) {
    chunk.usage = usage_;
    chunk.tokens = std::exchange(replies_[chunk.choice].tokens, {});
    call_.exchange->write(documents_->event(std::move(chunk)));
  }

  void fail(const Refusal& refusal) {
    has_failed_ = true;
    tickets_->cancel_all();
    call_.leave_gates();
    call_.exchange->refuse(refusal);
  }

  // The last members of the last document.
  Json summary() const {
    double first = replies_.front().end.usage.prompt_seconds;
    double last = first;
    for (const runtime::Reply& reply : replies_) {
      first = std::min(first, reply.end.usage.prompt_seconds);
      last = std::max(last, reply.end.usage.prompt_seconds + reply.end.usage.reply_seconds);
    }
    return {
        {"usage", openai::usage_json(usage_)},
        {"backend", runner_.status().backend},
        {"timings", {{"first_token_seconds", reading_seconds_ + first}, {"reply_seconds", last - first}}}};
  }

  void complete() {
    metrics_.count_prompt(usage_.prompt_tokens, usage_.cached_tokens);
    metrics_.time_request(seconds_after(call_.arrived));
    const Json last_members = summary();
    call_.leave_gates();
    if (streams_) {
      if (streams_usage_) call_.exchange->write(documents_->summary_event(last_members));
      call_.exchange->write(text_part(event_text("[DONE]")));
      return call_.exchange->end_stream();
    }
    call_.exchange->respond({200, {{"Content-Type", "application/json"}}},
                            documents_->whole(std::move(replies_), last_members));
  }

  Call call_;
  const runtime::Runner& runner_;
  Metrics& metrics_;
  const std::shared_ptr<Tickets> tickets_;
  const std::shared_ptr<const Documents> documents_;
  const bool is_chat_;
  const bool streams_;
  const bool streams_usage_;
  const bool returns_token_ids_;
  const size_t choices_per_prompt_;
  const double reading_seconds_ = seconds_after(call_.arrived);

  std::vector<runtime::Reply> replies_;  // [prompts, choices_per_prompt]. A stream keeps only what is unsent.
  std::vector<Chunk> deltas_;            // Until their token, which follows at once, has been counted.
  size_t unfinished_count_;
  bool has_failed_ = false;
  size_t logprob_count_ = 0;
  runtime::Usage usage_;  // Each prompt counts once, as do its cached tokens.
};

}  // namespace

void generate(Task task, Call call, ServedModel& model, Metrics& metrics) {
  const auto tickets = std::make_shared<Tickets>(model.runner);
  call.exchange->on_abandoned([tickets] { tickets->cancel_all(); });
  const auto generation = std::make_shared<Generation>(task, std::move(call), model, metrics, tickets);
  try {
    for (size_t i = 0; i < task.plans.size(); ++i)
      tickets->add(
          model.runner.submit(std::move(task.plans[i]), std::bind_front(&Generation::take, generation, i)));
  } catch (...) {
    tickets->cancel_all();
    throw;
  }
}

}  // namespace aprhost::server
