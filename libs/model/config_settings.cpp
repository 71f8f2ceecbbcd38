// Settings in a Hugging Face config.json. An absent or null key means what it means to transformers.
#include <algorithm>

#include "aprhost/sdk/error.hpp"
#include "libs/model/config.hpp"
#include "libs/model/keys.hpp"

namespace aprhost::model {
namespace {

using sdk::fail;
using sdk::Status;
using enum SettingKey::Kind;

// Names of the one that is implemented. The first is the one to write.
std::vector<std::string_view> activations(const Architecture& architecture) {
  if (!architecture.gelu) return {"silu", "swish"};
  if (architecture.gated) return {"gelu_pytorch_tanh", "gelu_new", "gelu_fast"};
  return {"gelu_new", "gelu_pytorch_tanh", "gelu_fast"};
}

std::string layer_type(LayerKind kind) {
  if (kind == LayerKind::kFull) return "full_attention";
  return kind == LayerKind::kWindowed ? "sliding_attention" : "linear_attention";
}

// Merging an adapter into a model that bitsandbytes has loaded can leave the key beside float weights.
void refuse_quantization(const Config& config, const sdk::Container& container) {
  const std::optional<Config> quantization = config.child("quantization_config");
  if (!quantization || quantization->keys().empty()) return;
  const std::string method =
      quantization->text("quant_method")
          .value_or(quantization->text("quant_algo")
                        .value_or(config.has("quantization") ? "MLX" : "an unnamed method"));
  const auto is_float = [](const sdk::Tensor& tensor) { return tensor.type().block_bytes > 1; };
  if (method == "bitsandbytes" && !container.tensors.empty() &&
      std::ranges::all_of(container.tensors, is_float))
    return;
  fail(Status::kCannotLoad, "weights quantized by '", method,
       "' are not supported; use the float model or a GGUF");
}

void refuse_other_heads(const Config& whole) {
  const std::string classes = whole.json("architectures");
  for (const char* ending : {"Classification\"", "ForQuestionAnswering\""}) {
    if (classes.find(ending) != std::string::npos)
      fail(Status::kCannotLoad, classes,
           " ends in a classifier, which is not supported: it does not generate text");
  }
}

// A multimodal model keeps them one level down.
Config text_settings(const Config& whole, const Architecture& architecture) {
  Config config = whole.child("text_config").value_or(whole);
  const std::optional<std::string> type = config.text("model_type");
  if (type && std::ranges::count(architecture.config_types, *type) == 0)
    fail(Status::kCannotLoad, "the text model '", *type, "' is not supported in ", whole.json("model_type"));
  return config;
}

void refuse_unimplemented(const Config& config, const Architecture& architecture) {
  const std::optional<std::string> activation = config.text(architecture.activation_key);
  if (activation && std::ranges::count(activations(architecture), *activation) == 0) {
    fail(Status::kCannotLoad, "the activation '", *activation, "' is not supported in ", architecture.name);
  }
  if (!config.flag("is_causal").value_or(true)) config.refuse("is_causal");
  for (const auto& fixed : architecture.fixed_keys) {
    const std::string value = config.json(fixed.first);
    const std::pair<std::string_view, std::string_view> stated(fixed.first, value);
    if (value != "null" && std::ranges::count(architecture.fixed_keys, stated) == 0)
      config.refuse(fixed.first);
  }
}

void read_key(const Config& config, const SettingKey& key, Settings& settings) {
  if (const auto* size = std::get_if<uint32_t Settings::*>(&key.field)) {
    settings.** size = config.size(key.config, key.kind == kSize || key.kind == kDerived ? 1 : 0).value_or(0);
  } else if (const auto* real = std::get_if<float Settings::*>(&key.field)) {
    settings.** real = config.number(key.config).value_or(key.kind == kOption ? 0 : settings.**real);
  } else {
    settings.*std::get<bool Settings::*>(key.field) = config.flag(key.config).value_or(false);
  }
}

void read_keys(const Config& config, Settings& settings) {
  const Architecture& architecture = *settings.architecture;
  for (const std::string_view key : architecture.stated_keys) config.require(key);
  for (const SettingKey& key : architecture.keys) {
    if (!key.config.empty() && config.has(key.config)) read_key(config, key, settings);
  }
  if (settings.context_tokens == 0) settings.context_tokens = architecture.usual_context;
  for (const SettingKey& key : architecture.keys) {
    if (!key.config.empty() && is_missing(settings, key)) refuse_missing(key.config);
  }
  derive_sizes(settings);
}

// Where transformers ignores a key, it may be left over from another family, and the tensors decide.
void read_biases(const Config& config, const sdk::Container& container, Settings& settings) {
  const auto has = [&](std::string_view ending) {
    return std::ranges::any_of(container.tensors, [&](const sdk::Tensor& tensor) {
      return tensor.name().ends_with(ending) && tensor.name().find("vision") == std::string::npos;
    });
  };
  const std::string type = config.text("model_type").value_or("");
  const bool is_mistral = settings.architecture->name == "llama" && type != "llama";
  settings.qkv_bias = settings.attention_output_bias =
      config.flag("attention_bias").value_or(false) && (!is_mistral || has("q_proj.bias"));
  settings.feed_forward_bias = config.flag("mlp_bias").value_or(false) &&
                               (type == "llama" || type == "smollm3" || has("up_proj.bias"));
}

std::vector<LayerKind> read_layers(const Config& config, const Settings& settings) {
  const Architecture& architecture = *settings.architecture;
  std::vector<std::string> types = config.texts("layer_types");
  if (types.empty()) {
    const char* key = architecture.other_layers == LayerKind::kWindowed ? "sliding_window_pattern"
                                                                        : "full_attention_interval";
    return periodic_layers(settings,
                           architecture.period != 0 ? config.size(key).value_or(architecture.period) : 0);
  }
  // mergekit changes the number of layers and leaves the list as it was. Of one kind, it is still clear.
  if (architecture.period == 0 && std::ranges::count(types, types.front()) == std::ssize(types))
    types.assign(settings.layer_count, std::string(types.front()));
  if (types.size() != settings.layer_count)
    fail(Status::kMalformed, "layer_types lists ", types.size(), " of ", settings.layer_count, " layers");
  std::vector<LayerKind> layers;
  for (const std::string& type : types) {
    const LayerKind kind =
        type == layer_type(LayerKind::kFull) ? LayerKind::kFull : architecture.other_layers;
    if (type != layer_type(kind))
      fail(Status::kCannotLoad, "the layer type '", type, "' is not supported in ", architecture.name);
    layers.push_back(kind);
  }
  return layers;
}

void read_switched_window(const Config& config, Settings& settings) {
  if (!config.flag("use_sliding_window").value_or(false)) return;
  const Architecture& architecture = *settings.architecture;
  const uint32_t gap = architecture.rope_gap;
  const uint32_t usual = gap == 0 ? 4096 : 0;
  settings.window = config.has("sliding_window") ? config.size("sliding_window", 0).value_or(0) : usual;
  if (!architecture.windows_by_layer || !config.texts("layer_types").empty()) return;
  // SmolLM3 has it in the layers without RoPE, and Qwen from a given layer on.
  const uint32_t first = config.size("max_window_layers", 0).value_or(28);
  for (uint32_t layer = 0; layer < settings.layer_count; ++layer) {
    const bool windowed = gap != 0 ? (layer + 1) % gap == 0 : layer >= first;
    settings.layers[layer] = windowed ? LayerKind::kWindowed : LayerKind::kFull;
  }
}

// Of a family that has no window. Its config may come from one that has a switch for it.
void refuse_window(const Config& config, const Settings& settings) {
  if (settings.window != 0 || settings.architecture->switched_window ||
      config.flag("use_sliding_window") == false)
    return;
  const double window = config.number("sliding_window").value_or(0);
  if (window > 0 && window < settings.context_tokens) config.refuse("sliding_window");
}

}  // namespace

std::string config_type(const sdk::Container& container) {
  return sdk::with_subject(kConfigName,
                           [&] { return Config::of(container).text("model_type").value_or(""); });
}

Settings read_config_settings(const sdk::Container& container, const Architecture& architecture,
                              std::vector<std::string>& notes) {
  return sdk::with_subject(kConfigName, [&] {
    const Config whole = Config::of(container);
    const Config config = text_settings(whole, architecture);
    refuse_quantization(whole, container);
    refuse_quantization(config, container);
    refuse_other_heads(whole);
    refuse_unimplemented(config, architecture);
    Settings settings = architecture.defaults;
    settings.architecture = &architecture;
    read_keys(config, settings);
    if (architecture.configurable_biases) read_biases(config, container, settings);
    const char* tied = "tie_word_embeddings";
    settings.tied |= whole.text("model_type") == "mistral3";
    settings.tied = whole.flag(tied).value_or(config.flag(tied).value_or(settings.tied));
    settings.layers = read_layers(config, settings);
    if (architecture.read_config != nullptr) architecture.read_config(config, settings);
    if (architecture.switched_window) read_switched_window(config, settings);
    refuse_window(config, settings);
    if (!architecture.learned_positions) read_rope(config, settings);
    judge_unread_keys(whole, architecture, notes);
    return settings;
  });
}

sdk::Asset write_config_settings(const Settings& settings) {
  const Architecture& architecture = *settings.architecture;
  Config config;
  config.set_class(architecture.config_types.front(), architecture.class_name);
  for (const SettingKey& key : architecture.keys) {
    if (key.config.empty()) continue;
    std::visit(
        [&](auto field) {
          const bool is_off = key.kind == kOption && static_cast<double>(settings.*field) == 0;
          is_off ? config.set_null(key.config) : config.set(key.config, settings.*field);
        },
        key.field);
  }
  config.set_text(architecture.activation_key, activations(architecture).front());
  const bool is_switched_on = architecture.switched_window && settings.window != 0;
  if (is_switched_on) {
    config.set("use_sliding_window", true);
    config.set("sliding_window", settings.window);
  }
  if (architecture.period != 0 || is_switched_on || has_mixed_windows(settings)) {
    std::vector<std::string> types(settings.layer_count);
    std::ranges::transform(settings.layers, types.begin(), layer_type);
    config.set("layer_types", types);
  }
  if (architecture.configurable_biases) {
    config.set("attention_bias", settings.qkv_bias);
    config.set("mlp_bias", settings.feed_forward_bias);
  }
  config.set("tie_word_embeddings", settings.tied);
  // Some families default to an id that a smaller vocabulary lacks.
  config.set_null("pad_token_id");
  if (architecture.write_config != nullptr) architecture.write_config(settings, config);
  if (!architecture.learned_positions) write_rope(settings, config);
  return config.to_asset();
}

}  // namespace aprhost::model
