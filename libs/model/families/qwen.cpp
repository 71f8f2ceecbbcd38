#include "aprhost/sdk/error.hpp"
#include "libs/model/families/families.hpp"
#include "libs/model/gguf_keys.hpp"

namespace aprhost::model {
namespace {

using enum SettingKey::Kind;

// GGUF counts the layers that predict further tokens among the others.
void read_hybrid(GgufReader& keys, Settings& s) {
  // Their defaults are for a config alone.
  for (const char* key : {"ssm.conv_kernel", "ssm.group_count", "ssm.state_size", "ssm.time_step_rank"})
    keys.required_size(key);
  s.spare_layer_count = keys.size("nextn_predict_layers", 0).value_or(0);
  if (s.spare_layer_count >= s.layer_count)
    sdk::fail(sdk::Status::kCannotLoad, "it has only layers that predict further tokens for another model");
  s.layer_count -= s.spare_layer_count;
  s.layers.resize(s.layer_count);
  s.delta_value_size = keys.required_size("ssm.inner_size") / s.delta_value_heads;
}

void write_hybrid(const Settings& s, GgufWriter& keys) {
  keys.set("ssm.inner_size", static_cast<uint32_t>(s.delta_value_width()));
  // How images would share out the pairs among three axes. In text, all three have the same position.
  const auto pairs = static_cast<int32_t>(s.rope.width / 2);
  keys.set_value("rope.dimension_sections", sdk::Value::of_numbers(std::vector<int32_t>{
                                                (pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0}));
}

}  // namespace

Architecture qwen2() {
  Architecture a = llama_like("qwen2", "Qwen2ForCausalLM");
  a.defaults.qkv_bias = true;
  add_switched_window(a);
  return a;
}

Architecture qwen3() {
  Architecture a = llama_like("qwen3", "Qwen3ForCausalLM");
  a.defaults.head_size = 128;
  a.qk_norms = true;
  a.configurable_biases = true;
  add_switched_window(a);
  return a;
}

Architecture qwen3moe() {
  Architecture a = llama_like("qwen3moe", "Qwen3MoeForCausalLM");
  a.config_types = {"qwen3_moe"};
  a.defaults.normalize_experts = true;
  a.qk_norms = true;
  a.configurable_biases = true;
  a.add_keys({{&Settings::expert_count, "expert_count", "num_experts"},
              {&Settings::expert_count, "", "num_local_experts"},
              {&Settings::experts_per_token, "expert_used_count", "num_experts_per_tok"},
              {&Settings::expert_width, "expert_feed_forward_length", "moe_intermediate_size"},
              {&Settings::normalize_experts, "expert_weights_norm", "norm_topk_prob", kCount,
               /*llama_cpp_reads=*/false}});
  add_switched_window(a);
  a.windows_by_layer = false;
  a.stated_keys = {"norm_topk_prob"};
  a.fixed_keys.insert(a.fixed_keys.end(), {{"decoder_sparse_step", "1"}, {"mlp_only_layers", "[]"}});
  a.add_modules({{"blk.#.ffn_gate_inp", "layers.#.mlp.gate"},
                 {"blk.#.ffn_gate_exps.#", "layers.#.mlp.experts.#.gate_proj"},
                 {"blk.#.ffn_up_exps.#", "layers.#.mlp.experts.#.up_proj"},
                 {"blk.#.ffn_down_exps.#", "layers.#.mlp.experts.#.down_proj"},
                 {"blk.#.ffn_gate_up_exps.weight", "layers.#.mlp.experts.gate_up_proj"},
                 {"blk.#.ffn_down_exps.weight", "layers.#.mlp.experts.down_proj"}});
  return a;
}

Architecture qwen35() {
  Architecture a = llama_like("qwen35", "Qwen3_5ForCausalLM");
  a.config_types = {"qwen3_5_text", "qwen3_5"};
  a.defaults.head_size = 256;
  a.defaults.rope.width = 64;
  a.defaults.convolution_taps = 4;
  a.defaults.delta_key_heads = 16;
  a.defaults.delta_key_size = 128;
  a.defaults.delta_value_heads = 32;
  a.defaults.delta_value_size = 128;
  a.partial_rope = true;
  a.qk_norms = true;
  a.gated_attention = true;
  a.feed_forward_norm = "post_attention_norm";
  a.other_layers = LayerKind::kRecurrent;
  a.period = 4;
  a.add_keys({{&Settings::convolution_taps, "ssm.conv_kernel", "linear_conv_kernel_dim"},
              {&Settings::delta_key_heads, "ssm.group_count", "linear_num_key_heads"},
              {&Settings::delta_key_size, "ssm.state_size", "linear_key_head_dim"},
              {&Settings::delta_value_heads, "ssm.time_step_rank", "linear_num_value_heads"},
              {&Settings::delta_value_size, "", "linear_value_head_dim"}});
  a.fixed_keys.insert(a.fixed_keys.end(), {{"attention_bias", "false"},
                                           {"attn_output_gate", "true"},
                                           {"output_gate_type", R"("swish")"},
                                           {"output_gate_type", R"("silu")"}});
  a.add_modules({{"blk.#.post_attention_norm", "layers.#.post_attention_layernorm"}});
  a.offset_norms();
  a.add_modules({{"blk.#.attn_qkv", "layers.#.linear_attn.in_proj_qkv", Layout::kValueRows},
                 {"blk.#.attn_gate", "layers.#.linear_attn.in_proj_z", Layout::kValueRows},
                 {"blk.#.ssm_alpha", "layers.#.linear_attn.in_proj_a", Layout::kValueRows},
                 {"blk.#.ssm_beta", "layers.#.linear_attn.in_proj_b", Layout::kValueRows},
                 {"blk.#.ssm_dt.bias", "layers.#.linear_attn.dt_bias", Layout::kValueRows},
                 {"blk.#.ssm_a", "layers.#.linear_attn.A_log", Layout::kLogRate},
                 {"blk.#.ssm_conv1d", "layers.#.linear_attn.conv1d", Layout::kConvolution},
                 {"blk.#.ssm_norm", "layers.#.linear_attn.norm"},
                 {"blk.#.ssm_out", "layers.#.linear_attn.out_proj", Layout::kValueColumns}});
  a.read_gguf = read_hybrid;
  a.write_gguf = write_hybrid;
  return a;
}

}  // namespace aprhost::model
