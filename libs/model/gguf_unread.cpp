// The keys of a GGUF file's architecture that no setting has read. Each is harmless, is off, or is refused.
#include <algorithm>
#include <cmath>

#include "aprhost/sdk/error.hpp"
#include "libs/model/gguf_keys.hpp"
#include "libs/model/keys.hpp"

namespace aprhost::model {
namespace {

// None of these changes the logits of text. '*' stands for any start or end of a key.
constexpr std::string_view kHarmlessGgufKeys[] = {
    // The parts that are left out.
    "vision.*", "audio.*", "mm.*", "*_token_id", "*_token_index", "spatial_merge_size",
    // In text, all the axes of multimodal RoPE have the same position.
    "rope.dimension_sections", "rope.mrope_*", "mrope_sections",
    // For embedding and ranking with the same weights.
    "pooling_type", "classifier.output_labels", "embedding_length_out",
    // Read only where another key or a tensor turns them on, or does not outrank them.
    "full_attention_interval", "rope.scaling.original_context_length", "rope.scaling.yarn_*",
    "expert_used_count", "expert_weights_norm", "expert_weights_scale", "expert_gating_func",
    "expert_feed_forward_length", "expert_shared_feed_forward_length", "expert_group_used_count",
    // Converters write these, and llama.cpp does not use them in these families.
    "attention.layer_norm_epsilon", "attention.layer_norm_rms_epsilon", "rope.scaling.finetuned",
    "tensor_data_layout", "use_parallel_residual"};

// Zero turns these off.
constexpr std::string_view kOffAtZero[] = {"expert_count",
                                           "expert_shared_count",
                                           "leading_dense_block_count",
                                           "nextn_predict_layers",
                                           "n_deepstack_layers",
                                           "attention.clamp_kqv",
                                           "attention.max_alibi_bias",
                                           "attention.shared_kv_layers",
                                           "attn_logit_softcapping",
                                           "final_logit_softcapping",
                                           "rope.scaling.alpha"};

// So do both zero and one.
constexpr std::string_view kOffAtOne[] = {"logit_scale",         "embedding_scale",
                                          "residual_scale",      "expert_group_count",
                                          "rope.scaling.mscale", "rope.partial_rotary_factor"};

// Whether the key only repeats what the settings say.
bool repeats(std::string_view key, double value, const Settings& s) {
  if (key == "attention.scale") return value == 0 || std::abs(value * std::sqrt(s.head_size) - 1) < 1e-6;
  if (key == "attention.sliding_window") return value == 0 || value >= s.context_tokens;
  if (key == "attention.global_head_count_kv") return value == 0 || value == s.kv_head_count;
  constexpr std::string_view kHeadSizes[] = {"attention.value_length", "attention.key_length_swa",
                                             "attention.value_length_swa", "rope.dimension_count_swa"};
  return fits_any(key, kHeadSizes) && value == s.head_size;
}

bool has_no_effect(std::string_view key, const sdk::Value& value, const Settings& s) {
  if (fits_any(key, kHarmlessGgufKeys)) return true;
  if (s.architecture->learned_positions && key.starts_with("rope.")) return true;
  // Gemma 3 has dropped this cap. Some configs still state it, and no runtime applies it.
  if (s.architecture->name == "gemma3" && key == "attn_logit_softcapping") return true;
  // With one value head for each key head, both orders are the same.
  if (key == "ssm.v_head_reordered") return value.flag() == true || s.delta_value_heads == s.delta_key_heads;
  const std::optional<double> number = value.number();
  if (!number) return false;
  return (*number == 0 && fits_any(key, kOffAtZero)) ||
         ((*number == 0 || *number == 1) && fits_any(key, kOffAtOne)) || repeats(key, *number, s);
}

}  // namespace

void judge_unread_keys(const GgufReader& keys, const Settings& settings) {
  for (const auto& [key, value] : keys.unread()) {
    if (has_no_effect(key, value, settings)) continue;
    if (const std::optional<double> number = value.number()) keys.refuse(key, *number);
    sdk::fail(sdk::Status::kCannotLoad, "the key '", keys.full_name(key),
              "' is not supported, and ignoring it could change the answers");
  }
}

}  // namespace aprhost::model
