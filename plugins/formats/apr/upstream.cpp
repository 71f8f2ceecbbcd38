#include "plugins/formats/apr/upstream.hpp"

#include <algorithm>

#include "aprhost/sdk/error.hpp"
#include "plugins/formats/apr/apr.hpp"
#include "plugins/formats/apr/keys.hpp"

namespace aprhost::formats {
namespace apr {
namespace {

// Each list has GGUF's names, then Hugging Face's.
constexpr std::string_view kOuterTensors[] = {"token_embd.weight", "output_norm.weight",
                                              "output.weight",     "model.embed_tokens.weight",
                                              "model.norm.weight", kHeadName};
constexpr std::string_view kLayerTensors[] = {
    "attn_norm.weight", "attn_q.weight", "attn_q.bias", "attn_q_norm.weight", "attn_k.weight", "attn_k.bias",
    "attn_k_norm.weight", "attn_v.weight", "attn_v.bias", "attn_output.weight", "ffn_norm.weight",
    "ffn_gate.weight", "ffn_up.weight", "ffn_down.weight",
    //
    "input_layernorm.weight", "self_attn.q_proj.weight", "self_attn.q_proj.bias", "self_attn.q_norm.weight",
    "self_attn.k_proj.weight", "self_attn.k_proj.bias", "self_attn.k_norm.weight", "self_attn.v_proj.weight",
    "self_attn.v_proj.bias", "self_attn.o_proj.weight", "post_attention_layernorm.weight",
    "mlp.gate_proj.weight", "mlp.up_proj.weight", "mlp.down_proj.weight", "self_attn.rotary_emb.inv_freq"};

bool is_known_tensor(std::string_view name) {
  if (!name.starts_with("blk.") && !name.starts_with("model.layers."))
    return std::ranges::count(kOuterTensors, name) != 0;
  const size_t dot = name.find('.', name.find_first_of("0123456789"));
  return dot != std::string_view::npos && std::ranges::count(kLayerTensors, name.substr(dot + 1)) != 0;
}

// The first key that APR has no place for, unless its value has no effect. Empty if there is none.
std::string lost_gguf_setting(const sdk::Metadata& metadata, const std::string& architecture) {
  const auto number = [&](std::string_view key) {
    const sdk::Value* value = metadata.find(sdk::concat(architecture, '.', key));
    return value != nullptr ? value->number() : std::nullopt;
  };
  const double head_size =
      number("attention.key_length")
          .value_or(number("embedding_length").value_or(0) / number("attention.head_count").value_or(1));
  for (const sdk::Metadata::Entry& entry : metadata) {
    if (!entry.key.starts_with(architecture + '.')) continue;
    const std::string_view key = std::string_view(entry.key).substr(architecture.size() + 1);
    const std::optional<double> value = entry.value.number();
    bool harmless = value == 0.0 || (value && has_own_key(key));
    if (key == "attention.value_length" || key == "rope.dimension_count") harmless = value == head_size;
    if (key == "attention.sliding_window") harmless |= value >= number("context_length");
    if (key == "attention.causal") harmless = entry.value.flag() == true;
    if (key == "rope.scaling.type") harmless = entry.value.text() == "none" || entry.value.text() == "linear";
    if (key == "rope.scaling.factor" || key == "rope.scale_linear") harmless |= value == 1.0;
    if (key == "rope.scaling.original_context_length" || key == "rope.scaling.finetuned") harmless = true;
    if (!harmless) return entry.key;
  }
  return "";
}

std::string lost_config_setting(const sdk::Json& config) {
  const auto differs = [](const sdk::Json& object, const char* key, const sdk::Json& usual) {
    return object.contains(key) && !object[key].is_null() && object[key] != usual;
  };
  for (const char* key : {"rope_scaling", "rope_parameters"}) {
    const sdk::Json rope = config.value(key, sdk::Json());
    if (differs(rope, "rope_type", "default") || differs(rope, "type", "default") ||
        differs(rope, "partial_rotary_factor", 1)) {
      return key;
    }
  }
  const sdk::Json usual = {
      {"partial_rotary_factor", 1}, {"use_sliding_window", false}, {"hidden_act", "silu"}};
  for (const auto& item : usual.items()) {
    if (differs(config, item.key().c_str(), item.value())) return item.key();
  }
  return "";
}

// Else it is only a set of tensors, which the apr tool lists and nothing runs.
bool is_network(const sdk::Container& container) {
  return !container.tensors.empty() &&
         (!stated_architecture(container).empty() ||
          std::ranges::any_of(container.tensors, is_embedding, &sdk::Tensor::name));
}

// A sentence for each part of the model that they would get wrong, apart from its tensors' types.
std::vector<std::string> unsupported_parts(const sdk::Container& container) {
  if (!is_network(container)) return {};
  const std::string architecture = stated_architecture(container);
  const bool gguf = container.dialect == sdk::kGgufDialect;
  const bool is_llama = architecture == "llama" || (architecture == "mistral" && !gguf);
  if (!is_llama && architecture != "qwen2" && architecture != "qwen3")
    return {sdk::concat(Apr::kFileReaders, " are not known to run the architecture '", architecture,
                        "' rightly")};

  std::vector<std::string> lines;
  // Their server pairs RoPE's elements by the architecture alone, whatever rope_type says.
  if (is_llama && !gguf)
    lines.push_back(sdk::concat(Apr::kFileReaders, " need Llama's Q and K rows in the dialect gguf"));
  const std::string setting = gguf ? lost_gguf_setting(container.metadata, architecture)
                                   : lost_config_setting(read_config(container));
  if (!setting.empty())
    lines.push_back(sdk::concat(Apr::kFileReaders, " would ignore the setting ", setting));
  const auto unknown = std::ranges::find_if_not(container.tensors, is_known_tensor, &sdk::Tensor::name);
  if (unknown != container.tensors.end())
    lines.push_back(sdk::concat(Apr::kFileReaders, " would ignore the tensor ", unknown->name()));
  return lines;
}

}  // namespace

bool suits_upstream(const sdk::Container& container) {
  // The apr tool has ids for integers and f64, which realizar takes for blocks.
  const bool only_listed = !is_network(container);
  const auto is_read = [&](const sdk::Tensor& tensor) {
    return Apr::is_portable(tensor.type().name) || (only_listed && !tensor.type().is_quantized());
  };
  return std::ranges::all_of(container.tensors, is_read) && unsupported_parts(container).empty();
}

}  // namespace apr

std::vector<std::string> Apr::obstacles(const sdk::Container& container) {
  std::vector<std::string> lines = apr::unsupported_parts(container);
  if (!apr::suits_upstream(container))
    lines.push_back(sdk::concat("the file starts with APRH, so that ", kFileReaders, " refuse it"));
  return lines;
}

}  // namespace aprhost::formats
