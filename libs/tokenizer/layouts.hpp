// Chat templates for the models whose publishers keep the layout of a conversation outside the model's files.
// Private to this library.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "aprhost/sdk/container.hpp"
#include "libs/tokenizer/definition.hpp"

namespace aprhost::tokenizer {

// The values of `reasoning_effort` that a tekken.json of version 15 allows. Without any it has no such
// setting.
struct ReasoningEfforts {
  std::vector<std::string> allowed;
  std::string usual;  // Empty if the setting is left out unless it is asked for.
};

// What a version of tekken.json stands for.
std::string tekken_template(int version, const Definition& definition, const ReasoningEfforts& efforts = {});

// Gives a GGUF file that is known to lack its template that one, and returns a sentence that says so.
std::optional<std::string> supply_template(const sdk::Metadata& metadata, Definition& definition);

}  // namespace aprhost::tokenizer
