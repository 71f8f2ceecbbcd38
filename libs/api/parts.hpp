// What a Model is made of. The program's commands reach here for what the installed interface leaves out.
#pragma once

#include <atomic>

#include "aprhost/aprhost.hpp"
#include "libs/chat/assistant.hpp"
#include "libs/engine/compile.hpp"
#include "libs/engine/engine.hpp"
#include "libs/model/network.hpp"
#include "libs/tokenizer/vocabulary.hpp"

namespace aprhost::api {

using Opener = std::function<core::ModelFile(const std::string& name)>;

engine::BackendChoice backend_choice(const LoadOptions& options);

// The longest sequence that the model and the options allow.
uint32_t context_limit(const LoadOptions& options, const model::Settings& settings);
// The one that the options give; else the model's own, at most 8192.
uint32_t usual_context(const LoadOptions& options, const model::Settings& settings);

// Throws kInferenceFailed if the workload passes the context limit.
std::unique_ptr<core::Program> compile(const core::Registry& registry, const model::Network& network,
                                       const LoadOptions& options, const engine::Workload& workload);

// What `options.draft` asks for; null for none. The other arguments describe the model that checks the
// drafts.
std::unique_ptr<engine::Drafter> make_drafter(const core::Registry& registry, const Opener& open,
                                              const LoadOptions& options,
                                              const tokenizer::Vocabulary& vocabulary,
                                              const model::Settings& settings, uint32_t context_tokens);

}  // namespace aprhost::api

namespace aprhost {

class Model::Parts {
 public:
  // Reads the settings and the tokenizer, and no weights yet.
  Parts(std::shared_ptr<const core::Registry> plugins, api::Opener open, const std::string& name,
        LoadOptions load_options);

  // Compiles the model when it is first called.
  engine::Engine& engine();
  // Logs what happened.
  void swap(const std::string& backend, engine::Transfer transfer);

  const std::shared_ptr<const core::Registry> registry;
  const LoadOptions options;
  const core::ModelFile file;
  const model::Network network;
  const tokenizer::Vocabulary vocabulary;
  const chat::Assistant assistant{vocabulary};
  uint32_t context_tokens;  // May be changed until the model is compiled.
  std::atomic<bool> is_cancelled = false;
  // If set, `generate` calls it before each step until the reply's first token. It may call `cancel`.
  std::function<void(size_t done_tokens, size_t prompt_tokens)> on_prompt_progress;

 private:
  api::Opener open_;
  std::optional<engine::Engine> engine_;
};

}  // namespace aprhost
