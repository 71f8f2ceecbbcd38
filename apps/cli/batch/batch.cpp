#include "apps/cli/batch/batch.hpp"

#include <algorithm>
#include <chrono>
#include <deque>
#include <list>

#include "apps/cli/batch/task.hpp"
#include "apps/cli/input_file.hpp"
#include "apps/cli/input_lines.hpp"
#include "apps/cli/io.hpp"
#include "apps/cli/options/prompt.hpp"
#include "apps/cli/terminal/answer.hpp"
#include "apps/cli/terminal/reply.hpp"
#include "apps/cli/terminal/tracing.hpp"
#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/log.hpp"

namespace aprhost::app {
namespace {

constexpr uint32_t kDefaultParallel = 32;
// Of the answers that wait for a slow one before them. Past it, no further line starts.
constexpr size_t kMaxWaitingBytes = size_t{64} << 20;

// All that is kept of the check of the lines.
struct Survey {
  uint64_t task_count = 0;
  uint64_t choice_count = 0;
  uint32_t most_tokens = 0;
  size_t longest_prompt_tokens = 0;
  std::string longest_line;
  std::string longest_place;
};

Survey check_lines(const Invocation& invocation, const runtime::Model& model, const TaskReader& reader,
                   InputLines& lines) {
  Survey survey;
  RequestWarnings warnings(invocation);
  while (std::optional<std::string> line = lines.next()) {
    const runtime::Plan plan = sdk::with_subject(lines.place(), [&] {
      return runtime::prepare(model, reader.read(*line, survey.task_count).request);
    });
    const chat::Prompt& prompt = plan.turn.prompt;
    warnings.of_variables(prompt);
    warnings.of_special_tokens(prompt, model);
    warnings.of_sampling(plan);
    // Before the model is compiled for the replies, so that it is in memory only once.
    if (invocation.has("trace")) trace_run(invocation, model, prompt);
    ++survey.task_count;
    survey.choice_count += plan.request.choice_count;
    survey.most_tokens = std::max(survey.most_tokens, most_tokens_of(plan));
    if (prompt.tokens.size() <= survey.longest_prompt_tokens) continue;
    survey.longest_prompt_tokens = prompt.tokens.size();
    survey.longest_line = std::move(*line);
    survey.longest_place = lines.place();
  }
  lines.rewind();
  return survey;
}

// The id is JSON that no value could hold exactly, so the object is written member by member.
std::string result_line(std::string_view id, const sdk::Json& report) {
  std::string line = sdk::concat(R"({"task_id":)", id);
  for (const auto& [name, value] : report.get_ref<const sdk::Json::object_t&>())
    line += sdk::concat(',', printable_json(name), ':', printable_json(value));
  return line + "}\n";
}

// The lines that have started and are not printed yet.
class LinesUnderWay {
 public:
  // Borrows `runner`, which must not step once this is gone.
  explicit LinesUnderWay(runtime::Runner& runner) : runner_(runner) {}

  bool has_room(uint32_t sequence_count) const {
    return unfinished_count_ < sequence_count && waiting_bytes_ < kMaxWaitingBytes;
  }
  bool is_empty() const { return results_.empty(); }
  uint64_t token_count() const { return token_count_; }
  uint64_t cut_count() const { return cut_count_; }
  uint64_t failed_count() const { return failed_count_; }

  void start(Task task, std::string place) {
    runtime::Plan plan = sdk::with_subject(place, [&] { return runner_.prepare(std::move(task.request)); });
    unfinished_count_ += plan.request.choice_count;
    Running& line = running_.emplace_back(
        Running{std::move(task.id), std::move(place), Answer(plan), &results_.emplace_back()});
    line.ticket = runner_.submit(std::move(plan), [this, &line](const runtime::Event& event) {
      line.answer.add(event);
      if (event.as<runtime::Drawn>() != nullptr) ++token_count_;
      if (event.is_last()) --unfinished_count_;
    });
  }

  void cancel() {
    for (const Running& line : running_) runner_.cancel(line.ticket);
  }

  // Runs one step, and prints each line that no unfinished one comes before.
  void advance() {
    runner_.advance();
    for (const Running& line : running_) {
      if (line.answer.has_ended()) conclude(line);
    }
    running_.remove_if([](const Running& line) { return line.answer.has_ended(); });
    for (; !results_.empty() && !results_.front().empty(); results_.pop_front()) {
      print(results_.front());
      waiting_bytes_ -= results_.front().size();
    }
  }

