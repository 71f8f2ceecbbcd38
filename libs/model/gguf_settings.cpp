// Settings in GGUF metadata. An absent key means what it means to llama.cpp.
#include <algorithm>

#include "aprhost/sdk/error.hpp"
#include "libs/model/gguf_keys.hpp"
#include "libs/model/keys.hpp"
#include "libs/model/origins/published.hpp"

namespace aprhost::model {
namespace {

using sdk::fail;
using sdk::Status;
using enum SettingKey::Kind;

// Both may be the same key, which then holds either.
struct LayerKeys {
  explicit LayerKeys(const Architecture& architecture) {
    if (architecture.other_layers != LayerKind::kRecurrent) return;
    period = "full_attention_interval";
    list = "attention.recurrent_layers";
  }

  std::string_view period = "attention.sliding_window_pattern";
  std::string_view list = period;
};

void read_gguf_key(GgufReader& keys, const SettingKey& key, Settings& settings) {
  if (const auto* size = std::get_if<uint32_t Settings::*>(&key.field)) {
    const uint32_t least = key.kind == kSize || key.kind == kDerived ? 1 : 0;
    settings.** size = keys.size(key.gguf, least).value_or(key.kind == kDerived ? 0 : settings.**size);
    // The embedding's rows give the vocabulary's size.
    if (is_missing(settings, key) && *size != &Settings::vocabulary_size)
      refuse_missing(keys.full_name(key.gguf));
  } else if (const auto* real = std::get_if<float Settings::*>(&key.field)) {
    const std::optional<double> value = keys.number(key.gguf);
    if (!value && key.kind != kOption) refuse_missing(keys.full_name(key.gguf));
    settings.** real = value.value_or(settings.**real);
  } else {
    bool& flag = settings.*std::get<bool Settings::*>(key.field);
    flag = keys.flag(key.gguf).value_or(flag);
  }
}

// GGUF has no keys for these: a tensor's presence says so.
void read_from_tensors(const sdk::Container& container, Settings& settings) {
  if (const sdk::Tensor* embedding = container.find_tensor("token_embd.weight"))
    settings.vocabulary_size =
        checked_size("rows of token_embd.weight", static_cast<int64_t>(embedding->row_count()));
  const auto has = [&](std::string_view name) { return container.find_tensor(name) != nullptr; };
  settings.tied = !has("output.weight");
  if (settings.architecture->gated_attention) return;
  settings.qkv_bias |= has("blk.0.attn_q.bias");
  settings.attention_output_bias |= has("blk.0.attn_output.bias");
  settings.feed_forward_bias |= has("blk.0.ffn_up.bias");
}

std::vector<LayerKind> read_gguf_layers(GgufReader& keys, const Settings& settings) {
  const Architecture& architecture = *settings.architecture;
  const LayerKeys names(architecture);
  const std::vector<int64_t> flags = keys.list(names.list);
  if (flags.empty())
    return periodic_layers(settings, keys.size(names.period, 0).value_or(architecture.period));
  if (flags.size() != settings.layer_count)
    fail(Status::kMalformed, keys.full_name(names.list), " lists ", flags.size(), " of ",
         settings.layer_count, " layers");
  std::vector<LayerKind> layers(flags.size());
  std::ranges::transform(flags, layers.begin(), [&](int64_t flag) {
    return flag != 0 ? architecture.other_layers : LayerKind::kFull;
  });
  return layers;
}

void write_layers(const Settings& settings, GgufWriter& keys) {
  const LayerKeys names(*settings.architecture);
  const auto first_full = std::ranges::find(settings.layers, LayerKind::kFull);
  const auto period = static_cast<uint32_t>(first_full - settings.layers.begin() + 1);
  if (periodic_layers(settings, period) == settings.layers) return keys.set(names.period, period);
  keys.set_layers(names.list, settings.layers);
  // llama.cpp reads a list of windowed layers only for a family that can have two head sizes.
  if (names.list == names.period && settings.window_head_size == 0) keys.note_unread(names.list);
}

void refuse_sizes_by_layer(GgufReader& keys, const Settings& settings) {
  for (const SettingKey& key : settings.architecture->keys) {
    const auto* field = std::get_if<uint32_t Settings::*>(&key.field);
    if (field == nullptr || key.gguf.empty()) continue;
    const std::vector<int64_t> sizes = keys.list(key.gguf);
    for (uint32_t layer = 0; layer < std::min<size_t>(sizes.size(), settings.layer_count); ++layer) {
      const bool is_width = *field == &Settings::feed_forward_width;
      if (sizes[layer] != (is_width ? settings.feed_forward_width_of(layer) : settings.**field))
        fail(Status::kCannotLoad, keys.full_name(key.gguf),
             " differs by layer in a way that is not supported");
    }
  }
}

// Refuses the keys that would change the computation in a way that this family does not implement.
void refuse_unimplemented_keys(GgufReader& keys, const Settings& settings) {
  if (settings.expert_count != 0) {
    keys.expect("expert_gating_func", 1);  // Softmax.
    if (keys.number("expert_weights_scale") != 0.0) keys.expect("expert_weights_scale", 1);
  }
  for (const char* key : {"attention.temperature_scale", "rope.scaling_beta"}) {
    if (keys.number(key).value_or(0) == 0) continue;
    fail(Status::kCannotLoad, "attention that is scaled by the position (", keys.full_name(key),
         "), as in Ministral 3, is not supported");
  }
  if (!keys.flag("attention.causal").value_or(true))
    fail(Status::kCannotLoad, keys.full_name("attention.causal"),
         " is false: this model does not generate text");
}

}  // namespace

Settings read_gguf_settings(const sdk::Container& container, const Architecture& architecture,
                            std::vector<std::string>& notes) {
  GgufReader keys(container.metadata);
  Settings settings = architecture.defaults;
  settings.architecture = &architecture;
  for (const SettingKey& key : architecture.keys) {
    if (!key.gguf.empty()) read_gguf_key(keys, key, settings);
  }
  derive_sizes(settings);
  read_from_tensors(container, settings);
  settings.layers = read_gguf_layers(keys, settings);
  if (architecture.read_gguf != nullptr) architecture.read_gguf(keys, settings);
  if (!architecture.learned_positions) read_rope(keys, container, settings, notes);
  refuse_sizes_by_layer(keys, settings);
  refuse_unimplemented_keys(keys, settings);
  judge_unread_keys(keys, settings);
  return settings;
}

std::vector<std::string> write_gguf_settings(const Settings& settings, sdk::Container& container) {
  const Architecture& architecture = *settings.architecture;
  container.metadata.set("general.architecture", sdk::Value::of_text(architecture.name));
  GgufWriter keys(container.metadata, architecture);
  for (const SettingKey& key : architecture.keys) {
    if (key.gguf.empty()) continue;
    std::visit(
        [&](auto field) {
          if (key.llama_cpp_reads) {
            keys.set(key.gguf, settings.*field);
          } else if (settings.*field != architecture.defaults.*field) {
            keys.set_unread(key.gguf, settings.*field);
          }
        },
        key.field);
  }
  keys.set("attention.value_length", settings.head_size);
  if (settings.window == 0 && resembles_a_windowed_model(settings))
    keys.set("attention.sliding_window", uint32_t{0});
  if (architecture.period != 0 || has_mixed_windows(settings)) write_layers(settings, keys);
  if (architecture.write_gguf != nullptr) architecture.write_gguf(settings, keys);
  if (!architecture.learned_positions) write_rope(settings, keys, container);
  return keys.notes();
}

}  // namespace aprhost::model
