// The aprhost.tokenizer entry, which holds what a file's native fields cannot say. Private to this library.
#pragma once

#include <map>
#include <string>

#include "aprhost/sdk/container.hpp"
#include "libs/tokenizer/definition.hpp"
#include "libs/tokenizer/vocabulary.hpp"

namespace aprhost::tokenizer {

using NamedTexts = std::map<std::string, std::string>;

// Of the keys, or else the files, that the entry completes, in whatever order they are.
std::string native_fingerprint(const sdk::Container& container);

// `native` is what the container's native fields give.
void write_tokenizer_entry(const Definition& definition, const Definition& native, sdk::Container& container);
// Declares that the entry, if there is one, goes with the native fields as they now are.
void renew_tokenizer_entry(sdk::Container& container);
void write_probes(const Vocabulary& vocabulary, sdk::Container& container);

// Completes what the native fields gave. Where they were edited after the entry was written, the edit counts.
// Returns whether there is an entry that was made from a corrected definition.
bool apply_entry(const sdk::Container& container, Definition& definition);

// `definition`, with each fact but the templates that differs between two readings of its native fields.
Definition with_changes(const Definition& definition, const Definition& before, Definition after);
// Makes the same changes to `texts` that turn `before` into `after`.
void take_changes(const NamedTexts& before, const NamedTexts& after, NamedTexts& texts);

}  // namespace aprhost::tokenizer
