// Where published files are known to say something else than the tokenizer that the model was trained with.
// Private to this library.
#pragma once

#include <string>
#include <vector>

#include "libs/tokenizer/definition.hpp"

namespace aprhost::tokenizer {

// What a converter may have got wrong in the source.
struct Doubts {
  bool stop_tokens = false;
  bool markers = false;  // The types of the control tokens that the template writes.
  bool symbols = false;  // The types of all of SentencePiece's user-defined symbols.
};

// Finishes a definition, whichever source it came from. Doing so again changes nothing. Returns a sentence
// for each mistake of the file's own, as opposed to something that its format cannot say.
std::vector<std::string> correct(Definition& definition, Doubts doubts = {});

}  // namespace aprhost::tokenizer
