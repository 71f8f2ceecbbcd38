// The qualification gates of one model.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "libs/convert/validate.hpp"
#include "libs/diagnose/judging.hpp"

namespace aprhost::diagnose {

using Outcome = convert::Check::Outcome;

// What a rate depends on, by name. Two rates can be compared only if these are the same.
using Conditions = std::map<std::string, std::string>;

struct Gate {
  Outcome outcome;
  std::string message;
  std::optional<double> value;
  std::optional<double> threshold;
  std::string name;
  double seconds = 0;
  Conditions conditions;  // Only throughput has them.
};

struct GateOptions {
  engine::BackendChoice backend;
  LoadOptions load;
  std::set<std::string, std::less<>> skipped;  // By name.
  convert::Progress progress;

  double most_perplexity = kMostPerplexity;
  std::optional<Specimen> other_format;

  uint32_t warmup_count = 3;
  uint32_t iteration_count = 10;
  uint32_t max_tokens = 32;
  std::optional<double> least_rate;  // Tokens a second. By default 10 for GGUF and 1 for other formats.
  double least_gpu_speedup = 2;
  std::optional<double> previous_rate;
  Conditions previous_conditions;
  double most_regression = 0.1;

  std::string ollama_host;  // As OLLAMA_HOST gives it.
  std::optional<std::string> ollama_model;
  double least_ollama_ratio = 0.4;
};

// Goes on after a failure; a gate that lacks what it needs is skipped. Throws only for what is not the
// model's fault, such as a backend that is unavailable.
std::vector<Gate> run_gates(const core::Registry& registry, core::ModelFile file, const GateOptions& options);

// What the gates share while they run.
struct Examination {
  struct Speed {
    double overall;     // New tokens a second, with the time of the prompt.
    double generation;  // Without it. Zero if a reply has only one token.
  };

  const core::Registry& registry;
  const GateOptions& options;
  Specimen specimen;
  std::unique_ptr<core::Program> program;
  uint32_t device_kind = APRH_DEVICE_CPU;
  std::optional<Speed> speed;  // Measured once, by the first gate that needs it.
};

inline Gate skipped(std::string why) { return {Outcome::kSkipped, std::move(why)}; }
inline Gate judged(bool passed, std::string message, std::optional<double> value = {},
                   std::optional<double> threshold = {}) {
  return {passed ? Outcome::kPassed : Outcome::kFailed, std::move(message), value, threshold};
}

// Each needs the program and the vocabulary.
Gate throughput_gate(Examination& examination);
Gate ollama_gate(Examination& examination);
Gate gpu_speedup_gate(Examination& examination);
Gate regression_gate(Examination& examination);

}  // namespace aprhost::diagnose
