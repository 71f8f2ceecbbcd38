// Metadata as bytes, in GGUF's encoding: for each key a string, a u32 type and the value.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "aprhost/sdk/cursor.hpp"
#include "aprhost/sdk/metadata.hpp"

namespace aprhost::sdk {

// A u64 length and the bytes.
void pack_text(std::string& out, std::string_view text);
void pack_metadata(std::string& out, const Metadata& metadata);

// Each throws kMalformed, also past the limits on counts and nesting that keep its memory bounded.
std::string_view unpack_name(Cursor& cursor);
// The values point into the cursor's bytes, which `owner` keeps alive.
Metadata unpack_metadata(Cursor& cursor, uint64_t key_count, std::shared_ptr<const void> owner);

}  // namespace aprhost::sdk
