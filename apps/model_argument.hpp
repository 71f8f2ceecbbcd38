// The MODEL operand that most commands take.
#pragma once

#include "apps/command.hpp"
#include "core/model_file.hpp"

namespace aprhost::app {

// Which files of a repository on the hub a command needs.
enum class Need { kWeights, kTokenizerOnly };

// The options that go with any model.
Options model_options();

// Opens a path, or an hf:// reference after downloading what is not cached.
core::ModelFile open_model(const Invocation& invocation, const std::string& operand,
                           Need need = Need::kWeights);

// The first operand, for a command that needs no tokenizer. A --manifest must still agree with the file.
core::ModelFile open_weights(const Invocation& invocation);

}  // namespace aprhost::app
