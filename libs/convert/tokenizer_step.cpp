#include "libs/convert/tokenizer_step.hpp"

#include <algorithm>

#include "aprhost/sdk/pieces.hpp"
#include "aprhost/sdk/python_json.hpp"
#include "libs/chat/template_check.hpp"
#include "libs/model/facts.hpp"
#include "libs/model/sampling_advice.hpp"
#include "libs/runtime/model.hpp"
#include "libs/tokenizer/export.hpp"

namespace aprhost::convert {
namespace {

using sdk::Status;

bool is_gguf_key(const sdk::Metadata::Entry& entry) { return entry.key.starts_with("tokenizer."); }

tokenizer::Vocabulary load(const core::Registry& registry, const core::ModelFile& source,
                           const std::optional<std::string>& manifest_path) {
  try {
    return runtime::Model(registry, source, {manifest_path}).vocabulary();
  } catch (const sdk::Error& error) {
    if (error.status() != Status::kCannotLoad) throw;
    sdk::fail(error.status(), error.what(), "; --weights-only converts it without a tokenizer");
  }
}

// Left out, these would take the architecture's defaults in transformers.
void state_token_ids(const tokenizer::Definition& definition, sdk::Container& container) {
  const auto asset = std::ranges::find(container.assets, "config.json", &sdk::Asset::name);
  if (asset == container.assets.end()) return;
  sdk::Json config = sdk::parse_python_json(asset->content);
  for (const std::string role : {"bos_token", "eos_token"}) {
    const int32_t token = definition.find_special(role);
    config[role + "_id"] = token != sdk::kNoToken ? sdk::Json(token) : sdk::Json();
  }
  *asset = sdk::Asset::owned(asset->name, config.dump(2) + '\n');
}

}  // namespace

TokenizerStep::TokenizerStep(const core::Registry& registry, const core::ModelFile& source,
                             const std::optional<std::string>& manifest_path)
    : registry_(registry),
      facts_(model::network_facts(source)),
      vocabulary_(load(registry, source, manifest_path)) {
  chat::require_sound_templates(vocabulary_);
}

void TokenizerStep::follow(const sdk::Container& before, const sdk::Container& after,
                           std::vector<std::string>& notes) {
  std::optional<tokenizer::Definition> edited =
      tokenizer::follow_edits(*vocabulary_.definition, before, after);
  if (!edited) return;
  notes.push_back("changes the tokenizer: " +
                  tokenizer::first_difference(*vocabulary_.definition, *edited).value_or(""));
  vocabulary_ = tokenizer::Vocabulary::open(registry_, *std::move(edited), facts_);
  chat::require_sound_templates(vocabulary_);
}

void TokenizerStep::write(sdk::Container& container, std::vector<std::string>& notes) const {
  notes.push_back(sdk::concat("writes the tokenizer: ", vocabulary_.tokenizer.size(), " tokens, ",
                              vocabulary_.stop_tokens.size(),
                              " of them stop a reply; chat templates: ", vocabulary_.chat_templates.size()));
  const auto advice = model::SamplingAdvice::read(container);
  for (std::string& note :
       tokenizer::write_native(*vocabulary_.definition, container, facts_.embedding_rows)) {
    notes.push_back(std::move(note));
  }
  // Suppressed tokens are among GGUF's tokenizer keys, and a new generation_config.json hides config.json's
  // advice.
  if (model::SamplingAdvice::read(container) != advice) advice.write(container);
  state_token_ids(*vocabulary_.definition, container);
}

void TokenizerStep::complete(sdk::Container& container, bool gguf_keys,
                             std::vector<std::string>& notes) const {
  // Other readers know nothing of a manifest, or of a stage's edit that the way back has undone.
  if (tokenizer::needs_rewriting(*vocabulary_.definition, container)) write(container, notes);
  // Only APR has Hugging Face's names together with GGUF's tokenizer keys.
  const bool has_keys = container.metadata.find("tokenizer.ggml.model") != nullptr;
  if (container.dialect == sdk::kHuggingFaceDialect && gguf_keys && !has_keys) {
    sdk::Container keys{.dialect = std::string(sdk::kGgufDialect)};
    write(keys, notes);
    for (const sdk::Metadata::Entry& entry : keys.metadata) container.metadata.set(entry.key, entry.value);
  } else if (container.dialect == sdk::kHuggingFaceDialect && !gguf_keys && has_keys) {
    for (const sdk::Metadata::Entry& entry : sdk::Metadata(container.metadata)) {
      if (is_gguf_key(entry)) container.metadata.erase(entry.key);
    }
    sdk::Container bare = container;
    remove(bare);
    if (bare.assets.size() == container.assets.size()) write(container, notes);
  }
  tokenizer::write_entries(vocabulary_, container);
}

void TokenizerStep::verify(const core::ModelFile& written,
                           const std::optional<std::string>& manifest_path) const {
  const runtime::Model loaded(registry_, written, {manifest_path});
  if (const auto difference =
          tokenizer::first_difference(*vocabulary_.definition, *loaded.vocabulary().definition)) {
    sdk::fail(Status::kCheckFailed, "its tokenizer is not the source's: ", *difference);
  }
}

void TokenizerStep::remove(sdk::Container& container) { tokenizer::erase_tokenizer(container); }

}  // namespace aprhost::convert
