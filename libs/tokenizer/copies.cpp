// A container can hold a tokenizer as GGUF's keys, as Hugging Face's files, or as both. This writes those
// copies and keeps them equal.
#include <algorithm>

#include "aprhost/sdk/model_files.hpp"
#include "libs/tokenizer/building.hpp"
#include "libs/tokenizer/corrections.hpp"
#include "libs/tokenizer/entries.hpp"
#include "libs/tokenizer/export.hpp"
#include "libs/tokenizer/reading.hpp"
#include "libs/tokenizer/sources.hpp"
#include "libs/tokenizer/templates.hpp"
#include "libs/tokenizer/writers.hpp"

namespace aprhost::tokenizer {
namespace {

constexpr std::string_view kCopyDialects[] = {sdk::kHuggingFaceDialect, sdk::kGgufDialect};

// Only the keys, or only the files.
sdk::Container copy_in(const sdk::Container& container, std::string_view dialect) {
  if (dialect == sdk::kGgufDialect) return {.dialect = std::string(dialect), .metadata = container.metadata};
  return {.dialect = std::string(dialect), .assets = container.assets};
}

Templates templates_of(const sdk::Container& copy) {
  return copy.dialect == sdk::kGgufDialect ? read_gguf_templates(copy.metadata) : read_folder_templates(copy);
}

void set_templates(const Templates& templates, sdk::Container& container) {
  write_gguf_templates(has_gguf_keys(container) ? templates : Templates(), container.metadata);
  const bool has_files = has_tokenizer(copy_in(container, sdk::kHuggingFaceDialect));
  write_folder_templates(has_files ? templates : Templates(), container);
}

// config.json counts, since it can name stop tokens.
bool is_same_copy(const sdk::Container& a, const sdk::Container& b) {
  const auto config = [](const sdk::Container& copy) {
    const sdk::Asset* asset = has_tokenizer(copy) ? copy.find_asset("config.json") : nullptr;
    return asset != nullptr ? asset->content : std::string_view();
  };
  return native_fingerprint(a) == native_fingerprint(b) && config(a) == config(b);
}

// Whether each of the facts that another tool takes from the native fields is the same.
std::vector<bool> agreements(const Definition& definition, const sdk::Container& copy) {
  Definition native = read_native(copy).definition;
  correct(native);
  const Description& a = definition.description;
  const Description& b = native.description;
  return {a.pieces == b.pieces,
          a.steps == b.steps,
          a.prefix == b.prefix,
          a.suffix == b.suffix,
          definition.special_tokens == native.special_tokens,
          definition.stop_tokens == native.stop_tokens};
}

bool could_say_more(const Definition& definition, const sdk::Container& copy) {
  // Other readers do not work out what keys leave open.
  const bool untyped = copy.metadata.find("tokenizer.ggml.token_type") == nullptr;
  const bool unsplit = definition.description.algorithm.name == kByteBpe &&
                       copy.metadata.text("tokenizer.ggml.pre").value_or("default") == "default";
  if (has_gguf_keys(copy) && (untyped || unsplit)) return true;
  const std::vector<bool> now = agreements(definition, copy);
  if (std::ranges::count(now, false) == 0) return false;
  sdk::Container rewritten{.dialect = copy.dialect};
  const sdk::Value* listed = copy.metadata.find("tokenizer.ggml.tokens");
  write_native(definition, rewritten, listed != nullptr ? listed->size() : 0);
  return !std::ranges::equal(now, agreements(definition, rewritten), std::greater_equal());
}

}  // namespace

void erase_tokenizer(sdk::Container& container) {
  sdk::Metadata kept;
  for (const sdk::Metadata::Entry& entry : container.metadata) {
    if (!entry.key.starts_with(kGgufPrefix) && entry.key != kTokenizerEntry && entry.key != kProbesEntry) {
      kept.append(entry.key, entry.value);
    }
  }
  container.metadata = std::move(kept);
  std::erase_if(container.assets, [](const sdk::Asset& asset) { return sdk::is_tokenizer_file(asset.name); });
}

std::vector<std::string> write_native(const Definition& definition, sdk::Container& container,
                                      std::optional<uint64_t> embedding_rows) {
  erase_tokenizer(container);
  if (container.dialect == sdk::kGgufDialect)
    return write_gguf(definition, container.metadata, embedding_rows.value_or(0));
  return write_folder(definition, container);
}

void write_entries(const Vocabulary& vocabulary, sdk::Container& container) {
  const Definition& definition = *vocabulary.definition;
  const Templates& templates = definition.chat_templates;
  Definition native = read_native(container).definition;
  const Templates others = templates_of(copy_in(container, kCopyDialects[has_gguf_keys(container) ? 0 : 1]));
  if (native.chat_templates != templates || (!others.empty() && others != templates)) {
    set_templates(templates, container);
    native = read_native(container).definition;
  }
  write_tokenizer_entry(definition, native, container);
  write_probes(vocabulary, container);
}

std::optional<Definition> follow_edits(const Definition& definition, const sdk::Container& before,
                                       const sdk::Container& after) {
  std::optional<Definition> edited;
  for (const std::string_view dialect : kCopyDialects) {
    const sdk::Container from = copy_in(before, dialect);
    const sdk::Container to = copy_in(after, dialect);
    if (is_same_copy(from, to)) continue;
    if (!edited) edited = definition;
    if (has_tokenizer(to)) {
      Definition native = read_native(to).definition;
      edited = has_tokenizer(from) ? with_changes(*edited, read_native(from).definition, std::move(native))
                                   : std::move(native);
    } else if (!has_tokenizer(from) && templates_of(from) == templates_of(to)) {
      sdk::fail(sdk::Status::kCheckFailed, "the stage changes tokenizer ",
                dialect == sdk::kGgufDialect ? "keys" : "files", ", which have no effect in the dialect ",
                after.dialect);
    }
    take_changes(templates_of(from), templates_of(to), edited->chat_templates);
  }
  if (!edited) return std::nullopt;
  correct(*edited);
  return first_difference(definition, *edited) ? edited : std::nullopt;
}

bool needs_rewriting(const Definition& definition, const sdk::Container& container) {
  return std::ranges::any_of(kCopyDialects, [&](std::string_view dialect) {
    const sdk::Container copy = copy_in(container, dialect);
    return has_tokenizer(copy) && could_say_more(definition, copy);
  });
}

void replace_chat_templates(const Templates& templates, sdk::Container& container) {
  const bool stale = has_stale_entry(container);
  set_templates(templates, container);
  if (!stale) renew_tokenizer_entry(container);
}

}  // namespace aprhost::tokenizer
