// The MODEL operand that most commands take.
#pragma once

#include "apps/cli/command.hpp"
#include "core/model_file.hpp"

namespace aprhost::app {

// What a command needs of a repository on the hub.
enum class Need {
  kRunnable,  // A model that the loader does not support is refused before its weights are downloaded.
  kWeights,
  kTensors,  // As kWeights, for a command whose result an adapter beside them would change.
  kTokenizerOnly,
};

// The options that go with any model.
Options model_options();

// Opens a path, or a model on the hub after downloading what is not cached.
core::ModelFile open_model(const Invocation& invocation, const std::string& operand,
                           Need need = Need::kRunnable);

// The first operand, for a command that needs no tokenizer. A --manifest must still agree with the file.
core::ModelFile open_weights(const Invocation& invocation, Need need = Need::kRunnable);

// The source of a conversion, with its model card. It need not be runnable if the target stores its dialect.
core::ModelFile open_source(const Invocation& invocation, const std::string& operand,
                            std::vector<std::string> target_dialects);

}  // namespace aprhost::app
