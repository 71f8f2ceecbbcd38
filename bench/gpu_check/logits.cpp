// gpu_logits MODEL BACKEND PROMPT_TOKENS THREADS JITTER OUT PLUGINS [ADDED_PLUGINS]
//
// Runs fixed tokens in batches of every size that has kernels of its own. The logits go to OUT as float32,
// and each batch prints a line with its rows of logits and its name. The short sequences come first, and are
// all that runs if PROMPT_TOKENS is 0. JITTER is the share by which every weight of a norm is made larger or
// smaller.
#include <algorithm>
#include <cmath>
#include <fstream>
#include <iostream>
#include <numeric>
#include <random>
#include <utility>

#include "aprhost/sdk/error.hpp"
#include "core/backend.hpp"
#include "core/host.hpp"
#include "libs/model/decoder.hpp"

namespace {

using namespace aprhost;
using sdk::concat;

constexpr uint32_t kShortCount = 32;  // Each of these sequences stays within one page.
constexpr uint32_t kLong = kShortCount;
constexpr uint32_t kMostRows = 2048;
constexpr uint32_t kLaterTokens = 128;  // At most, after the prompt.

// The norms feed the products, so this disturbs their inputs as rounding does.
void jitter_norms(sdk::Graph& graph, float share) {
  std::mt19937 random;
  for (const sdk::Node& node : graph.nodes) {
    if (node.op != sdk::Op::kRmsNorm) continue;
    sdk::Tensor& weight = graph.weights[node.weights[0]];
    std::vector<float> values = weight.decode();
    for (float& value : values) value *= random() % 2 == 0 ? 1 + share : 1 - share;
    weight = sdk::Tensor::from_floats(weight.name(), weight.shape(), values);
  }
}

aprh_limits limits_for(const sdk::Graph& graph, uint32_t prompt_tokens, uint32_t thread_count) {
  const uint32_t positions = prompt_tokens + kLaterTokens;
  const uint32_t pages = kShortCount + (positions + sdk::kPageTokens - 1) / sdk::kPageTokens;
  return {.max_rows = std::min(positions, kMostRows),
          .max_outputs = kShortCount,
          .max_sequences = kShortCount,
          .max_positions = positions,
          .page_count = pages,
          .thread_count = thread_count,
          .window_page_count = graph.largest_window() != 0 ? pages : 0,
          .state_count = graph.cache_values(sdk::CacheKind::kState) != 0 ? kShortCount + 1 : 0};
}

class Trial {
 public:
  Trial(core::Program& program, const std::string& path)
      : program_(program), out_(path, std::ios::binary), places_(program.limits().page_count) {
    out_.exceptions(std::ios::failbit | std::ios::badbit);
    std::iota(places_.begin(), places_.end(), 0);
  }

  void short_sequences() {
    for (uint32_t sequence = 0; sequence < kShortCount; ++sequence) add(sequence, 1 + sequence % 3, 1);
    step(concat(kShortCount, " short prompts"));
    for (const uint32_t count : {32, 17, 9, 5, 3, 2}) {
      for (uint32_t sequence = 0; sequence < count; ++sequence) add(sequence, 1, 1);
      step(concat(count, " sequences"));
    }
  }

  void long_sequence(uint32_t prompt_tokens) {
    while (lengths_[kLong] < prompt_tokens) {
      add(kLong, std::min(prompt_tokens - lengths_[kLong], kMostRows), 1);
      step(concat("a prompt, up to token ", lengths_[kLong]));
    }
    for (const uint32_t count : {40, 16, 4, 1, 1, 1, 1}) {
      add(kLong, count, std::min(count, 8U));
      step(count == 1 ? "single steps after it" : concat(count, " rows after it"));
    }
    for (const uint32_t count : {1, 45}) {
      for (uint32_t sequence = 0; sequence < 7; ++sequence) add(sequence, 1, 1);
      add(kLong, count, 1);
      step("long and short sequences together");
    }
  }

  // Generation asks only for the best tokens. They must be those of the same step's logits.
  void check_top() {
    lengths_[0] = 0;
    add(0, 1, 1);
    std::vector<float> logits(program_.vocabulary_size());
    program_.step(batch_, logits);
    std::vector<float> sorted = logits;
    std::ranges::stable_sort(sorted, std::greater());
    for (const uint32_t count : {1, 40}) {
      std::vector<aprh_candidate> top(count, {-1, NAN});
      program_.step(batch_, count, top);
      for (uint32_t rank = 0; rank < count; ++rank) {
        const auto [token, logit] = top[rank];
        if (static_cast<uint32_t>(token) < logits.size() && logit == logits[token] && logit == sorted[rank])
          continue;
        sdk::fail(sdk::Status::kCheckFailed, "of the ", count, " best tokens, number ", rank, " is ", token,
                  " with the logit ", logit, "; expected the logit ", sorted[rank]);
      }
    }
  }

 private:
  // A sequence's number is also that of its state and of its first page.
  void add(uint32_t sequence, uint32_t token_count, uint32_t output_count) {
    std::vector<int32_t> tokens(token_count);
    for (int32_t& token : tokens) token = random_() % program_.vocabulary_size();
    const uint32_t first = std::exchange(lengths_[sequence], lengths_[sequence] + token_count);
    const auto pages = std::span(places_).subspan(sequence, (lengths_[sequence] - 1) / sdk::kPageTokens + 1);
    batch_.add(tokens, first, {pages, pages, first == 0 ? APRH_NO_STATE : sequence, pages.first(1)},
               output_count);
  }

  void step(std::string_view name) {
    logits_.assign(batch_.output_count() * program_.vocabulary_size(), NAN);
    program_.step(batch_, logits_);
    out_.write(reinterpret_cast<const char*>(logits_.data()), logits_.size() * sizeof(float)).flush();
    std::cout << "batch " << batch_.output_count() << ' ' << name << std::endl;
    batch_.clear();
  }

  core::Program& program_;
  std::ofstream out_;
  std::vector<uint32_t> places_;
  uint32_t lengths_[kShortCount + 1] = {};
  std::mt19937 random_;
  core::Batch batch_;
  std::vector<float> logits_;
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 8)
    sdk::fail(sdk::Status::kBadArgument,
              "usage: gpu_logits MODEL BACKEND PROMPT_TOKENS THREADS JITTER OUT PLUGINS [ADDED_PLUGINS]");
  const uint32_t prompt_tokens = std::stoul(argv[3]);
  const core::Registry registry({.usual = {argv[7]}, .added = {argv + 8, argv + argc}});
  core::set_verbose(true);
  const auto network = model::Network::load(core::ModelFile::open(registry, argv[1]));
  sdk::Graph graph = model::build_graph(network, prompt_tokens + kLaterTokens);
  if (const float share = std::stof(argv[5]); share != 0) jitter_norms(graph, share);
  core::Program program(registry, argv[2], graph, limits_for(graph, prompt_tokens, std::stoul(argv[4])));
  Trial trial(program, argv[6]);
  trial.short_sequences();
  if (prompt_tokens != 0) trial.long_sequence(prompt_tokens);
  trial.check_top();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
