// The keys of a config.json that no setting has read.
#include <algorithm>

#include "aprhost/sdk/error.hpp"
#include "libs/model/config.hpp"
#include "libs/model/keys.hpp"

namespace aprhost::model {
namespace {

// None of these changes the logits of text. '*' stands for any start or end of a key.
constexpr std::string_view kHarmlessConfigKeys[] = {
    // Records of who saved the model, and how.
    "_*", "auto_map", "dtype", "torch_dtype", "*_version", "unsloth_*", "name_or_path",
    "transformers.js_config", "transformers_weights", "is_llama_config", "tokenizer_class", "finetuning_task",
    "task_specific_params",
    // Training.
    "*dropout", "*_pdrop", "initializer_range", "gradient_checkpointing", "pretraining_tp",
    "router_aux_loss_coef", "loss_type", "mask_value",
    // How transformers computes, and what it returns.
    "use_cache", "cache_implementation", "attn_implementation", "chunk_size_feed_forward",
    "output_attentions", "output_hidden_states", "output_router_logits", "output_scores", "output_past",
    "return_dict", "return_dict_in_generate", "torchscript", "use_bfloat16", "tf_legacy_loss",
    "mamba_ssm_dtype", "reorder_and_upcast_attn", "is_decoder", "tie_encoder_decoder",
    "cross_attention_hidden_size",
    // Tokens and sampling, which are read elsewhere.
    "*_token_id", "*_token_index", "max_length", "min_length", "do_sample", "early_stopping", "num_beams",
    "num_beam_groups", "num_return_sequences", "temperature", "top_k", "top_p", "typical_p", "*_penalty",
    "*no_repeat_ngram_size", "bad_words_ids", "remove_invalid_values", "*suppress_tokens", "prefix",
    // Heads and parts that do not run. Their tensors are left out or refused.
    "id2label", "label2id", "num_labels", "problem_type", "summary_*", "vision_*", "audio_*", "mm_*",
    "image_*", "multimodal_projector_bias", "projector_hidden_act", "spatial_merge_size",
    "language_model_only", "mtp_*",
    // In text, all the axes of multimodal RoPE have the same position.
    "mrope_*", "use_mrope",
    // Read only where a switch turns them on.
    "max_window_layers", "use_sliding_window", "sliding_window", "sliding_window_pattern",
    "no_rope_layer_interval", "full_attention_interval", "original_max_position_embeddings", "num_experts",
    "top_k_experts", "moe_intermediate_size", "expert_intermediate_size", "num_global_key_value_heads",
    "mlp_only_layers",
    // What the tensors, or another key, say too.
    "attention_bias", "mlp_bias", "lm_head_bias", "qkv_bias", "use_qk_norm",
    "shared_expert_intermediate_size", "vocab_size_per_layer_input", "hidden_act", "sliding_window_size",
    "n_ctx", "max_sequence_length", "model_max_length",
    // In published configs, and not used by the models that transformers makes from those.
    "attn_logit_softcapping", "rope_interleaved", "full_attn_mod", "interpolate_factor"};

// transformers obeys these in any family, so they must be off.
constexpr std::string_view kSwitchKeys[] = {
    "per_layer_config",    "pruned_heads",       "attention_chunk_size", "kv_sharing_modes",
    "add_cross_attention", "is_encoder_decoder", "compression_config",   "quantization"};

bool is_off(std::string_view json) {
  return json == "null" || json == "false" || json == "{}" || json == "[]";
}

// A model may come with code of its own, which can give any key a meaning. A copy of transformers' class
// cannot.
bool brings_own_code(const Config& whole, const Architecture& architecture) {
  const std::optional<Config> classes = whole.child("auto_map");
  const std::optional<std::string> name = classes ? classes->text("AutoModelForCausalLM") : std::nullopt;
  return name && !name->ends_with(sdk::concat('.', architecture.class_name));
}

}  // namespace

void judge_unread_keys(const Config& whole, const Architecture& architecture,
                       std::vector<std::string>& notes) {
  const Config text = whole.child("text_config").value_or(whole);
  std::vector<Config> groups = {whole, text};
  for (const char* name : {"rope_parameters", "rope_scaling"}) {
    const std::optional<Config> rope = text.child(name);
    if (!rope) continue;
    groups.push_back(*rope);
    for (const char* kind : {"full_attention", "sliding_attention"}) {
      if (const std::optional<Config> by_kind = rope->child(kind)) groups.push_back(*by_kind);
    }
  }
  std::vector<std::string> unknown;
  for (const Config& group : groups) {
    for (const std::string& key : group.keys()) {
      if (group.was_read(key) || fits_any(key, kHarmlessConfigKeys)) continue;
      const std::string value = group.json(key);
      if (fits_any(key, kSwitchKeys)) {
        if (!is_off(value)) group.refuse(key);
      } else if (value != "null") {
        unknown.push_back(key);
      }
    }
  }
  if (unknown.empty()) return;
  if (brings_own_code(whole, architecture)) {
    sdk::fail(sdk::Status::kCannotLoad,
              "the model brings code of its own (auto_map), for which these keys are "
              "not supported: ",
              sdk::join(unknown));
  }
  notes.push_back(sdk::concat("ignores keys of ", kConfigName,
                              " that transformers does not use for this family: ", sdk::join(unknown)));
}

}  // namespace aprhost::model
