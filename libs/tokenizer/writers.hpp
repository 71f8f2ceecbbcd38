// The two halves of write_native. Private to this library.
#pragma once

#include <string>
#include <vector>

#include "aprhost/sdk/container.hpp"
#include "libs/tokenizer/definition.hpp"

namespace aprhost::tokenizer {

std::vector<std::string> write_gguf(const Definition& definition, sdk::Metadata& metadata,
                                    uint64_t row_count);
std::vector<std::string> write_folder(const Definition& definition, sdk::Container& container);

}  // namespace aprhost::tokenizer
