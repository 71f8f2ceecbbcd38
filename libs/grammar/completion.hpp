// A mask must let a model end a value where it means to. If it only forbade the token with which the model
// tries, the next likeliest would often go on with the value.
#pragma once

#include <span>

#include "libs/grammar/token_index.hpp"

namespace aprhost::grammar {

// If `",` is forbidden because no member may follow, `"` becomes as likely as it was. Otherwise `,"` would
// often win, and put a comma into the string.
void keep_string_endings(const TokenIndex& index, const TokenSet& allowed, std::span<float> logits);

// After a digit, the likeliest token that may end the number becomes as likely as any punctuation that is
// forbidden. Otherwise more digits would win.
void keep_number_endings(const TokenIndex& index, const TokenSet& allowed, std::span<float> logits);

// A string cannot end before its pattern has matched. If nearly any text may follow, as before a match of
// "\.json$", the model would ramble until the token limit, so it is led to the nearest match.

// Whether the likeliest of all tokens is forbidden, and would have closed the string.
bool wants_to_close(const TokenIndex& index, const TokenSet& allowed, std::span<const float> logits);

// Leaves the tokens that bring the string nearer to a match, if there are any.
void keep_nearer(const TokenIndex& index, Matcher& matcher, Matcher::State state, TokenSet& allowed);

}  // namespace aprhost::grammar
