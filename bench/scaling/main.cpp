// scaling_benchmark MODEL simulates the `cpu` backend on more threads than the machine has.
// docs/performance.md says what it charges and what it leaves out.
#include <boost/dll/shared_library.hpp>
#include <boost/program_options.hpp>
#include <cstdio>
#include <iostream>
#include <random>

#include "aprhost/sdk/plugin.hpp"
#include "aprhost/sdk/threads.hpp"
#include "bench/scaling/timed_pool.hpp"
#include "core/host.hpp"
#include "core/thread_pool.hpp"
#include "libs/engine/compile.hpp"
#include "libs/engine/engine.hpp"
#include "libs/model/decoder.hpp"

namespace aprhost::scaling {
namespace {

using Mode = TimedPool::Mode;

// For the tokens that a sequence generates while the others start, and before each measurement.
constexpr uint32_t kSpareTokens = 128;

struct Options {
  std::string model;
  std::string plugins;
  std::vector<uint32_t> threads;
  uint32_t prompt_tokens;
  uint32_t depth;
  uint32_t parallel;
  uint32_t repetitions;
  uint32_t layers;
  uint32_t vocabulary;
  float temperature;
};

TimedPool& timed_pool() {
  static TimedPool pool(core::thread_pool(), steady_now);
  return pool;
}

// Until the plugin is next loaded, it and this program take their threads from the timed pool.
void connect(const core::PluginManifest& plugin) {
  static aprh_host host = core::host();
  host.query = [](aprh_str id) {
    return sdk::view(id) == APRH_THREADS_ID ? &timed_pool().table() : core::host().query(id);
  };
  boost::dll::shared_library(plugin.library_path)
      .get<decltype(aprh_plugin_entry)>("aprh_plugin_entry")(&host);
  sdk::connect(host);
}

// The engine's steps on one program. Each sequence has random tokens of its own.
class Steps {
 public:
  // The tokens before the depth are not computed. The cache gets random values in their place.
  Steps(std::unique_ptr<core::Program> program, const Options& options)
      : options_(options), program_(*program), engine_(std::move(program)), prefixes_(options.parallel) {
    for (std::vector<int32_t>& prefix : prefixes_) extend(prefix, options.depth, random_);
    timed_pool().record(Mode::kSkipped, [&] { prefill(1); });
    fill_cache(sdk::CacheKind::kPage, sdk::kPageTokens);
    fill_cache(sdk::CacheKind::kState, 1);
    fill_cache(sdk::CacheKind::kWindowPage, sdk::kPageTokens);
    if (options.prompt_tokens != 0) return;
    timed_pool().record(Mode::kSimulated, [&] {
      submit(1, UINT32_MAX);
      while (started_count_ < prefixes_.size()) engine_.step();
    });
  }

  // A prompt or a token for each sequence. The prompts differ only in their first token, which keeps them out
  // of the prefix cache, so that they choose much the same experts each time.
  Profile next(Mode mode) {
    return timed_pool().record(mode, [&] {
      if (options_.prompt_tokens != 0) return prefill(options_.prompt_tokens);
      engine_.step();
    });
  }

 private:
  // All of it, so that no step waits for fresh memory.
  void fill_cache(sdk::CacheKind kind, uint32_t token_count) {
    std::vector<float> values(program_.graph().cache_values(kind) * token_count);
    for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(random_);
    for (uint32_t place = 0; place < sdk::place_count(program_.limits(), kind) && !values.empty(); ++place)
      program_.write_cache(kind, place, token_count, values);
  }

  void prefill(uint32_t prompt_tokens) {
    submit(prompt_tokens, 1);
    while (engine_.step()) {
    }
  }

  void submit(uint32_t prompt_tokens, uint32_t max_tokens) {
    started_count_ = 0;
    for (const std::vector<int32_t>& prefix : prefixes_) {
      std::vector<int32_t> prompt = prefix;
      prompt.push_back(submitted_count_++ % program_.vocabulary_size());
      std::mt19937 same(&prefix - prefixes_.data());
      extend(prompt, prompt_tokens - 1, same);
      engine_.submit({.prompt = std::move(prompt),
                      .max_tokens = max_tokens,
                      .sampling = {.temperature = options_.temperature, .seed = random_()},
                      .on_token =
                          [this, is_first = true](int32_t) mutable {
                            started_count_ += std::exchange(is_first, false);
                            return true;
                          },
                      .on_finish = [](const engine::Outcome&) {}});
    }
  }

  void extend(std::vector<int32_t>& tokens, uint32_t count, std::mt19937& random) const {
    for (uint32_t i = 0; i < count; ++i) tokens.push_back(random() % program_.vocabulary_size());
  }

