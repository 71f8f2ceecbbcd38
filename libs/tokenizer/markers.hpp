// Telling the tokens that steer a model from those that stand for text, where its files do not.
#pragma once

#include <vector>

#include "libs/tokenizer/definition.hpp"

namespace aprhost::tokenizer {

// Whether the token is special, or an added one that steers the model or that a template or a parser uses.
bool is_control(const sdk::TokenizerDescription& description, int32_t token);
// The added tokens that are not, such as Gemma's <table>. Ascending.
std::vector<int32_t> ordinary_tokens(const Definition& definition);

// The known tokens that end a turn of the chat template. Many files name only another EOS.
std::vector<int32_t> turn_ends(const Definition& definition);

// For a BPE vocabulary that has no token types: marks the tokens that training cannot have made as added.
void find_added_tokens(sdk::TokenizerDescription& description);
// The same where a converter has called them normal: the control tokens that the template writes, and, if it
// did so to one of those or `all_symbols` is set, all of SentencePiece's symbols.
void find_mistyped_tokens(Definition& definition, bool all_symbols);

}  // namespace aprhost::tokenizer
