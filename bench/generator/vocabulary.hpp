// GGUF's keys for the tokenizer of a seeded model.
#pragma once

#include <cstdint>

#include "aprhost/sdk/metadata.hpp"

namespace aprhost::bench {

// A made-up byte-level BPE with as many merges as a real one of this size, so that it takes as long to load.
void add_vocabulary(sdk::Metadata& metadata, uint32_t token_count);

}  // namespace aprhost::bench
