// A network's sizes and constants, the same from every dialect.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "aprhost/sdk/container.hpp"
#include "libs/model/rope.hpp"

namespace aprhost::model {

struct Architecture;

// How a layer sees earlier positions.
enum class LayerKind : uint8_t { kFull, kWindowed, kRecurrent };

struct Settings {
  static constexpr uint32_t kMaxLayers = 1024;
  static constexpr uint32_t kMaxSize = 1U << 24;

  // Throws kCannotLoad for an architecture, or a setting of one, that is not implemented.
  static Settings read(const sdk::Container& container);
  bool operator==(const Settings&) const = default;
  // Equal but for what says only which tensors a file has.
  bool computes_as(const Settings& other) const;

  // Whether the layer reads the cache of the last layer of its kind that has one.
  bool shares_cache(uint32_t layer) const { return layer >= layer_count - shared_cache_layers; }
  uint32_t head_size_of(uint32_t layer) const;
  uint32_t feed_forward_width_of(uint32_t layer) const;
  // Of a recurrent layer: its values, and its queries, keys and values together.
  uint64_t delta_value_width() const { return uint64_t{delta_value_heads} * delta_value_size; }
  uint64_t delta_width() const {
    return uint64_t{2} * delta_key_heads * delta_key_size + delta_value_width();
  }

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
  Rope rope;
  std::vector<LayerKind> layers;
  bool qkv_bias = false;
  bool attention_output_bias = false;
  bool feed_forward_bias = false;
  bool tied = false;               // The embedding stands in if there is no output weight.
  uint32_t spare_layer_count = 0;  // Follow the last layer in the file, and are not run.

  // In all that follows, zero means none, or as in the other layers.
  uint32_t query_scalar = 0;  // Takes the head size's place in the scale of attention.
  float attention_cap = 0;
  float logit_cap = 0;

  uint32_t window = 0;  // In positions, a token's own among them.
  uint32_t window_head_size = 0;
  float window_rope_base = 0;  // With it, RoPE is not scaled in windowed layers.

  uint32_t shared_cache_layers = 0;  // The last ones.
  bool shared_are_wider = false;     // Their feed-forward has twice the width.
  uint32_t layer_input_width = 0;    // Of the embedding that each layer has for itself.

  uint32_t expert_count = 0;
  uint32_t experts_per_token = 0;
  uint32_t expert_width = 0;
  bool normalize_experts = false;  // The shares of the chosen ones add up to one.

  uint32_t delta_key_heads = 0;
  uint32_t delta_key_size = 0;
  uint32_t delta_value_heads = 0;
  uint32_t delta_value_size = 0;
  uint32_t convolution_taps = 0;
};

// GGUF's name for it if it is supported, else the name that the file gives; empty if it gives none.
std::string architecture_name(const sdk::Container& container);

}  // namespace aprhost::model
