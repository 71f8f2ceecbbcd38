// APR's JSON keys, to and from a dialect's.
//
// Settings become GGUF keys or a config.json, and the tokenizer becomes GGUF keys in either dialect. An
// `aprhost.*` string keeps its key. Any other key is kept as "apr.KEY", with its JSON text as the value.
#pragma once

#include <string>
#include <string_view>

#include "aprhost/sdk/container.hpp"
#include "aprhost/sdk/json.hpp"

namespace aprhost::formats::apr {

constexpr std::string_view kKeptPrefix = "apr.";
constexpr const char* kTiedKey = "tied_embeddings";

// Empty if there is no config.json.
sdk::Json read_config(const sdk::Container& container);
// In the container's own dialect; empty if it states none.
std::string stated_architecture(const sdk::Container& container);
// Whether APR has a key for a setting, given by what follows "ARCHITECTURE." in GGUF.
bool has_own_key(std::string_view gguf_setting);

// The dialect is that of the tensors' names. The container comes back with these tensors.
sdk::Container from_keys(const sdk::Json& keys, std::vector<sdk::Tensor> tensors);

// All but the `aprhost.*` keys, in upstream's order, with one spelling of each.
sdk::Json to_keys(const sdk::Container& container, bool tied);

}  // namespace aprhost::formats::apr
