// Telling the tokens that steer a model from those that stand for text, where its files do not.
#pragma once

#include <vector>

#include "libs/tokenizer/definition.hpp"

namespace aprhost::tokenizer {

// Whether the token is special, or an added one that steers the model or that a template or a parser uses.
bool is_control(const sdk::TokenizerDescription& description, int32_t token);
// The added tokens that are not, such as Gemma's <table>. Ascending. `rendered` is some output of the chat
// template, which may put a token together from parts.
std::vector<int32_t> ordinary_tokens(const Definition& definition, std::string_view rendered);

// False for an added token that is text, such as a line break, or a part of a reply, such as </think>.
bool may_end_turn(const sdk::TokenizerDescription& description, int32_t token);
// True for the <|end|> of gpt-oss and Solar, which also comes between the reasoning and the answer.
bool only_ends_channel(const Definition& definition, int32_t token);
// The well-known ends of a turn or a tool call that the chat template's source has.
std::vector<int32_t> turn_ends(const Definition& definition);

// For a BPE vocabulary that has no token types: marks the tokens that training cannot have made as added.
void find_added_tokens(sdk::TokenizerDescription& description);
// The same where a converter has called them normal: the control tokens that the template writes, and, if it
// did so to one of those or `all_symbols` is set, all of SentencePiece's symbols.
void find_mistyped_tokens(Definition& definition, bool all_symbols);

}  // namespace aprhost::tokenizer
