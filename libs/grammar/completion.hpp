// A model cannot close a string whose pattern has not matched yet. If nearly any text may follow, as before a
// match of "\.json$", it would then ramble until the token limit. So once it has tried to close such a
// string, it is led to the nearest match. Nothing that it wanted to write is lost.
#pragma once

#include <span>

#include "libs/grammar/token_index.hpp"

namespace aprhost::grammar {

// Whether the model prefers closing the string, which it may not, to every allowed token.
bool wants_to_close(const TokenIndex& index, const TokenSet& allowed, std::span<const float> logits);

// Leaves the tokens that bring the string nearer to a match, if there are any.
void keep_nearer(const TokenIndex& index, Matcher& matcher, Matcher::State state, TokenSet& allowed);

}  // namespace aprhost::grammar
