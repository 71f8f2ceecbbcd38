#include "libs/model/architecture.hpp"

#include <algorithm>
#include <vector>

#include "aprhost/sdk/error.hpp"
#include "libs/model/settings.hpp"

namespace aprhost::model {
namespace {

constexpr ModuleName kLlamaModules[] = {
    {"token_embd", "embed_tokens"},
    {"blk.#.attn_norm", "layers.#.input_layernorm"},
    {"blk.#.attn_q", "layers.#.self_attn.q_proj"},
    {"blk.#.attn_k", "layers.#.self_attn.k_proj"},
    {"blk.#.attn_v", "layers.#.self_attn.v_proj"},
    {"blk.#.attn_output", "layers.#.self_attn.o_proj"},
    {"blk.#.ffn_norm", "layers.#.post_attention_layernorm"},
    {"blk.#.ffn_gate", "layers.#.mlp.gate_proj"},
    {"blk.#.ffn_up", "layers.#.mlp.up_proj"},
    {"blk.#.ffn_down", "layers.#.mlp.down_proj"},
    {"output_norm", "norm"},
    {"output", "lm_head"},
};
constexpr std::string_view kLlamaIgnorable[] = {"layers.#.self_attn.rotary_emb.inv_freq"};
constexpr std::string_view kSilu[] = {"silu", "swish"};
constexpr SizeKey kLlamaSizes[] = {
    {&Settings::layer_count, "num_hidden_layers"},
    {&Settings::width, "hidden_size"},
    {&Settings::feed_forward_width, "intermediate_size"},
    {&Settings::head_count, "num_attention_heads"},
    {&Settings::kv_head_count, "num_key_value_heads", false},
    {&Settings::head_size, "head_dim", false},
    {&Settings::vocabulary_size, "vocab_size"},
    {&Settings::context_tokens, "max_position_embeddings"},
};

constexpr ModuleName kGpt2Modules[] = {
    {"token_embd", "wte"},
    {"position_embd", "wpe"},
    {"blk.#.attn_norm", "h.#.ln_1"},
    {"blk.#.attn_qkv", "h.#.attn.c_attn", true},
    {"blk.#.attn_output", "h.#.attn.c_proj", true},
    {"blk.#.ffn_norm", "h.#.ln_2"},
    {"blk.#.ffn_up", "h.#.mlp.c_fc", true},
    {"blk.#.ffn_down", "h.#.mlp.c_proj", true},
    {"output_norm", "ln_f"},
    {"output", "lm_head"},
};
constexpr std::string_view kGpt2Ignorable[] = {"h.#.attn.bias", "h.#.attn.masked_bias"};
constexpr std::string_view kGeluTanh[] = {"gelu_new", "gelu_pytorch_tanh", "gelu_fast"};
constexpr SizeKey kGpt2Sizes[] = {
    {&Settings::layer_count, "n_layer"},
    {&Settings::width, "n_embd"},
    {&Settings::feed_forward_width, "n_inner", false},
    {&Settings::head_count, "n_head"},
    {&Settings::vocabulary_size, "vocab_size"},
    {&Settings::context_tokens, "n_positions"},
};

constexpr Architecture kLlama = {
    .name = "llama",
    .gated = true,
    .epsilon = 1e-6F,
    .gguf_interleaves = true,
    .class_name = "LlamaForCausalLM",
    .prefix = "model.",
    .modules = kLlamaModules,
    .ignorable = kLlamaIgnorable,
    .size_keys = kLlamaSizes,
    .epsilon_key = "rms_norm_eps",
    .activation_key = "hidden_act",
    .activations = kSilu,
    .configurable_biases = true,
};

constexpr Architecture kQwen2 = [] {
  Architecture qwen2 = kLlama;
  qwen2.name = "qwen2";
  qwen2.class_name = "Qwen2ForCausalLM";
  qwen2.qkv_bias = true;
  qwen2.gguf_interleaves = false;
  qwen2.configurable_biases = false;
  return qwen2;
}();

constexpr Architecture kGpt2 = {
    .name = "gpt2",
    .layer_norm = true,
    .learned_positions = true,
    .fused_qkv = true,
    .qkv_bias = true,
    .other_biases = true,
    .tied = true,
    .epsilon = 1e-5F,
    .class_name = "GPT2LMHeadModel",
    .prefix = "transformer.",
    .modules = kGpt2Modules,
    .ignorable = kGpt2Ignorable,
    .size_keys = kGpt2Sizes,
    .epsilon_key = "layer_norm_epsilon",
    .activation_key = "activation_function",
    .activations = kGeluTanh,
};

constexpr Architecture kArchitectures[] = {kGpt2, kLlama, kQwen2};

}  // namespace

std::span<const Architecture> architectures() { return kArchitectures; }

const Architecture& architecture(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Architecture& candidate : kArchitectures) {
    if (candidate.name == name) return candidate;
    names.push_back(candidate.name);
  }
  sdk::fail(sdk::Status::kCannotLoad, "the architecture '", name,
            "' is not supported; these are: ", sdk::join(names));
}

std::optional<std::string> translate(std::string_view name, std::string_view from, std::string_view to) {
  std::string result(to);
  const size_t mark = from.find('#');
  if (mark == std::string_view::npos) return name == from ? std::optional(result) : std::nullopt;
  if (!name.starts_with(from.substr(0, mark))) return std::nullopt;
  const size_t end = std::min(name.find_first_not_of("0123456789", mark), name.size());
  if (end == mark || name.substr(end) != from.substr(mark + 1)) return std::nullopt;
  return result.replace(result.find('#'), 1, name.substr(mark, end - mark));
}

}  // namespace aprhost::model
