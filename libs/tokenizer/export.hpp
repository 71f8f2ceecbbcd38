// Putting a tokenizer into a container so that nothing of it is lost. A conversion goes:
//
//   const Vocabulary vocabulary = Vocabulary::load(registry, source, facts, manifest_path);
//   if (the dialect changes) notes = write_native(*vocabulary.definition, target, facts.embedding_rows);
//   write_entries(vocabulary, target);
//   ... write the target, open it, load it ...
//   first_difference(*vocabulary.definition, *reloaded.definition)
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "aprhost/sdk/container.hpp"
#include "libs/tokenizer/definition.hpp"
#include "libs/tokenizer/vocabulary.hpp"

namespace aprhost::tokenizer {

// Metadata keys whose values are JSON in a string. docs/tokenizers.md specifies them.
constexpr std::string_view kTokenizerEntry = "aprhost.tokenizer";
constexpr std::string_view kProbesEntry = "aprhost.probes";

// Removes the tokenizer of either dialect: tokenizer.* keys, tokenizer files and both entries. config.json
// and generation_config.json stay.
void erase_tokenizer(sdk::Container& container);

// Replaces the container's tokenizer with what the usual readers of `container.dialect` expect: tokenizer.*
// keys padded to `embedding_rows`, or tokenizer.json, tokenizer_config.json and the eos_token_id of
// generation_config.json. Returns a sentence for each way in which those readers will differ from aprhost.
// Throws kCannotLoad for an algorithm that the dialect cannot hold.
std::vector<std::string> write_native(const Definition& definition, sdk::Container& container,
                                      std::optional<uint64_t> embedding_rows);

// Sets both entries. Call it when the container's tokenizer keys, tokenizer files and generation_config.json
// are final: the first entry holds what they do not say, and their fingerprint. Every copy of the chat
// templates in the container is first made the vocabulary's.
void write_entries(const Vocabulary& vocabulary, sdk::Container& container);

// The definition with what differs between the tokenizer keys or files of two containers, such as a stage's
// input and output. Empty if that is nothing. Throws kCheckFailed for an edit that no reader would see.
std::optional<Definition> follow_edits(const Definition& definition, const sdk::Container& before,
                                       const sdk::Container& after);

// Whether write_native would say something that the container's keys or files leave open or contradict.
bool needs_rewriting(const Definition& definition, const sdk::Container& container);

// Gives the container these chat templates in place of its own. The rest of its tokenizer stays as it is.
void replace_chat_templates(const std::map<std::string, std::string>& templates, sdk::Container& container);

// Whether the native fields have changed since the first entry was written.
bool has_stale_entry(const sdk::Container& container);

// Texts that tell apart the known splits, the normal forms and the ways to treat a leading space.
std::span<const std::string_view> probe_texts();

// Returns how many probes the container has. Throws kCheckFailed if one gives other ids. Loading does this.
size_t replay_probes(const sdk::Container& container, const core::Tokenizer& tokenizer);

}  // namespace aprhost::tokenizer
