// The gates of gates.hpp that measure speed.
#include <cmath>

#include "core/thread_pool.hpp"
#include "libs/convert/pieces.hpp"
#include "libs/diagnose/gates.hpp"
#include "libs/diagnose/ollama.hpp"
#include "libs/diagnose/recording.hpp"

namespace aprhost::diagnose {
namespace {

using sdk::concat;
using Speed = Examination::Speed;

constexpr const char* kPrompt = "Write a hello world program in Python:";
constexpr const char* kSoftware = "the device is a software one, whose speed says nothing";

// Every reply has the full length, so that the rate does not depend on what the model says.
Speed measure(std::unique_ptr<core::Program>& program, const Specimen& specimen, const GateOptions& options) {
  const Tokens prompt = specimen.prompt(kPrompt, false);
  double token_count = 0;
  double seconds = 0;
  double prompt_seconds = 0;
  for (uint32_t run = 0; run < options.warmup_count + options.iteration_count; ++run) {
    const Reply reply = whole_reply(program, specimen, prompt,
                                    {.max_tokens = options.max_tokens, .ignore_stop_tokens = true});
    if (run < options.warmup_count) continue;
    token_count += reply.tokens.size();
    seconds += reply.total_seconds;
    prompt_seconds += reply.prompt_seconds;
  }
  return {token_count / seconds, (token_count - options.iteration_count) / (seconds - prompt_seconds)};
}

Speed speed_of(Examination& e) {
  if (!e.speed) e.speed = measure(e.program, e.specimen, e.options);
  return *e.speed;
}

bool speed_says_nothing(const Examination& e) {
  return e.device_kind == APRH_DEVICE_SOFTWARE && !e.options.least_rate;
}

// A model is known by its size and not its path, since files move and a new conversion should be compared.
Conditions conditions_of(const Examination& e) {
  const model::Network& network = *e.specimen.network;
  const engine::BackendChoice& choice = e.options.backend;
  Conditions conditions = {{"model", concat(network.settings.architecture->name, " of ",
                                            convert::byte_count(network.weights), " bytes")},
                           {"backend", concat(e.program->backend_id(), " (", e.program->device_description(),
                                              ')', choice.reproducible ? ", reproducible" : "")},
                           {"max-tokens", concat(e.options.max_tokens)}};
  if (e.device_kind == APRH_DEVICE_CPU)
    conditions["threads"] =
        concat(choice.thread_count != 0 ? choice.thread_count : core::default_thread_count());
  return conditions;
}

// Quantization decides speed as much as the family does, and the size of the weights tells both.
std::optional<std::string> find_twin(const std::vector<Ollama::Model>& models,
                                     const model::Network& network) {
  double nearest = 0.15;
  std::optional<std::string> name;
  for (const Ollama::Model& model : models) {
    const double gap =
        std::abs(static_cast<double>(model.byte_count) / convert::byte_count(network.weights) - 1);
    if (model.family != network.settings.architecture->name || gap > nearest) continue;
    nearest = gap;
    name = model.name;
  }
  return name;
}

}  // namespace

Gate throughput_gate(Examination& e) {
  if (speed_says_nothing(e)) return skipped(kSoftware);
  const double least = e.options.least_rate.value_or(e.specimen.file().format == "gguf" ? 10 : 1);
  const double rate = speed_of(e).overall;
  Gate gate = judged(rate >= least, concat(brief(rate), " tokens/s; at least ", brief(least)), rate, least);
  gate.conditions = conditions_of(e);
  return gate;
}

Gate ollama_gate(Examination& e) {
  if (e.device_kind == APRH_DEVICE_SOFTWARE) return skipped(kSoftware);
  if (e.options.max_tokens < 2) return skipped("a reply of one token has no rate");
  const Ollama ollama(e.options.ollama_host);
  const auto models = ollama.list();
  if (!models) return skipped(concat("no Ollama answers at ", ollama.origin()));
  const std::optional<std::string> name =
      e.options.ollama_model ? e.options.ollama_model : find_twin(*models, *e.specimen.network);
  if (!name) return skipped("Ollama has no model of this architecture and size; --ollama-model names one");

  // Ours goes first, since Ollama keeps its model in the memory of the device.
  const double ours = speed_of(e).generation;
  Ollama::Timing sum;
  for (uint32_t run = 0; run < e.options.warmup_count + e.options.iteration_count; ++run) {
    const Ollama::Timing timing = ollama.generate(*name, kPrompt, e.options.max_tokens);
    if (run >= e.options.warmup_count)
      sum = {sum.token_count + timing.token_count, sum.seconds + timing.seconds};
  }
  const double theirs = sum.token_count / sum.seconds;
  const double least = e.options.least_ollama_ratio;
  return judged(ours / theirs >= least,
                concat(brief(ours / theirs), " times Ollama's ", *name, " (", brief(ours), " and ",
                       brief(theirs), " tokens/s); at least ", brief(least)),
                ours / theirs, least);
}

Gate gpu_speedup_gate(Examination& e) {
  if (e.device_kind != APRH_DEVICE_GPU) return skipped("the model does not run on a GPU");
  const double gpu = speed_of(e).overall;
  auto program =
      e.specimen.compile({.name = "cpu", .thread_count = e.options.backend.thread_count, .examines = true});
  const double cpu = measure(program, e.specimen, e.options).overall;
  const double least = e.options.least_gpu_speedup;
  return judged(gpu / cpu >= least,
                concat(brief(gpu / cpu), " times the CPU (", brief(gpu), " and ", brief(cpu),
                       " tokens/s); at least ", brief(least)),
                gpu / cpu, least);
}

Gate regression_gate(Examination& e) {
  if (!e.options.previous_rate) return skipped("no --previous-report was given to compare with");
  if (speed_says_nothing(e)) return skipped(kSoftware);
  for (const auto& [name, now] : conditions_of(e)) {
    const auto before = e.options.previous_conditions.find(name);
    if (before == e.options.previous_conditions.end())
      return skipped(concat("the rates cannot be compared: the earlier report does not state its ", name));
    if (before->second != now)
      return skipped(
          concat("the rates cannot be compared: ", name, " was ", before->second, " and is ", now));
  }
  const double rate = speed_of(e).overall;
  const double loss = 1 - rate / *e.options.previous_rate;
  const double most = e.options.most_regression;
  return judged(
      loss <= most,
      concat(percent(std::abs(loss)), loss > 0 ? " slower" : " faster", " than before (", brief(rate),
             " and ", brief(*e.options.previous_rate), " tokens/s); at most ", percent(most), " slower"),
      loss, most);
}

}  // namespace aprhost::diagnose
