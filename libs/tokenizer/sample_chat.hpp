// What a model's chat template writes for a short conversation, which shows the tokens that it really uses.
// Private to this library.
#pragma once

#include <string>

#include "libs/tokenizer/definition.hpp"

namespace aprhost::tokenizer {

// A text is empty if there is no template, or if the template fails on it.
struct SampleChat {
  static SampleChat of(const Definition& definition);

  // The token with which the model was taught to end a reply, or sdk::kNoToken. Of several in a row, one that
  // already stops a reply goes first, and then the first special one.
  int32_t turn_end(const Definition& definition) const;

  std::string finished;   // A question and its answer.
  std::string continued;  // The same, then another question and the start of its answer.
};

}  // namespace aprhost::tokenizer
