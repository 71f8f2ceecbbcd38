#include <algorithm>
#include <charconv>
#include <cmath>

#include "aprhost/sdk/error.hpp"
#include "libs/model/config.hpp"
#include "libs/model/families/families.hpp"
#include "libs/model/gguf_keys.hpp"

namespace aprhost::model {
namespace {

using sdk::fail;
using sdk::Status;
using enum SettingKey::Kind;

// Gemma's GGUF files do not state it, and llama.cpp knows the 27B models by the number of layers.
uint32_t query_scalar_by_depth(const Settings& s) {
  const bool is_27b = s.layer_count == (s.architecture->name == "gemma2" ? 46 : 62);
  return is_27b ? s.width / s.head_count : s.head_size;
}

// Pruning and merging change the number of layers, but not the heads.
uint32_t usual_query_scalar(const Settings& s) {
  const uint32_t width_of_27b = s.architecture->name == "gemma2" ? 4608 : 5376;
  if (s.width == width_of_27b && s.head_count == 32) return s.width / s.head_count;
  return s.head_size == 256 ? s.head_size : query_scalar_by_depth(s);
}

void read_query_scalar(GgufReader& keys, Settings& s) {
  s.query_scalar = usual_query_scalar(s);
  const double scale = keys.number("attention.scale").value_or(0);
  if (scale == 0) return;
  const double scalar = std::round(1 / (scale * scale));
  if (!(scalar >= 1 && scalar <= Settings::kMaxSize && std::abs(scale * std::sqrt(scalar) - 1) < 1e-6))
    keys.refuse("attention.scale", scale);
  s.query_scalar = static_cast<uint32_t>(scalar);
}

void write_query_scalar(const Settings& s, GgufWriter& keys) {
  const auto scale = static_cast<float>(1 / std::sqrt(s.query_scalar));
  if (s.query_scalar != query_scalar_by_depth(s)) return keys.set_unread("attention.scale", scale);
  if (s.query_scalar != usual_query_scalar(s)) keys.set("attention.scale", scale);
}

// Newer configs give the head size of full layers as an exception for each of them.
void read_head_sizes(const Config& config, Settings& s) {
  s.layers.back() = LayerKind::kFull;  // As transformers makes it.
  const std::optional<Config> exceptions = config.child("per_layer_config");
  if (!exceptions) return;
  std::vector<uint32_t> sizes(s.layer_count, s.window_head_size);
  for (const std::string& number : exceptions->keys()) {
    uint32_t layer = s.layer_count;
    std::from_chars(number.data(), number.data() + number.size(), layer);
    const std::optional<Config> keys = exceptions->child(number);
    if (layer >= s.layer_count || !keys)
      fail(Status::kMalformed, "per_layer_config has no layer '", number, "'");
    for (const std::string& key : keys->keys()) {
      if (key != "head_dim") fail(Status::kCannotLoad, "'", key, "' in per_layer_config is not supported");
    }
    sizes[layer] = keys->size("head_dim").value_or(sizes[layer]);
  }
  s.head_size = sizes.back();
  for (uint32_t layer = 0; layer < s.layer_count; ++layer) {
    if (sizes[layer] != s.head_size_of(layer))
      fail(Status::kCannotLoad,
           "per_layer_config with several head sizes for one kind of layer is not supported");
  }
}

void write_gemma4_config(const Settings& s, Config& config) {
  config.set("vocab_size_per_layer_input", s.vocabulary_size);
}

void read_gemma4_gguf(GgufReader& keys, Settings& s) {
  const std::vector<int64_t> widths = keys.list("feed_forward_length");
  s.shared_are_wider = !widths.empty() && widths.back() != widths.front();
  keys.expect("attention.value_length_swa", s.window_head_size);
  keys.expect("rope.dimension_count_swa", s.window_head_size);
}

void write_gemma4_gguf(const Settings& s, GgufWriter& keys) {
  std::vector<int32_t> widths(s.layer_count);
  for (uint32_t layer = 0; layer < s.layer_count; ++layer)
    widths[layer] = static_cast<int32_t>(s.feed_forward_width_of(layer));
  if (s.shared_are_wider) keys.set_value("feed_forward_length", sdk::Value::of_numbers(widths));
  keys.set_layers("attention.sliding_window_pattern", s.layers);
  keys.set("attention.value_length_swa", s.window_head_size);
  keys.set("rope.dimension_count_swa", s.window_head_size);
}

Architecture gemma_like(std::string_view name, std::string_view class_name) {
  Architecture a = llama_like(name, class_name);
  a.defaults.head_size = 256;
  a.defaults.tied = true;
  a.gelu = true;
  a.post_norms = true;
  a.scaled_embedding = true;
  a.configurable_biases = true;
  a.activation_key = "hidden_activation";
  a.add_keys({{&Settings::window, "attention.sliding_window", "sliding_window"},
              {&Settings::logit_cap, "final_logit_softcapping", "final_logit_softcapping", kOption}});
  a.fixed_keys.emplace_back("use_bidirectional_attention", "false");
  a.add_modules({{"blk.#.post_attention_norm", "layers.#.post_attention_layernorm"},
                 {"blk.#.ffn_norm", "layers.#.pre_feedforward_layernorm"},
                 {"blk.#.post_ffw_norm", "layers.#.post_feedforward_layernorm"}});
  return a;
}

// Gemma 2 and 3.
Architecture offset_gemma(std::string_view name, std::string_view class_name) {
  Architecture a = gemma_like(name, class_name);
  a.offset_norms();
  a.defaults.query_scalar = 256;
  a.add_keys({{&Settings::query_scalar, "", "query_pre_attn_scalar"}});
  a.read_gguf = read_query_scalar;
  a.write_gguf = write_query_scalar;
  return a;
}

}  // namespace

Architecture gemma2() {
  Architecture a = offset_gemma("gemma2", "Gemma2ForCausalLM");
  a.defaults.window = 4096;
  a.defaults.attention_cap = 50;
  a.defaults.logit_cap = 30;
  a.period = 2;
  a.add_keys({{&Settings::attention_cap, "attn_logit_softcapping", "attn_logit_softcapping", kOption}});
  a.usual_context = 8192;
  return a;
}

Architecture gemma3() {
  Architecture a = offset_gemma("gemma3", "Gemma3ForCausalLM");
  a.config_types = {"gemma3_text", "gemma3"};
  // The configs of the multimodal ones leave out all that has its default.
  a.defaults.head_count = 8;
  a.defaults.kv_head_count = 4;
  a.defaults.vocabulary_size = 262208;
  a.defaults.context_tokens = 131072;
  a.defaults.window = 4096;
  a.defaults.rope.base = 1e6F;
  a.defaults.window_rope_base = 1e4F;
  a.qk_norms = true;
  a.period = 6;
  return a;
}

// E2B and E4B. The larger ones have keys that are also values, or experts.
Architecture gemma4() {
  Architecture a = gemma_like("gemma4", "Gemma4ForCausalLM");
  a.config_types = {"gemma4_text", "gemma4"};
  a.defaults.head_size = 512;
  a.defaults.window_head_size = 256;
  a.defaults.layer_input_width = 256;
  a.defaults.query_scalar = 1;
  a.defaults.rope.base = 1e6F;
  a.defaults.window_rope_base = 1e4F;
  a.qk_norms = true;
  a.value_norm = true;
  a.scaled_layers = true;
  a.period = 6;
  a.key("attention.key_length").config = "global_head_dim";
  a.add_keys({{&Settings::window_head_size, "attention.key_length_swa", "head_dim"},
              {&Settings::shared_cache_layers, "attention.shared_kv_layers", "num_kv_shared_layers", kCount},
              {&Settings::shared_are_wider, "", "use_double_wide_mlp", kCount},
              {&Settings::layer_input_width, "embedding_length_per_layer_input",
               "hidden_size_per_layer_input", kCount}});
  a.stated_keys = {"rope_parameters"};
  a.fixed_keys.insert(a.fixed_keys.end(), {{"use_bidirectional_attention", R"("vision")"},
                                           {"attention_k_eq_v", "false"},
                                           {"enable_moe_block", "false"}});
  a.add_modules({{"per_layer_token_embd", "embed_tokens_per_layer"},
                 {"per_layer_model_proj", "per_layer_model_projection"},
                 {"per_layer_proj_norm", "per_layer_projection_norm"},
                 {"blk.#.inp_gate", "layers.#.per_layer_input_gate"},
                 {"blk.#.proj", "layers.#.per_layer_projection"},
                 {"blk.#.post_norm", "layers.#.post_per_layer_input_norm"},
                 {"blk.#.layer_output_scale.weight", "layers.#.layer_scalar"}});
  a.read_config = read_head_sizes;
  a.write_config = write_gemma4_config;
  a.read_gguf = read_gemma4_gguf;
  a.write_gguf = write_gemma4_gguf;
  return a;
}

}  // namespace aprhost::model
