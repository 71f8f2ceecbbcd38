// A model under examination, loaded as far as it can be, and the ways in which the checks run it.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "libs/runtime/model.hpp"

namespace aprhost::diagnose {

using Tokens = std::vector<core::Token>;

struct LoadOptions {
  std::optional<std::string> manifest_path;
  std::optional<std::string> quantization;  // Of float weights, while loading.
  uint32_t context_tokens = UINT32_MAX;     // The most that any check may use.
};

struct Specimen {
  // A part that cannot be loaded is left null, and the reason is kept.
  static Specimen load(const core::Registry& registry, core::ModelFile file, const LoadOptions& options);

  // At most `count` tokens of plain English prose; without a tokenizer, arbitrary ids. Needs the network.
  Tokens sample_tokens(size_t count) const;
  // Through the chat template if there is one and `as_chat` is set. Needs the vocabulary.
  Tokens prompt(const std::string& question, bool as_chat = true) const;
  // With room for every check. Needs the network.
  std::unique_ptr<core::Program> compile(const engine::BackendChoice& choice) const;
  const core::ModelFile& file() const { return model.file(); }

  runtime::Model model;
  const model::Network* network = nullptr;  // This and the next are the model's.
  const tokenizer::Vocabulary* vocabulary = nullptr;
  std::string network_problem;
  std::string vocabulary_problem;
  uint32_t context_tokens = 0;
};

// The APRH_DEVICE_* on which `choice` put the program.
uint32_t device_kind(const core::Registry& registry, const core::Program& program,
                     const engine::BackendChoice& choice);

struct Reply {
  std::string text;  // If the reply was cut, without a half-written character.
  Tokens tokens;
  bool stopped = false;       // By a stop token.
  double prompt_seconds = 0;  // Until the first token.
  double total_seconds = 0;
};

struct ReplyOptions {
  uint32_t max_tokens;
  bool ignore_stop_tokens = false;
  std::function<bool(const Reply& so_far)> enough;  // Optional. Asked after each token.
};

// A greedy reply. It has an engine of its own, so nothing comes from the cache of an earlier one.
Reply generate(std::unique_ptr<core::Program>& program, const runtime::Model& model, const Tokens& prompt,
               const ReplyOptions& options);

}  // namespace aprhost::diagnose
