// All that a model brings for turning text into tokens and back.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/model_file.hpp"
#include "core/tokenizer.hpp"

namespace aprhost::jinja {
class Template;
}

namespace aprhost::tokenizer {

struct Definition;
struct ParsedTemplates;

// What the model manifest says of the network. Empty where there is only a vocabulary.
struct NetworkFacts {
  std::string architecture;
  std::vector<std::pair<std::string, uint64_t>> sizes;
  std::optional<uint64_t> embedding_rows;
};

struct Vocabulary {
  // Derives the model manifest, has it checked, and opens the one plugin that matches it. Without
  // `manifest_path`, a manifest file beside the model is used if there is one. Probes in the file are
  // replayed.
  static Vocabulary load(const core::Registry& registry, const core::ModelFile& file,
                         const NetworkFacts& network, const std::optional<std::string>& manifest_path);
  // For a definition that is in no file, such as one that a stage has edited.
  static Vocabulary open(const core::Registry& registry, Definition definition, const NetworkFacts& network);

  // Throws kBadArgument, naming the token, if the network has no embedding for one of these.
  void require_embeddings(std::span<const core::Token> tokens) const;
  // One of `chat_templates`, parsed when it is first asked for. Thread-safe. Throws kCannotLoad.
  const jinja::Template& parsed_template(const std::string& name) const;

  core::Tokenizer tokenizer;
  std::string fingerprint;                            // Equal where two models' ids mean the same.
  std::map<std::string, std::string> chat_templates;  // Jinja by name: "default", "tool_use", ...
  std::map<std::string, std::string> special_tokens;  // Text by a template's name for it: "bos_token", ...
  std::vector<core::Token> stop_tokens;               // Every id that ends a reply.
  std::shared_ptr<const Definition> definition;       // All of it as data, for writing and comparing.
  std::optional<uint64_t> embedding_rows;             // Added tokens may lie past them.
  std::string template_source;  // For messages: the model, and the file in it that has the template.
  std::shared_ptr<ParsedTemplates> parsed_templates;
  size_t probe_count = 0;  // Those in the file, which all gave their ids.
};

}  // namespace aprhost::tokenizer
