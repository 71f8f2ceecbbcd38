#include "apps/server/openai/generation.hpp"

#include <random>

#include "apps/server/openai/choice_writer.hpp"
#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/log.hpp"

namespace aprhost::server {
namespace {

using Clock = std::chrono::steady_clock;
using sdk::Json;

double seconds(Clock::duration duration) { return std::chrono::duration<double>(duration).count(); }

// The members that all of a response's documents share, as an object that is not closed yet.
std::string make_envelope(const Task& task, const ServedModel& model) {
  const bool is_chat = task.api == Api::kChat;
  std::random_device random;
  const char* chat_object = task.streams ? "chat.completion.chunk" : "chat.completion";
  Json envelope = {{"id", sdk::concat(is_chat ? "chatcmpl-" : "cmpl-", uint64_t{random()} << 32 | random())},
                   {"object", is_chat ? chat_object : "text_completion"},
                   {"created", std::time(nullptr)},
                   {"model", model.name}};
  if (!task.warnings.empty()) envelope["warnings"] = task.warnings;
  std::string text = json_text(envelope);
  text.pop_back();
  return text;
}

// The prompts of all choices go out at once, faster than any client reads. In JSON a byte takes up to six.
size_t echo_bytes(const Task& task) {
  size_t bytes = 0;
  for (const Choice& choice : task.choices) bytes += task.echoes ? 6 * choice.prompt_text.size() : 0;
  return bytes;
}

// Once its requests are submitted, only the scheduler's thread touches it.
class Generation {
 public:
  Generation(const Task& task, Call call, const ServedModel& model, const Scheduler& scheduler,
             Metrics& metrics)
      : call_(std::move(call)),
        scheduler_(scheduler),
        metrics_(metrics),
        envelope_(make_envelope(task, model)),
        streams_(task.streams),
        streams_usage_(task.streams_usage),
        choices_per_prompt_(task.choices_per_prompt),
        unfinished_count_(task.choices.size()) {
    for (size_t i = 0; i < task.choices.size(); ++i) {
      writers_.emplace_back(task, i, model.vocabulary.tokenizer);
      if (i % choices_per_prompt_ == 0) prompt_tokens_ += task.choices[i].request.prompt.size();
    }
    if (!streams_) return;
    // The last header keeps nginx from holding the events back.
    call_.exchange->start_stream(
        {200,
         {{"Content-Type", "text/event-stream"}, {"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}}},
        echo_bytes(task));
    for (ChoiceWriter& writer : writers_) stream(writer);
  }

  void on_logprobs(size_t index, const engine::Logprobs& logprobs) {
    if (has_failed_) return;
    writers_[index].score(logprobs);
    stream(writers_[index]);
  }

  bool on_token(size_t index, core::Token token) {
    if (has_failed_) return false;
    last_token_ = Clock::now();
    if (completion_tokens_++ == 0) {
      first_token_ = last_token_;
      metrics_.time_first_token(seconds(first_token_ - call_.arrived));
    }
    metrics_.count_token();
    const bool goes_on = writers_[index].push(token);
    stream(writers_[index]);
    return goes_on;
  }

  void on_finish(size_t index, const engine::Outcome& outcome) {
    if (has_failed_) return metrics_.count_reply("error");
    if (outcome.finish == engine::Finish::kCancelled) return metrics_.count_reply("cancelled");
    if (index % choices_per_prompt_ == 0) cached_tokens_ += outcome.cached_prompt_tokens;
    try {
      metrics_.count_reply(writers_[index].finish(outcome.finish));
    } catch (const sdk::Error& error) {
      return on_error(error);
    }
    stream(writers_[index]);
    if (--unfinished_count_ == 0) complete();
  }

  void on_error(const sdk::Error& error) {
    metrics_.count_reply("error");
    if (std::exchange(has_failed_, true)) return;
    sdk::warn("a request failed: ", error.what());
    HttpResponse response = error_response(Refusal(500, error.what()));
    streams_ ? end_stream(response.body) : call_.respond(std::move(response));
  }

 private:
  std::string document(std::string_view choices, std::string_view rest) const {
    return sdk::concat(envelope_, R"(,"choices":[)", choices, ']', rest);
  }

  void send_event(std::string_view data) { call_.exchange->write(sdk::concat("data: ", data, "\n\n")); }

  void stream(ChoiceWriter& writer) {
    if (!streams_) return;
    for (const std::string& item : writer.take_items()) {
      send_event(document(item, streams_usage_ ? R"(,"usage":null})" : "}"));
    }
  }

  void end_stream(std::string_view last_data) {
    call_.pass.reset();
    send_event(last_data);
    call_.exchange->end_stream();
  }

  // The last members of the last document.
  std::string summary() const {
    std::string text = json_text({{"usage",
                                   {{"prompt_tokens", prompt_tokens_},
                                    {"completion_tokens", completion_tokens_},
                                    {"total_tokens", prompt_tokens_ + completion_tokens_},
                                    {"prompt_tokens_details", {{"cached_tokens", cached_tokens_}}}}},
                                  {"backend", scheduler_.status().backend},
                                  {"timings",
                                   {{"first_token_seconds", seconds(first_token_ - call_.arrived)},
                                    {"reply_seconds", seconds(last_token_ - first_token_)}}}});
    text.front() = ',';
    return text;
  }

  void complete() {
    if (completion_tokens_ == 0) first_token_ = last_token_ = Clock::now();
    metrics_.count_prompt(prompt_tokens_, cached_tokens_);
    metrics_.time_request(seconds(Clock::now() - call_.arrived));
    if (streams_) {
      if (streams_usage_) send_event(document("", summary()));
      return end_stream("[DONE]");
    }
    std::vector<std::string> choices;
    choices.reserve(writers_.size());
    for (ChoiceWriter& writer : writers_) choices.push_back(std::move(writer.take_items().front()));
    call_.respond(
        {200, {{"Content-Type", "application/json"}}, document(sdk::join(choices, ","), summary())});
  }

  Call call_;
  const Scheduler& scheduler_;
  Metrics& metrics_;
  const std::string envelope_;
  const bool streams_;
  const bool streams_usage_;
  const size_t choices_per_prompt_;

  std::deque<ChoiceWriter> writers_;
  size_t unfinished_count_;
  bool has_failed_ = false;
  size_t prompt_tokens_ = 0;  // Each prompt counts once, as do its cached tokens.
  size_t cached_tokens_ = 0;
  size_t completion_tokens_ = 0;
  Clock::time_point first_token_;
  Clock::time_point last_token_;
};

}  // namespace

void generate(Task task, Call call, const ServedModel& model, Scheduler& scheduler, Metrics& metrics) {
  const std::shared_ptr<Exchange> exchange = call.exchange;
  const auto generation = std::make_shared<Generation>(task, std::move(call), model, scheduler, metrics);
  std::vector<engine::Request> requests;
  for (size_t i = 0; i < task.choices.size(); ++i) {
    engine::Request& request = requests.emplace_back(std::move(task.choices[i].request));
    if (task.top_logprob_count)
      request.on_logprobs = std::bind_front(&Generation::on_logprobs, generation, i);
    request.on_token = std::bind_front(&Generation::on_token, generation, i);
    request.on_finish = std::bind_front(&Generation::on_finish, generation, i);
    request.on_error = std::bind_front(&Generation::on_error, generation);
  }
  const Scheduler::GroupId group = scheduler.new_group();
  scheduler.submit(group, std::move(requests));
  exchange->on_abandoned([&scheduler, group] { scheduler.cancel(group); });
}

}  // namespace aprhost::server
