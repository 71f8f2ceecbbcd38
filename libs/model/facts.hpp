// The network's part of the model manifest.
#pragma once

#include "core/model_file.hpp"
#include "libs/tokenizer/vocabulary.hpp"

namespace aprhost::model {

// As much as the file says: a vocabulary can be used without weights, and with an unsupported architecture.
tokenizer::NetworkFacts network_facts(const core::ModelFile& file);

}  // namespace aprhost::model
