// From a model's files to its tokenizer's definition and its manifest. No plugin is opened.
#pragma once

#include <optional>
#include <string>

#include "core/model_file.hpp"
#include "core/model_manifest.hpp"
#include "libs/tokenizer/definition.hpp"
#include "libs/tokenizer/vocabulary.hpp"

namespace aprhost::tokenizer {

// Of the known mistakes and gaps of published files.
enum class Corrections { kApply, kSkip };

struct Reading {
  // Without `manifest_path`, a manifest file beside the model is used if there is one. Every error names the
  // file. Throws kCannotLoad if there is no tokenizer, and kCheckFailed if the manifest file contradicts the
  // model, if something is left open that only such a file can settle, or if learned tokens pass the
  // embedding's end.
  static Reading of(const core::ModelFile& file, const NetworkFacts& network,
                    const std::optional<std::string>& manifest_path,
                    Corrections corrections = Corrections::kApply);
  static Reading of(Definition definition, const NetworkFacts& network);

  Definition definition;
  core::ModelManifest manifest;
};

// Whether there is one to read, sound or not.
bool has_tokenizer(const sdk::Container& container);

}  // namespace aprhost::tokenizer
