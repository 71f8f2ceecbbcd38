#include "libs/model/config.hpp"
#include "libs/model/families/families.hpp"

namespace aprhost::model {
namespace {

// transformers takes these for GPT-2's own keys.
void check_other_spellings(const Config& config, Settings& s) {
  const std::pair<std::string_view, uint32_t> sizes[] = {{"hidden_size", s.width},
                                                         {"max_position_embeddings", s.context_tokens},
                                                         {"num_attention_heads", s.head_count},
                                                         {"num_hidden_layers", s.layer_count}};
  for (const auto& [key, size] : sizes) {
    if (config.size(key).value_or(size) != size) config.refuse(key);
  }
}

}  // namespace

Architecture gpt2() {
  using enum SettingKey::Kind;
  return {
      .name = "gpt2",
      .defaults = {.epsilon = 1e-5F,
                   .qkv_bias = true,
                   .attention_output_bias = true,
                   .feed_forward_bias = true,
                   .tied = true},
      .keys = {{&Settings::layer_count, "block_count", "n_layer"},
               {&Settings::context_tokens, "context_length", "n_positions"},
               {&Settings::width, "embedding_length", "n_embd"},
               {&Settings::feed_forward_width, "feed_forward_length", "n_inner", kDerived},
               {&Settings::head_count, "attention.head_count", "n_head"},
               {&Settings::kv_head_count, "attention.head_count_kv", "", kDerived},
               {&Settings::head_size, "attention.key_length", "", kDerived},
               {&Settings::vocabulary_size, "vocab_size", "vocab_size"},
               {&Settings::epsilon, "attention.layer_norm_epsilon", "layer_norm_epsilon", kCount}},
      .layer_norm = true,
      .learned_positions = true,
      .gelu = true,
      .fused_qkv = true,
      .config_types = {"gpt2"},
      .class_name = "GPT2LMHeadModel",
      .prefix = "transformer.",
      .modules = {{"token_embd", "wte"},
                  {"position_embd", "wpe"},
                  {"blk.#.attn_norm", "h.#.ln_1"},
                  {"blk.#.attn_qkv", "h.#.attn.c_attn", Layout::kTransposed},
                  {"blk.#.attn_output", "h.#.attn.c_proj", Layout::kTransposed},
                  {"blk.#.ffn_norm", "h.#.ln_2"},
                  {"blk.#.ffn_up", "h.#.mlp.c_fc", Layout::kTransposed},
                  {"blk.#.ffn_down", "h.#.mlp.c_proj", Layout::kTransposed},
                  {"output_norm", "ln_f"},
                  {"output", "lm_head"}},
      .ignorable = {"h.#.attn.bias", "h.#.attn.masked_bias"},
      .activation_key = "activation_function",
      .usual_context = 1024,
      .fixed_keys = {{"add_cross_attention", "false"},
                     {"scale_attn_by_inverse_layer_idx", "false"},
                     {"scale_attn_weights", "true"}},
      .read_config = check_other_spellings,
  };
}

}  // namespace aprhost::model
