// A network's sizes and constants, the same from every dialect.
#pragma once

#include <cstdint>
#include <string>

#include "aprhost/sdk/container.hpp"
#include "libs/model/architecture.hpp"

namespace aprhost::model {

struct Settings {
  static constexpr uint32_t kMaxLayers = 1024;
  static constexpr uint32_t kMaxSize = 1U << 24;

  // Throws kCannotLoad for an architecture, or a setting of one, that is not implemented.
  static Settings read(const sdk::Container& container);
  bool operator==(const Settings&) const = default;

  const Architecture* architecture = nullptr;
  uint32_t layer_count = 0;
  uint32_t width = 0;
  uint32_t feed_forward_width = 0;
  uint32_t head_count = 0;
  uint32_t kv_head_count = 0;
  uint32_t head_size = 0;
  uint32_t vocabulary_size = 0;  // Rows of the embedding, which may be padded.
  uint32_t context_tokens = 0;
  float epsilon = 0;
  float rope_base = 10000;  // What both dialects mean when they give none.
  bool qkv_bias = false;
  bool attention_output_bias = false;
  bool feed_forward_bias = false;
  bool tied = false;  // The embedding stands in if there is no output weight.
};

// The name as the file gives it, supported or not; empty if it gives none.
std::string architecture_name(const sdk::Container& container);

// The dialects' readers. Sizes that the file leaves to be derived stay zero.
std::span<const SizeKey> gguf_size_keys();  // Each follows "ARCHITECTURE.".
Settings read_gguf_settings(const sdk::Container& container, const Architecture& architecture);
std::string huggingface_architecture_name(const sdk::Container& container);
Settings read_huggingface_settings(const sdk::Container& container, const Architecture& architecture);

// Stores the size of `key`, which `name` spells in full. Throws if it is out of range, or absent but
// required.
void set_size(Settings& settings, const SizeKey& key, std::string_view name, std::optional<int64_t> value);

}  // namespace aprhost::model