 private:
  struct Running {
    std::string id;
    std::string place;
    Answer answer;
    std::string* result;
    runtime::Runner::Ticket ticket = 0;
  };

  void conclude(const Running& line) {
    const sdk::Json report = line.answer.report(runner_);
    if (report["finish_reason"] == "length") ++cut_count_;
    if (!line.answer.is_sound()) {
      ++failed_count_;
      sdk::warn(line.place, ": ", report["error"].get_ref<const std::string&>());
    }
    *line.result = result_line(line.id, report);
    waiting_bytes_ += line.result->size();
  }

  runtime::Runner& runner_;
  std::list<Running> running_;
  std::deque<std::string> results_;  // In the order of the input. That of a running line is empty.
  size_t waiting_bytes_ = 0;
  uint64_t unfinished_count_ = 0;  // Of choices.
  uint64_t token_count_ = 0;
  uint64_t cut_count_ = 0;
  uint64_t failed_count_ = 0;
};

void log_totals(const LinesUnderWay& done, uint64_t task_count, std::chrono::duration<double> time) {
  if (done.cut_count() != 0)
    sdk::inform(done.cut_count(), " of ", task_count, " replies were cut; -n allows more");
  sdk::inform("lines: ", task_count, " in ", format_fixed(time.count(), 2),
              " s; replies: ", done.token_count(), " tokens at ",
              format_fixed(done.token_count() / time.count(), 1), " tokens/s");
}

}  // namespace

Options batch_options() {
  return {{"batch-jsonl", "FILE",
           "answer each line's request, such as {\"prompt\", \"task_id\"}, with a line of JSON"},
          {"parallel", "N", "replies of a batch that are generated at once (32; with --draft, 1)"}};
}

uint32_t read_parallel(const Invocation& invocation) {
  // A drafter works only while one reply runs.
  const bool drafts = invocation.text("draft").value_or("off") != "off";
  return invocation.count("parallel", 1, 256).value_or(drafts ? 1 : kDefaultParallel);
}

void answer_batch(const Invocation& invocation, const runtime::Model& model, runtime::Request flags,
                  runtime::RunOptions options, SwapPlan swaps) {
  const std::string path = invocation.text("batch-jsonl").value();
  const TaskReader reader(invocation, model, std::move(flags));
  InputLines lines(path);
  const Survey survey = check_lines(invocation, model, reader, lines);
  if (survey.task_count == 0)
    sdk::fail(sdk::Status::kBadArgument, input_name(path), ": there are no prompts in it");

  options.sequence_count = std::min<uint64_t>(options.sequence_count, survey.choice_count);
  options.most_tokens = survey.most_tokens;
  runtime::Runner runner(model, options);
  // Only now is it known how long a prompt the cache holds.
  if (survey.longest_prompt_tokens >= runner.context_tokens())
    sdk::with_subject(survey.longest_place,
                      [&] { runner.prepare(reader.read(survey.longest_line, 0).request); });

  const auto start = std::chrono::steady_clock::now();
  const Interruption interruption;
  LinesUnderWay under_way(runner);
  uint64_t started_count = 0;
  const auto has_more = [&] { return started_count < survey.task_count && !Interruption::has_come(); };
  while (has_more() || !under_way.is_empty()) {
    for (; has_more() && under_way.has_room(options.sequence_count); ++started_count) {
      const std::optional<std::string> line = lines.next();
      if (!line) sdk::fail(sdk::Status::kIoError, input_name(path), " has lost lines since it was checked");
      under_way.start(sdk::with_subject(lines.place(), [&] { return reader.read(*line, started_count); }),
                      lines.place());
    }
    if (Interruption::has_come()) under_way.cancel();
    swaps.swap_if_due(runner, under_way.token_count());
    under_way.advance();
    if (const std::optional<sdk::Error> failure = runner.status().failure) throw sdk::Error(*failure);
  }
  log_totals(under_way, started_count, std::chrono::steady_clock::now() - start);
  end_if_interrupted();
  if (under_way.failed_count() != 0) {
    sdk::fail(sdk::Status::kInferenceFailed, under_way.failed_count(), " of ", survey.task_count,
              " lines have an \"error\"");
  }
}

}  // namespace aprhost::app
