// The one place where a model is put together from its file.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "libs/chat/assistant.hpp"
#include "libs/engine/compile.hpp"
#include "libs/model/network.hpp"
#include "libs/runtime/sampling.hpp"
#include "libs/tokenizer/vocabulary.hpp"

namespace aprhost::runtime {

struct ModelOptions {
  std::optional<std::string> manifest;  // In place of the one beside the model.
  std::string quantize;                 // The type for float weights, or empty.
  uint32_t context_tokens = 0;          // Zero for the model's own.
};

// Thread-safe, and copies share everything. Each part is read when it is first asked for, and throws then, so
// a vocabulary can be used without weights and weights without a vocabulary.
class Model {
 public:
  // Borrows `registry`.
  Model(const core::Registry& registry, core::ModelFile file, ModelOptions options = {});

  // The same model with other weights or settings. It shares the vocabulary.
  Model with_network(model::Network network) const;

  const core::Registry& registry() const;
  const core::ModelFile& file() const;
  const ModelOptions& options() const;

  // With the weights as they will be computed, so quantized if the options say so.
  const model::Network& network() const;
  const tokenizer::Vocabulary& vocabulary() const;
  const chat::Assistant& assistant() const;
  // What the model's makers advise.
  const SamplingOptions& own_sampling() const;

  // The longest sequence that the model and the options allow.
  uint32_t context_limit() const;
  sdk::Graph graph(uint32_t context_tokens) const;
  // Throws kInferenceFailed if the workload passes the context limit.
  std::unique_ptr<core::Program> compile(const engine::BackendChoice& choice,
                                         const engine::Workload& workload) const;

  // Throws kCheckFailed unless the ids of `other` mean the same. `role` names it, as in "a draft model".
  void require_same_tokenizer(const Model& other, std::string_view role) const;

 private:
  struct Parts;
  std::shared_ptr<Parts> parts_;
};

}  // namespace aprhost::runtime
