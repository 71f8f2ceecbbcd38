#include <algorithm>
#include <chrono>
#include <random>
#include <utility>

#include "apps/cli/io.hpp"
#include "apps/cli/options/compute.hpp"
#include "apps/cli/options/model_argument.hpp"
#include "aprhost/sdk/json.hpp"
#include "libs/engine/engine.hpp"

namespace aprhost::app {
namespace {

// Runs the same work on every sequence at once. Each has its own random tokens in the cache first.
class Bench {
 public:
  Bench(std::unique_ptr<core::Program> program, uint32_t depth)
      : engine_(std::move(program)), prefixes_(engine_.program().limits().max_sequences) {
    for (std::vector<int32_t>& prefix : prefixes_) extend(prefix, depth);
    decode(1);  // Fills the cache, and brings in the weights.
  }

  // Tokens per second, for prompts of fresh tokens.
  double prefill(uint32_t prompt_tokens) {
    submit(prompt_tokens, 1);
    const double seconds = drain();
    return computed_count_ / seconds;
  }

  // Tokens per second, from when every sequence has its first.
  double decode(uint32_t new_tokens) {
    submit(1, new_tokens + 1);
    while (started_count_ < prefixes_.size()) engine_.step();
    const uint64_t before = generated_count_;
    const double seconds = drain();
    return (generated_count_ - before) / seconds;
  }

 private:
  void submit(uint32_t prompt_tokens, uint32_t max_tokens) {
    computed_count_ = generated_count_ = started_count_ = 0;
    for (std::vector<int32_t> prompt : prefixes_) {
      extend(prompt, prompt_tokens);
      computed_count_ += prompt.size();
      engine_.submit(
          {.prompt = std::move(prompt),
           .max_tokens = max_tokens,
           .on_token =
               [this, is_first = true](int32_t) mutable {
                 started_count_ += std::exchange(is_first, false);
                 ++generated_count_;
                 return true;
               },
           .on_finish =
               [this](const engine::Outcome& outcome) { computed_count_ -= outcome.cached_prompt_tokens; }});
    }
  }

  // Returns the seconds that it took.
  double drain() {
    const auto start = std::chrono::steady_clock::now();
    while (engine_.step()) {
    }
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  void extend(std::vector<int32_t>& tokens, uint32_t count) {
    for (uint32_t i = 0; i < count; ++i) tokens.push_back(random_() % engine_.program().vocabulary_size());
  }

  engine::Engine engine_;
  std::vector<std::vector<int32_t>> prefixes_;
  std::mt19937 random_;
  uint64_t computed_count_ = 0;  // Of the prompts' tokens.
  uint64_t generated_count_ = 0;
  uint64_t started_count_ = 0;  // Sequences with a token.
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

sdk::Status bench(const Invocation& invocation) {
  constexpr uint64_t kMost = model::Settings::kMaxSize;
  const uint32_t prompt_tokens = invocation.count("prompt-tokens", 0, kMost).value_or(512);
  const uint32_t new_tokens = invocation.count("new-tokens", 0, kMost).value_or(128);
  const uint32_t depth = invocation.count("depth", 0, kMost).value_or(0);
  const uint32_t parallel = invocation.count("parallel", 1, 256).value_or(1);
  const uint32_t repetitions = invocation.count("repetitions", 1, 1000).value_or(3);
  const engine::BackendChoice choice = backend_choice(invocation);
  // Sequences that took turns would not give the rate of sequences side by side.
  auto program =
      load_weights(invocation)
          .compile(choice, {.context_tokens = depth + std::max({prompt_tokens, new_tokens + 1, 2U}) + 1,
                            .sequence_count = parallel,
                            .fills_every_context = true});

  sdk::Json report = {{"backend", program->backend_id()},
                      {"device", program->device_description()},
                      {"prompt_tokens", prompt_tokens},
                      {"new_tokens", new_tokens},
                      {"depth", depth},
                      {"parallel", parallel}};
  Rows table = {{"work", "tokens", "tokens/s", "slowest", "fastest"}};
  Bench bench(std::move(program), depth);
  const auto measure = [&](const std::string& name, double (Bench::*work)(uint32_t), uint32_t token_count) {
    report[name + "_tokens_per_second"] = nullptr;
    if (token_count == 0) return;
    std::vector<double> rates(repetitions);
    for (double& rate : rates) rate = (bench.*work)(token_count);
    report[name + "_tokens_per_second"] = median(rates);
    report[name + "_samples"] = rates;
    table.push_back({name, sdk::concat(parallel, " x ", token_count), format_fixed(median(rates), 1),
                     format_fixed(std::ranges::min(rates), 1), format_fixed(std::ranges::max(rates), 1)});
  };
  measure("prefill", &Bench::prefill, prompt_tokens);
  measure("decode", &Bench::decode, new_tokens);
  invocation.has("json") ? print_json(report) : print_table(table, {.has_header = true});
  return sdk::Status::kOk;
}

const Registration kBench([] {
  return Command{
      "bench",
      {"MODEL"},
      "Measure the speed of prompts and of generation",
      Options{{"prompt-tokens", "N", "the length of the prompt; 0 leaves it out (512)"},
              {"new-tokens", "N", "the tokens to generate; 0 leaves them out (128)"},
              {"depth", "N", "tokens that are in the cache before either (0)"},
              {"parallel", "N", "sequences at once; rates are for all together (1)"},
              {"repetitions", "N", "runs to take the median of (3)"},
              {"json", "", "print JSON"}} +
          compute_options() + model_options(),
      {"aprhost bench model.gguf", "aprhost bench model.gguf --prompt-tokens 0 --depth 4096 --json"},
      bench};
});

}  // namespace
}  // namespace aprhost::app
