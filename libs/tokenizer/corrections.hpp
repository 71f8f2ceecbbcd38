// Where published files are known to say something else than the tokenizer that the model was trained with.
// Private to this library.
#pragma once

#include <string>
#include <vector>

#include "libs/tokenizer/definition.hpp"

namespace aprhost::tokenizer {

// Finishes a definition, whichever source it came from. Doing so again changes nothing. `from_converter` says
// that it is from GGUF keys, whose token types and stop tokens a converter may have guessed. Returns a
// sentence for each mistake of the file's own, as opposed to something that its format cannot say.
std::vector<std::string> correct(Definition& definition, bool from_converter);

}  // namespace aprhost::tokenizer
