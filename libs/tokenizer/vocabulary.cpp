#include "libs/tokenizer/vocabulary.hpp"

#include <mutex>
#include <utility>

#include "aprhost/sdk/text.hpp"
#include "core/checker.hpp"
#include "libs/jinja/template.hpp"
#include "libs/tokenizer/export.hpp"
#include "libs/tokenizer/reading.hpp"
#include "libs/tokenizer/sources.hpp"

namespace aprhost::tokenizer {

struct ParsedTemplates {
  std::mutex mutex;
  std::map<std::string, jinja::Template> by_name;
};

namespace {

Vocabulary open_reading(const core::Registry& registry, Reading reading, const NetworkFacts& network) {
  const auto shared = std::make_shared<const Definition>(std::move(reading.definition));
  const core::Permit permit = core::Checker(registry, reading.manifest).permit();
  return {core::Tokenizer(permit, {shared, &shared->description}),
          reading.manifest.fingerprint,
          shared->chat_templates,
          shared->special_tokens,
          shared->stop_tokens,
          shared,
          network.embedding_rows,
          "the model",
          std::make_shared<ParsedTemplates>()};
}

}  // namespace

Vocabulary Vocabulary::load(const core::Registry& registry, const core::ModelFile& file,
                            const NetworkFacts& network, const std::optional<std::string>& manifest_path) {
  const auto open_as = [&](Corrections corrections) {
    Reading reading = Reading::of(file, network, manifest_path, corrections);
    return sdk::with_subject(file.path, [&] { return open_reading(registry, std::move(reading), network); });
  };
  const auto replay = [&](const Vocabulary& opened) {
    return sdk::with_subject(file.path, [&] { return replay_probes(file.container, opened.tokenizer); });
  };
  Vocabulary vocabulary = open_as(Corrections::kApply);
  try {
    vocabulary.probe_count = replay(vocabulary);
  } catch (const sdk::Error& error) {
    if (error.status() != sdk::Status::kCheckFailed) throw;
    // The probes show that the file is as it was written, which may have been before a correction was known.
    vocabulary.probe_count = replay(open_as(Corrections::kSkip));
  }
  const bool has_own_file =
      !has_gguf_keys(file.container) && file.container.find_asset("chat_template.jinja") != nullptr;
  vocabulary.template_source = has_own_file ? file.path + ": chat_template.jinja" : file.path;
  return vocabulary;
}

Vocabulary Vocabulary::open(const core::Registry& registry, Definition definition,
                            const NetworkFacts& network) {
  return open_reading(registry, Reading::of(std::move(definition), network), network);
}

void Vocabulary::require_embeddings(std::span<const core::Token> tokens) const {
  if (!embedding_rows || *embedding_rows >= tokenizer.size()) return;
  for (const core::Token token : tokens) {
    if (std::cmp_less(token, *embedding_rows)) continue;
    sdk::fail(sdk::Status::kBadArgument, "the prompt has token ", token, " ('",
              sdk::printable(tokenizer.piece(token)),
              "'), which was added to the tokenizer but not to the model: its embedding has only ",
              *embedding_rows, " rows");
  }
}

const jinja::Template& Vocabulary::parsed_template(const std::string& name) const {
  const std::lock_guard lock(parsed_templates->mutex);
  return parsed_templates->by_name.try_emplace(name, sdk::without_bom(chat_templates.at(name))).first->second;
}

}  // namespace aprhost::tokenizer
