#include "libs/tokenizer/reading.hpp"

#include <algorithm>
#include <filesystem>

#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/model_files.hpp"
#include "core/manifest_settings.hpp"
#include "libs/tokenizer/building.hpp"
#include "libs/tokenizer/corrections.hpp"
#include "libs/tokenizer/entries.hpp"
#include "libs/tokenizer/export.hpp"
#include "libs/tokenizer/layouts.hpp"
#include "libs/tokenizer/sources.hpp"

namespace aprhost::tokenizer {
namespace {

using core::ModelManifest;
using sdk::Status;

std::string known_names() {
  std::vector<std::string_view> names;
  for (const KnownSplit& split : known_splits()) names.push_back(split.name);
  std::ranges::sort(names);
  return sdk::join(names);
}

// Fills what the model leaves open. Whatever else the file states is compared later.
void supply(const ModelManifest& stated, Definition& definition) {
  Description& description = definition.description;
  const KnownSplit* split = find_split(stated.pre);
  if (!stated.pre.empty() && split == nullptr) {
    sdk::fail(Status::kCheckFailed, "the pre-tokenizer '", stated.pre, "' is unknown; known are ",
              known_names());
  }
  for (const auto& [piece, token] : stated.added_tokens) {
    const bool free = static_cast<size_t>(token) >= description.flags.size() || description.flags[token] == 0;
    const bool learned = !free && description.flags[token] == APRH_TOKEN_LEARNED;
    if (free || (learned && description.pieces[token] == piece))
      add_token(description, token, piece, kSpecial);
  }
  for (const auto& [role, piece] : stated.special_tokens) {
    if (!definition.special_tokens.emplace(role, piece).second) continue;
    const int32_t token = definition.find(piece);
    if (token == sdk::kNoToken)
      sdk::fail(Status::kCheckFailed, "its ", role, " '", piece, "' is not in the vocabulary");
    description.flags[token] |= kSpecial;
    if (role == "eos_token") definition.stop_tokens.push_back(token);
  }
  if (lacks_split(description) && split != nullptr) {
    set_split(description, *split);
    const int32_t bos = definition.find_special("bos_token");
    if (split->adds_bos && description.prefix.empty() && bos != sdk::kNoToken) description.prefix = {bos};
  } else if (lacks_split(description) && !stated.pattern.empty()) {
    set_split(description, split_of_pattern(stated.pattern));
  }
  canonicalize(definition);
}

[[noreturn]] void ask_for_split(const Native& native, const std::string& manifest_path) {
  const std::string_view published = published_split(native.definition.fingerprint());
  sdk::fail(Status::kCheckFailed, native.why_no_split,
            ", and a guess could give wrong tokens. Settle it with these lines in ", manifest_path,
            " (or in a file named with --manifest):\n\n[tokenizer]\npre = \"",
            published.empty() ? "NAME" : published, "\"\n\n",
            published.empty() ? "" : "That is what this vocabulary was published with. ",
            "The known names are ", known_names(),
            ". For another, write pattern = '''REGULAR EXPRESSION''' in place of pre.");
}

ModelManifest derive_manifest(const Definition& definition, const NetworkFacts& network,
                              const ModelManifest& stated) {
  const Description& description = definition.description;
  ModelManifest manifest{
      .architecture = network.architecture.empty() ? stated.architecture : network.architecture,
      .sizes = {network.sizes.begin(), network.sizes.end()},
      .algorithm = description.algorithm.name,
      .fingerprint = definition.fingerprint(),
      .plugin = stated.plugin,
      .special_tokens = definition.special_tokens};
  manifest.sizes["tokens"] = std::ssize(description.pieces);
  for (const sdk::Step& step : description.steps) manifest.steps.push_back(step.name);

  const KnownSplit* split = find_split(stated.pre);
  if (split == nullptr || !has_split(description, *split, true)) {
    split = recognise_split(definition, manifest.fingerprint, true);
  }
  if (split != nullptr) manifest.pre = split->name;
  for (const sdk::Step& step : description.steps) {
    if ((split == nullptr || !stated.pattern.empty()) && step.has("regex") &&
        has_split(description, split_of_pattern(step.text("regex")), false)) {
      manifest.pattern = step.text("regex");
    }
  }
  for (const auto& [piece, token] : stated.added_tokens) {
    const bool holds =
        static_cast<size_t>(token) < description.pieces.size() && description.pieces[token] == piece;
    if (const int64_t found = holds ? token : definition.find(piece); found != sdk::kNoToken) {
      manifest.added_tokens[piece] = found;
    }
  }
  return manifest;
}

// `exact` says that the file was written from a corrected definition.
void apply_corrections(const core::ModelFile& file, bool exact, Native& native) {
  const sdk::Metadata& metadata = file.container.metadata;
  const bool from_keys = !exact && has_gguf_keys(file.container);
  // A list of merges comes from a tokenizer.json, which may have the symbols as learned tokens.
  const Doubts doubts{.stop_tokens = from_keys,
                      .markers = from_keys || (!exact && metadata.find(kTokenizerEntry) != nullptr),
                      .symbols = from_keys && metadata.find("tokenizer.ggml.merges") == nullptr};
  const auto supplied = from_keys ? supply_template(metadata, native.definition) : std::nullopt;
  if (supplied) native.notes.push_back(*supplied);
  for (std::string& note : correct(native.definition, doubts)) native.notes.push_back(std::move(note));
  for (const std::string& note : native.notes) sdk::inform(file.path, ": ", note);
}

bool agrees(const ModelManifest& manifest, const ModelManifest& stated) {
  try {
    manifest.require_agreement(stated);
    return true;
  } catch (const sdk::Error&) {
    return false;
  }
}

// Fine-tunes add tokens such as <pad> without growing the embedding, which is harmless until one is used. Any
// text can give a learned token, so those must all have rows.
void require_fit(const Description& description, const NetworkFacts& network) {
  for (size_t token = description.pieces.size(); token-- > network.embedding_rows.value_or(kMaxTokens);) {
    if ((description.flags[token] & APRH_TOKEN_LEARNED) == 0) continue;
    sdk::fail(Status::kCheckFailed, "the tokenizer has ids up to ", token, " ('", description.pieces[token],
              "'), but the embedding has only ", *network.embedding_rows, " rows");
  }
}

}  // namespace

Native read_native(const sdk::Container& container) {
  std::optional<Native> native = read_gguf(container);
  if (!native) native = read_folder(container);
  if (!native) {
    sdk::fail(Status::kCannotLoad, "the model has no tokenizer: ",
              container.dialect == sdk::kGgufDialect
                  ? "the key tokenizer.ggml.model names none"
                  : "there is no tokenizer.json, tokenizer.model, tekken.json, vocab.json, vocab.txt or "
                    ".tiktoken file");
  }
  canonicalize(native->definition);
  return std::move(*native);
}

bool has_tokenizer(const sdk::Container& container) {
  return has_gguf_keys(container) || std::ranges::any_of(container.assets, [](const sdk::Asset& asset) {
           return sdk::is_vocabulary_file(asset.name) && asset.name != "merges.txt";
         });
}

Reading Reading::of(const core::ModelFile& file, const NetworkFacts& network,
                    const std::optional<std::string>& manifest_path, Corrections corrections) {
  const std::string path = manifest_path.value_or(core::usual_manifest_path(file.path));
  std::error_code ignored;  // A name too long for a file means that there is none.
  const bool has_file = manifest_path || std::filesystem::exists(path, ignored);
  const ModelManifest stated = has_file ? ModelManifest::read(path) : ModelManifest();

  Native native = sdk::with_subject(file.path, [&] { return read_native(file.container); });
  Definition& definition = native.definition;
  const bool exact = sdk::with_subject(file.path, [&] { return apply_entry(file.container, definition); });
  if (has_file) {
    sdk::debug("using the manifest file ", path);
    sdk::with_subject(path, [&] { supply(stated, definition); });
  }
  sdk::with_subject(file.path, [&] {
    if (lacks_split(definition.description)) ask_for_split(native, path);
    validate(definition);
  });
  // A manifest file may have been printed with the corrections or without them.
  const bool agrees_as_written = has_file && agrees(derive_manifest(definition, network, stated), stated);
  if (corrections == Corrections::kApply) apply_corrections(file, exact, native);
  sdk::with_subject(file.path, [&] { require_fit(definition.description, network); });
  ModelManifest manifest = derive_manifest(definition, network, stated);
  if (!agrees_as_written) sdk::with_subject(path, [&] { manifest.require_agreement(stated); });
  return {std::move(definition), std::move(manifest)};
}

Reading Reading::of(Definition definition, const NetworkFacts& network) {
  require_fit(definition.description, network);
  ModelManifest manifest = derive_manifest(definition, network, {});
  return {std::move(definition), std::move(manifest)};
}

}  // namespace aprhost::tokenizer