  const Options& options_;
  core::Program& program_;
  engine::Engine engine_;
  std::vector<std::vector<int32_t>> prefixes_;
  std::mt19937 random_;
  size_t submitted_count_ = 0;
  size_t started_count_ = 0;  // Sequences with a token.
};

struct Result {
  uint32_t threads;
  std::vector<StageTime> simulated;
  std::vector<StageTime> real;  // Empty if the machine has too few processors.
};

Result measure(const core::Registry& registry, const model::Network& network, const Options& options,
               uint32_t threads) {
  const uint32_t context = options.depth + options.prompt_tokens + 2 * options.repetitions + kSpareTokens;
  auto program = engine::compile(
      registry, model::build_graph(network, context),
      {.name = "cpu", .thread_count = threads, .silent = true, .examines = true},
      {.context_tokens = context, .sequence_count = options.parallel, .fills_every_context = true});
  const Scale scale = {
      options.layers != 0 ? static_cast<double>(options.layers) / network.settings.layer_count : 1,
      options.vocabulary != 0 ? static_cast<double>(options.vocabulary) / program->vocabulary_size() : 1};
  connect(core::find_backend(registry, "cpu"));
  Steps steps(std::move(program), options);
  const auto summary = [&](Mode mode) {
    timed_pool().forget_times();
    steps.next(mode);  // Touches the scratch for the first time, or wakes the threads.
    std::vector<Profile> profiles(options.repetitions);
    for (Profile& profile : profiles) profile = steps.next(mode);
    return summarise(profiles, scale);
  };
  Result result = {threads, summary(Mode::kSimulated)};
  if (threads <= sdk::available_processors()) result.real = summary(Mode::kReal);
  sdk::set_thread_pool(nullptr);  // Loading uses it from several threads.
  return result;
}

double total_of(const std::vector<StageTime>& stages) {
  double total = 0;
  for (const StageTime& stage : stages) total += stage.total;
  return total;
}

void print_totals(const std::vector<Result>& results) {
  std::printf("| Threads | Simulated, ms | Speed-up | Real, ms | Real speed-up |\n|---|---|---|---|---|\n");
  for (const auto& [threads, simulated, real] : results) {
    std::printf("| %u | %.3f | %.1f |", threads, total_of(simulated) / 1e6,
                total_of(results[0].simulated) / total_of(simulated));
    if (real.empty()) {
      std::printf(" | |\n");
    } else {
      std::printf(" %.3f | %.1f |\n", total_of(real) / 1e6, total_of(results[0].real) / total_of(real));
    }
  }
}

void print_stages(const std::vector<Result>& results) {
  std::vector<std::string> names;
  std::string rule = "|---|";
  std::printf("\n| Stage: simulated µs (of which serial) |");
  for (const Result& result : results) {
    std::printf(" %u |", result.threads);
    rule += "---|";
    for (const StageTime& stage : result.simulated) {
      if (std::ranges::count(names, stage.name) == 0) names.push_back(stage.name);
    }
  }
  std::printf("\n%s\n", rule.c_str());
  for (const std::string& name : names) {
    std::printf("| %s |", name.c_str());
    for (const Result& result : results) {
      const auto found = std::ranges::find(result.simulated, name, &StageTime::name);
      const StageTime stage = found != result.simulated.end() ? *found : StageTime{};
      std::printf(" %.0f (%.0f) |", stage.total / 1e3, stage.serial / 1e3);
    }
    std::printf("\n");
  }
}

// Empty once it has printed the help.
std::optional<Options> parse(int argc, char** argv) {
  namespace po = boost::program_options;
  Options o;
  po::options_description known("scaling_benchmark MODEL [OPTION]...");
  po::options_description_easy_init add = known.add_options();
  add("help", "print this");
  add("model", po::value(&o.model)->required(), "the model's file");
  add("threads", po::value(&o.threads)->multitoken()->default_value({2, 16, 64, 192}, "2 16 64 192"),
      "the thread counts to compare with 1");
  add("prompt-tokens", po::value(&o.prompt_tokens)->default_value(0),
      "time such prompts, and not generation");
  add("depth", po::value(&o.depth)->default_value(0), "tokens that are in the cache before either");
  add("parallel", po::value(&o.parallel)->default_value(1), "sequences at once");
  add("temperature", po::value(&o.temperature)->default_value(0), "above 0, sample from all logits");
  add("repetitions", po::value(&o.repetitions)->default_value(15), "steps to take each loop's median of");
  add("layers", po::value(&o.layers)->default_value(0), "scale the layers' time to this many of them");
  add("vocabulary", po::value(&o.vocabulary)->default_value(0),
      "scale the output's time to this many tokens");
  add("plugins", po::value(&o.plugins)->default_value(APRHOST_PLUGIN_DIRECTORY, "this build's"),
      "their folder");
  po::variables_map given;
  po::store(po::command_line_parser(argc, argv)
                .options(known)
                .positional(po::positional_options_description().add("model", 1))
                .run(),
            given);
  if (given.count("help") != 0) {
    std::cout << known;
    return std::nullopt;
  }
  po::notify(given);
  const auto require = [](std::string_view name, uint32_t value, uint32_t least, uint32_t most) {
    if (value < least || value > most)
      sdk::fail(sdk::Status::kBadArgument, "--", name, " must be from ", least, " to ", most);
  };
  for (const uint32_t threads : o.threads) require("threads", threads, 1, 1024);
  require("prompt-tokens", o.prompt_tokens, 0, model::Settings::kMaxSize);
  require("depth", o.depth, 0, model::Settings::kMaxSize);
  require("parallel", o.parallel, 1, 256);
  require("repetitions", o.repetitions, 1, 1000);
  std::erase(o.threads, 1);
  o.threads.insert(o.threads.begin(), 1);
  return o;
}

void report(const Options& options) {
  const core::Registry registry({.usual = {options.plugins}});
  const core::ModelFile file = core::ModelFile::open(registry, options.model);
  const model::Network network = model::Network::load(file);
  std::vector<Result> results;
  results.reserve(options.threads.size());
  for (const uint32_t threads : options.threads)
    results.push_back(measure(registry, network, options, threads));
  print_totals(results);
  print_stages(results);
}

}  // namespace
}  // namespace aprhost::scaling

int main(int argc, char** argv) try {
  if (const auto options = aprhost::scaling::parse(argc, argv)) aprhost::scaling::report(*options);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
