// What can be wrong with a tokenizer that loads: on its own, and beside another.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "libs/diagnose/finding.hpp"
#include "libs/diagnose/specimen.hpp"

namespace aprhost::diagnose {

// Throws kCheckFailed if the merges cannot build the vocabulary, or if text does not come back from its ids.
// Returns what was checked.
std::string check_tokenizer(const tokenizer::Vocabulary& vocabulary);

// A short conversation as the chat template writes it, cut after the assistant's answer.
struct FinishedTurn {
  // Empty if there is no template, or if it writes no added token after the answer.
  static std::optional<FinishedTurn> of(const tokenizer::Vocabulary& vocabulary);

  Tokens before;
  // From the first added token after the answer on, but without what only ends the whole conversation.
  Tokens closing;
};

// What is stated in another way but gives the same ids goes to `notes`.
Findings compare_tokenizers(const Specimen& a, const Specimen& b, std::vector<std::string>& notes);

// "2 '<|im_end|>', 0 '<|endoftext|>'", or "none".
std::string describe_tokens(const core::Tokenizer& tokenizer, const Tokens& tokens);

}  // namespace aprhost::diagnose
