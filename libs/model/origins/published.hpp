// Published models, known by their sizes, with the settings that converters drop. Private to this library.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace aprhost::model {

struct Settings;

struct Published {
  std::string_view name;
  std::string_view family;  // Its name in GGUF.
  uint32_t layer_count;
  uint32_t width;
  uint32_t head_count;
  uint32_t kv_head_count;
  double rope_base;
  uint32_t context_tokens;  // Zero if its relatives of any length have the same settings.
  // JSON objects, in the keys of each dialect.
  std::string_view config;
  std::string_view gguf;
  // For a model whose GGUF files lack them too: words, of which the file's name for it holds one.
  std::span<const std::string_view> name_words = {};
};

std::span<const Published> published_models();

// Whether a GGUF file with these sizes and no window could be given that of a published model.
bool resembles_a_windowed_model(const Settings& settings);

// Whether a GGUF file of this family, RoPE base and length could be taken for Llama 3.1 without its scaling.
bool resembles_llama31(std::string_view family, double rope_base, double context_tokens);

}  // namespace aprhost::model
