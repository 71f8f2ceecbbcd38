// Settings from GGUF metadata.
#include <algorithm>

#include "aprhost/sdk/error.hpp"
#include "libs/model/settings.hpp"

namespace aprhost::model {
namespace {

using sdk::fail;
using sdk::Status;

constexpr SizeKey kSizes[] = {
    {&Settings::layer_count, "block_count"},
    {&Settings::context_tokens, "context_length"},
    {&Settings::width, "embedding_length"},
    {&Settings::feed_forward_width, "feed_forward_length"},
    {&Settings::head_count, "attention.head_count"},
    {&Settings::kv_head_count, "attention.head_count_kv", false},
    {&Settings::head_size, "attention.key_length", false},
    {&Settings::vocabulary_size, "vocab_size", false},
};

// Refuses the keys that would change the computation in a way that is not implemented.
void refuse_unimplemented(const sdk::Container& container, const Settings& settings,
                          const std::string& prefix) {
  const sdk::Metadata& metadata = container.metadata;
  const auto expect = [&](const char* key, std::initializer_list<double> harmless) {
    const std::optional<double> value = metadata.number(prefix + key);
    if (value && std::ranges::count(harmless, *value) == 0) {
      fail(Status::kCannotLoad, prefix, key, " = ", *value, " is not supported");
    }
  };
  const std::string_view scaling = metadata.text(prefix + "rope.scaling.type").value_or("linear");
  if (scaling != "none" && scaling != "linear")
    fail(Status::kCannotLoad, "RoPE scaling '", scaling, "' is not supported");
  if (container.find_tensor("rope_freqs.weight") != nullptr) {
    fail(Status::kCannotLoad, "RoPE scaling by the tensor 'rope_freqs.weight' is not supported");
  }
  if (scaling == "linear") expect("rope.scaling.factor", {0, 1});
  expect("rope.scale_linear", {0, 1});
  expect("rope.scaling.attn_factor", {1});

  const double head_size =
      settings.head_size != 0 ? settings.head_size : settings.width / settings.head_count;
  expect("rope.dimension_count", {head_size});
  expect("attention.value_length", {head_size});
  expect("attention.sliding_window", {0, static_cast<double>(settings.context_tokens)});
  for (const char* key : {"expert_count", "attention.scale", "attention.clamp_kqv",
                          "attention.max_alibi_bias", "attn_logit_softcapping", "final_logit_softcapping",
                          "logit_scale", "embedding_scale", "residual_scale"}) {
    expect(key, {0});
  }
  if (!metadata.flag(prefix + "attention.causal").value_or(true)) {
    fail(Status::kCannotLoad, prefix, "attention.causal is false: this model does not generate text");
  }
}

}  // namespace

std::span<const SizeKey> gguf_size_keys() { return kSizes; }

Settings read_gguf_settings(const sdk::Container& container, const Architecture& architecture) {
  const sdk::Metadata& metadata = container.metadata;
  const std::string prefix = sdk::concat(architecture.name, '.');
  Settings settings{.architecture = &architecture};
  for (const SizeKey& size : kSizes) {
    const std::string key = sdk::concat(prefix, size.key);
    set_size(settings, size, key, metadata.integer(key));
  }
  if (const sdk::Tensor* embedding = container.find_tensor("token_embd.weight")) {
    set_size(settings, {&Settings::vocabulary_size}, "rows of token_embd.weight", embedding->row_count());
  }

  const std::string epsilon_key = prefix + (architecture.layer_norm ? "attention.layer_norm_epsilon"
                                                                    : "attention.layer_norm_rms_epsilon");
  const std::optional<double> epsilon = metadata.number(epsilon_key);
  if (!epsilon) fail(Status::kMalformed, "the setting '", epsilon_key, "' is missing");
  settings.epsilon = *epsilon;
  settings.rope_base = metadata.number(prefix + "rope.freq_base").value_or(settings.rope_base);

  // GGUF has no keys for these: a tensor's presence says so.
  const auto has = [&](std::string_view name) { return container.find_tensor(name) != nullptr; };
  settings.qkv_bias = architecture.qkv_bias || has("blk.0.attn_q.bias");
  settings.attention_output_bias = architecture.other_biases || has("blk.0.attn_output.bias");
  settings.feed_forward_bias = architecture.other_biases || has("blk.0.ffn_up.bias");
  settings.tied = !has("output.weight");

  refuse_unimplemented(container, settings, prefix);
  return settings;
}

}  // namespace aprhost::model
