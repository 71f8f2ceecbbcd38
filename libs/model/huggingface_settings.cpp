// Settings from a Hugging Face config.json. An absent or null key means what it means to transformers.
#include <algorithm>

#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/json.hpp"
#include "libs/model/settings.hpp"

namespace aprhost::model {
namespace {

using sdk::fail;
using sdk::Json;
using sdk::Status;

constexpr std::string_view kConfigName = "config.json";

const Json* find(const Json& object, std::string_view key) {
  const auto member = object.find(std::string(key));
  return member == object.end() || member->is_null() ? nullptr : &*member;
}

template <class Type>
std::optional<Type> get(const Json& object, std::string_view key, bool (Json::*is_right)() const noexcept,
                        std::string_view expected) {
  const Json* value = find(object, key);
  if (value == nullptr) return std::nullopt;
  if (!(value->*is_right)())
    fail(Status::kMalformed, "'", key, "' is ", value->dump().substr(0, 80), "; expected ", expected);
  return value->get<Type>();
}

auto integer(const Json& object, std::string_view key) {
  return get<int64_t>(object, key, &Json::is_number_integer, "an integer");
}
auto number(const Json& object, std::string_view key) {
  return get<double>(object, key, &Json::is_number, "a number");
}
auto flag(const Json& object, std::string_view key) {
  return get<bool>(object, key, &Json::is_boolean, "true or false");
}
auto text(const Json& object, std::string_view key) {
  return get<std::string>(object, key, &Json::is_string, "a string");
}

// Runs `read` on the parsed config; its errors name the file.
template <class Read>
auto with_config(const sdk::Container& container, Read read) {
  return sdk::with_subject(kConfigName, [&] {
    const sdk::Asset* asset = container.find_asset(kConfigName);
    const Json config = asset != nullptr ? sdk::parse_json(asset->content) : Json::object();
    if (!config.is_object()) fail(Status::kMalformed, "expected a JSON object");
    return read(config);
  });
}

// The RoPE keys lie at the top, under rope_scaling or under rope_parameters, by the writer's age.
void read_rope(const Json& config, Settings& settings) {
  for (const Json* group : {&config, find(config, "rope_scaling"), find(config, "rope_parameters")}) {
    if (group == nullptr) continue;
    if (!group->is_object())
      fail(Status::kMalformed, "the RoPE settings are ", group->dump().substr(0, 80), "; expected an object");
    settings.rope_base = number(*group, "rope_theta").value_or(settings.rope_base);
    if (const double share = number(*group, "partial_rotary_factor").value_or(1); share != 1) {
      fail(Status::kCannotLoad, "partial_rotary_factor = ", share, " is not supported");
    }
    if (group == &config) continue;
    const std::string type = text(*group, "rope_type").value_or(text(*group, "type").value_or("default"));
    if (type != "default") fail(Status::kCannotLoad, "RoPE scaling '", type, "' is not supported");
    if (std::ranges::any_of(*group, &Json::is_object))
      fail(Status::kCannotLoad, "RoPE settings by layer are not supported");
  }
}

void refuse_unimplemented(const Json& config, const Architecture& architecture) {
  const std::optional<std::string> activation = text(config, architecture.activation_key);
  if (activation && std::ranges::count(architecture.activations, *activation) == 0) {
    fail(Status::kCannotLoad, "the activation '", *activation, "' is not supported in ", architecture.name);
  }
  for (const char* key :
       {"use_sliding_window", "rope_interleaved", "add_cross_attention", "scale_attn_by_inverse_layer_idx"}) {
    if (flag(config, key).value_or(false)) fail(Status::kCannotLoad, key, " = true is not supported");
  }
  for (const char* key : {"scale_attn_weights", "is_causal"}) {
    if (!flag(config, key).value_or(true)) fail(Status::kCannotLoad, key, " = false is not supported");
  }
  // Qwen2 always states a window, and has a switch for it.
  if (const auto window = integer(config, "sliding_window");
      window && architecture.name != "qwen2" &&
      *window < integer(config, "max_position_embeddings").value_or(INT64_MAX)) {
    fail(Status::kCannotLoad, "sliding_window = ", *window, " is not supported");
  }
  if (const Json* layer_types = find(config, "layer_types")) {
    for (const Json& type : *layer_types) {
      if (type != "full_attention")
        fail(Status::kCannotLoad, "the layer type ", type.dump().substr(0, 80), " is not supported");
    }
  }
  if (const Json* quantization = find(config, "quantization_config")) {
    fail(Status::kCannotLoad, "weights quantized by '",
         text(*quantization, "quant_method").value_or("an unnamed method"),
         "' are not supported; use the float model or a GGUF");
  }
}

}  // namespace

std::string huggingface_architecture_name(const sdk::Container& container) {
  return with_config(container, [](const Json& config) { return text(config, "model_type").value_or(""); });
}

Settings read_huggingface_settings(const sdk::Container& container, const Architecture& architecture) {
  return with_config(container, [&](const Json& config) {
    refuse_unimplemented(config, architecture);
    Settings settings{.architecture = &architecture};
    for (const SizeKey& size : architecture.size_keys)
      set_size(settings, size, size.key, integer(config, size.key));
    settings.epsilon = number(config, architecture.epsilon_key).value_or(architecture.epsilon);
    settings.tied = flag(config, "tie_word_embeddings").value_or(architecture.tied);
    const auto asked = [&](const char* key) {
      return architecture.configurable_biases && flag(config, key).value_or(false);
    };
    settings.qkv_bias = architecture.qkv_bias || asked("attention_bias");
    settings.attention_output_bias = architecture.other_biases || asked("attention_bias");
    settings.feed_forward_bias = architecture.other_biases || asked("mlp_bias");
    read_rope(config, settings);
    return settings;
  });
}

}  // namespace aprhost::model
