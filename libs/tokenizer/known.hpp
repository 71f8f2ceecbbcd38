// What tokenizer.json spells out and other sources leave to a name or to custom. Private to this library.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "libs/tokenizer/definition.hpp"

namespace aprhost::tokenizer {

// A normalizer and pre-tokenizer of byte-level BPE, under GGUF's name for them.
struct KnownSplit {
  std::string_view name;
  std::vector<sdk::Step> steps;
  bool ignore_merges = false;
  bool adds_bos = false;  // Where a GGUF file does not say.
};

const std::vector<KnownSplit>& known_splits();
const KnownSplit* find_split(std::string_view name);
KnownSplit split_of_pattern(std::string_view pattern);

// Whether the description is byte-level BPE that does not say how text is split.
bool lacks_split(const sdk::TokenizerDescription& description);
void set_split(sdk::TokenizerDescription& description, const KnownSplit& split);
// Whether the description has these pre-tokenizers and, if `exactly`, these normalizers.
bool has_split(const sdk::TokenizerDescription& description, const KnownSplit& split, bool exactly);
// The known split that the definition has, or null.
const KnownSplit* recognise_split(const Definition& definition, std::string_view fingerprint, bool exactly);
// The name of the split that the vocabulary with this fingerprint was published with, or empty.
std::string_view published_split(std::string_view fingerprint);

// Whether the vocabulary is Mistral's Tekken, or Llama 3's.
bool is_tekken(const sdk::TokenizerDescription& description);
bool is_llama3(const sdk::TokenizerDescription& description);

struct SentencePieceOptions {
  std::string charsmap;
  bool remove_extra_spaces = false;
  bool add_prefix = true;
  bool prefix_after_special = true;  // What transformers calls `legacy`.
};

sdk::Step metaspace(std::string scheme, bool splits);
std::vector<sdk::Step> sentencepiece_steps(const SentencePieceOptions& options);
// Takes away the space that SentencePiece's BPE puts in front of a text.
void drop_prefix_space(sdk::TokenizerDescription& description);
// The steps that transformers gives T5 and XLM-R.
std::vector<sdk::Step> t5_steps(std::string charsmap);
std::vector<sdk::Step> bert_steps(bool lowercase, bool strip_accents, bool split_chinese = true);

// Adds what a GGUF file has no field for: the flags of some vocabularies' added tokens, and the tokens that
// end a turn of its chat template.
void complete_gguf(Definition& definition, std::string_view split_name);

}  // namespace aprhost::tokenizer
