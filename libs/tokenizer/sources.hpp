// The readers of each source. Private to this library.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "aprhost/sdk/container.hpp"
#include "libs/tokenizer/definition.hpp"
#include "libs/tokenizer/known.hpp"

namespace aprhost::tokenizer {

constexpr std::string_view kGgufPrefix = "tokenizer.";

// GGUF's token types, which are SentencePiece's.
enum class TokenType : int32_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

// A template's name for a special token, and the GGUF key of its id.
constexpr std::pair<std::string_view, std::string_view> kGgufSpecialTokens[] = {
    {"bos_token", "tokenizer.ggml.bos_token_id"},     {"eos_token", "tokenizer.ggml.eos_token_id"},
    {"unk_token", "tokenizer.ggml.unknown_token_id"}, {"sep_token", "tokenizer.ggml.seperator_token_id"},
    {"pad_token", "tokenizer.ggml.padding_token_id"}, {"cls_token", "tokenizer.ggml.cls_token_id"},
    {"mask_token", "tokenizer.ggml.mask_token_id"}};
constexpr std::string_view kGgufStopKeys[] = {"tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id",
                                              "tokenizer.ggml.eom_token_id"};

// What the fields and files that other tools read say, and no more.
struct Native {
  Definition definition;
  std::string why_no_split;        // For the message, if lacks_split().
  std::vector<std::string> notes;  // What was taken from elsewhere than the file.
};

// Throws kCannotLoad if there is no tokenizer.
Native read_native(const sdk::Container& container);

std::optional<Native> read_gguf(const sdk::Container& container);
std::optional<Native> read_folder(const sdk::Container& container);

Definition read_tokenizer_json(std::string_view text);
// The steps are left to the caller, whose configuration may change `options` first.
Definition read_sentencepiece(std::string_view bytes, SentencePieceOptions& options);

// Byte-level BPE, as yet without a split.
Definition read_vocab_json(std::string_view text);
void read_merges(std::string_view text, sdk::TokenizerDescription& description);
bool looks_like_ranks(std::string_view text);
Definition read_ranks(std::string_view text);
// For a vocabulary whose ids are the ranks of their merges.
void derive_merges_from_ids(sdk::TokenizerDescription& description);
// WordPiece, as yet without steps.
Definition read_vocab_lines(std::string_view text);

// Mistral's tekken.json, with the chat template that its version stands for.
Definition read_tekken(std::string_view text);

// For a container that holds GGUF's tokenizer keys, which outrank any files.
bool has_gguf_keys(const sdk::Container& container);

}  // namespace aprhost::tokenizer
