// Llama, and the families that differ from it in little: Mistral, SmolLM3 and Phi-3.
#include "aprhost/sdk/error.hpp"
#include "libs/model/config.hpp"
#include "libs/model/families/families.hpp"
#include "libs/model/gguf_keys.hpp"
#include "libs/model/keys.hpp"

namespace aprhost::model {
namespace {

using enum SettingKey::Kind;

constexpr std::string_view kWindowLayers = "attention.sliding_window_pattern";

// Mistral is Llama with a window, which a later one may have set to null. GGUF has one name for both.
void read_mistral(const Config& config, Settings& settings) {
  if (config.text("model_type") == "llama") return;
  if (!config.has("max_position_embeddings")) settings.context_tokens = 131072;
  settings.window = config.has("sliding_window") ? config.size("sliding_window", 0).value_or(0) : 4096;
}

void write_mistral(const Settings& settings, Config& config) {
  if (settings.window == 0) return;
  config.set_class("mistral", "MistralForCausalLM");
  if (has_mixed_windows(settings)) config.set_class("ministral", "MinistralForCausalLM");
  config.set("sliding_window", settings.window);
}

// A converter may copy a window that is switched off, so one counts only together with its layers.
void read_window_switch(GgufReader& keys, Settings& settings) {
  if (settings.window != 0 && settings.window < settings.context_tokens && !keys.has(kWindowLayers))
    keys.refuse("attention.sliding_window", settings.window);
}

void write_window_switch(const Settings& settings, GgufWriter& keys) {
  if (settings.window != 0 && !has_mixed_windows(settings)) keys.set_layers(kWindowLayers, settings.layers);
}

// GGUF has no key for any other choice of layers.
void check_rope_gap(const Config& config, Settings& settings) {
  const uint32_t gap = settings.architecture->rope_gap;
  const std::vector<double> rotates = config.numbers("no_rope_layers");
  bool usual = rotates.empty() ? config.size("no_rope_layer_interval").value_or(gap) == gap
                               : rotates.size() >= settings.layer_count;
  for (size_t layer = 0; layer < rotates.size(); ++layer)
    usual &= (rotates[layer] == 0) == ((layer + 1) % gap == 0);
  if (!usual) sdk::fail(sdk::Status::kCannotLoad, "no_rope_layers other than each fourth is not supported");
}

}  // namespace

Architecture llama_like(std::string_view name, std::string_view class_name) {
  return {
      .name = name,
      .defaults = {.epsilon = 1e-6F},
      .keys = {{&Settings::layer_count, "block_count", "num_hidden_layers"},
               {&Settings::context_tokens, "context_length", "max_position_embeddings"},
               {&Settings::width, "embedding_length", "hidden_size"},
               {&Settings::feed_forward_width, "feed_forward_length", "intermediate_size"},
               {&Settings::head_count, "attention.head_count", "num_attention_heads"},
               {&Settings::kv_head_count, "attention.head_count_kv", "num_key_value_heads", kDerived},
               {&Settings::head_size, "attention.key_length", "head_dim", kDerived},
               {&Settings::vocabulary_size, "vocab_size", "vocab_size"},
               {&Settings::epsilon, "attention.layer_norm_rms_epsilon", "rms_norm_eps", kCount}},
      .gated = true,
      .config_types = {name},
      .class_name = class_name,
      .prefix = "model.",
      .modules = {{"token_embd", "embed_tokens"},
                  {"blk.#.attn_norm", "layers.#.input_layernorm"},
                  {"blk.#.attn_q", "layers.#.self_attn.q_proj"},
                  {"blk.#.attn_k", "layers.#.self_attn.k_proj"},
                  {"blk.#.attn_v", "layers.#.self_attn.v_proj"},
                  {"blk.#.attn_q_norm", "layers.#.self_attn.q_norm"},
                  {"blk.#.attn_k_norm", "layers.#.self_attn.k_norm"},
                  {"blk.#.attn_output", "layers.#.self_attn.o_proj"},
                  {"blk.#.ffn_norm", "layers.#.post_attention_layernorm"},
                  {"blk.#.ffn_gate", "layers.#.mlp.gate_proj"},
                  {"blk.#.ffn_up", "layers.#.mlp.up_proj"},
                  {"blk.#.ffn_down", "layers.#.mlp.down_proj"},
                  {"output_norm", "norm"},
                  {"output", "lm_head"}},
      .ignorable = {"layers.#.self_attn.rotary_emb.inv_freq", "layers.#.self_attn.rotary_emb.cos_cached",
                    "layers.#.self_attn.rotary_emb.sin_cached", "rotary_emb.inv_freq"},
      .activation_key = "hidden_act",
  };
}

void add_switched_window(Architecture& a) {
  a.switched_window = true;
  a.windows_by_layer = true;
  a.usual_context = 32768;
  a.add_keys({{&Settings::window, "attention.sliding_window", "", kOption, /*llama_cpp_reads=*/false}});
  a.read_gguf = read_window_switch;
  a.write_gguf = write_window_switch;
}

Architecture llama() {
  Architecture a = llama_like("llama", "LlamaForCausalLM");
  a.config_types = {"llama", "mistral", "ministral", "mistral3"};
  a.other_names = {"mistral3"};
  a.windows_by_layer = true;
  a.usual_context = 2048;
  a.gguf_interleaves = true;
  a.configurable_biases = true;
  a.add_keys({{&Settings::window, "attention.sliding_window", "", kOption, /*llama_cpp_reads=*/false}});
  a.fixed_keys = {{"llama_4_scaling_beta", "0"}, {"llama_4_scaling_beta", "0.0"}};
  a.read_config = read_mistral;
  a.write_config = write_mistral;
  return a;
}

Architecture smollm3() {
  Architecture a = llama_like("smollm3", "SmolLM3ForCausalLM");
  a.defaults.tied = true;
  a.defaults.rope.base = 2e6F;
  a.rope_gap = 4;
  a.gguf_interleaves = true;
  a.configurable_biases = true;
  a.read_config = check_rope_gap;
  add_switched_window(a);
  return a;
}

// Also Phi-3.5, Phi-4 and Phi-4-mini.
Architecture phi3() {
  Architecture a = llama_like("phi3", "Phi3ForCausalLM");
  a.defaults.epsilon = 1e-5F;
  a.partial_rope = true;
  a.fused_qkv = true;
  a.fused_gate = true;
  a.add_keys({{&Settings::window, "attention.sliding_window", "sliding_window", kOption,
               /*llama_cpp_reads=*/false}});
  a.usual_context = 4096;
  a.add_modules(
      {{"blk.#.attn_qkv", "layers.#.self_attn.qkv_proj"}, {"blk.#.ffn_up", "layers.#.mlp.gate_up_proj"}});
  return a;
}

}  // namespace aprhost::model
