// The tokenizer's way through a conversion.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/model_file.hpp"
#include "libs/tokenizer/vocabulary.hpp"

namespace aprhost::convert {

class TokenizerStep {
 public:
  // Loads the source's tokenizer. Borrows the registry.
  TokenizerStep(const core::Registry& registry, const core::ModelFile& source,
                const std::optional<std::string>& manifest_path);

  // Takes over what a stage has changed of the tokenizer's keys or files.
  void follow(const sdk::Container& before, const sdk::Container& after, std::vector<std::string>& notes);
  // Gives a container that has none the tokenizer, templates and stop tokens in its dialect.
  void write(sdk::Container& container, std::vector<std::string>& notes) const;
  // Adds what a finished container still lacks: what only a manifest said, GGUF's keys if they are asked for,
  // and the probes.
  void complete(sdk::Container& container, bool gguf_keys, std::vector<std::string>& notes) const;
  // Throws kCheckFailed unless the file gives the source's ids, templates, special tokens and stop tokens.
  void verify(const core::ModelFile& written, const std::optional<std::string>& manifest_path) const;

  static void remove(sdk::Container& container);

 private:
  const core::Registry& registry_;
  tokenizer::NetworkFacts facts_;
  tokenizer::Vocabulary vocabulary_;
};

}  // namespace aprhost::convert
