#include "libs/model/settings.hpp"

#include <algorithm>
#include <cmath>

#include "aprhost/sdk/error.hpp"
#include "libs/model/keys.hpp"
#include "libs/model/mend.hpp"

namespace aprhost::model {
namespace {

using sdk::fail;
using sdk::Status;

bool is_gguf(const sdk::Container& container) {
  if (container.dialect != sdk::kGgufDialect && container.dialect != sdk::kHuggingFaceDialect) {
    fail(Status::kCannotLoad, "unknown dialect '", container.dialect, "'");
  }
  return container.dialect == sdk::kGgufDialect;
}

std::string stated_architecture(const sdk::Container& container) {
  return is_gguf(container) ? std::string(container.metadata.text("general.architecture").value_or(""))
                            : config_type(container);
}

void refuse_adapter(const sdk::Container& container) {
  if (!is_gguf(container) || container.metadata.text("general.type") != "adapter") return;
  const std::optional<std::string_view> base = container.metadata.text("general.base_model.0.name");
  fail(Status::kCannotLoad, "this is an adapter",
       base ? sdk::concat(" for the base model '", *base, "'") : "",
       ", not a whole model; adapters in GGUF cannot be applied");
}

// It gives Hugging Face's names to the tensors that it knows, and leaves the others and the values as in
// GGUF.
void refuse_half_renamed(const sdk::Container& container, const std::string& name) {
  if (container.metadata.find("apr.model_type") == nullptr ||
      find_architecture(name, sdk::kGgufDialect) == nullptr)
    return;
  fail(Status::kCannotLoad, "'apr import' has renamed only some tensors of this ", name,
       " GGUF file, and has not kept all its settings; run or convert the GGUF file itself");
}

// Gives one form to what files can say in several ways.
void settle(Settings& s) {
  Rope& rope = s.rope;
  if (rope.long_divisors == rope.divisors && rope.gain == 1) rope.long_divisors.clear();
  if (!rope.yarn && rope.long_divisors.empty()) rope.original_tokens = 0;
  // Whoever turns on YaRN usually leaves the stated length as it was.
  if (rope.yarn) {
    const double stretched =
        std::min<double>(double{rope.stretch} * rope.original_tokens, Settings::kMaxSize);
    s.context_tokens = std::max(s.context_tokens, static_cast<uint32_t>(stretched));
  }
  if (s.architecture->period == 0) {
    if (s.window >= s.context_tokens || std::ranges::count(s.layers, LayerKind::kWindowed) == 0) s.window = 0;
    if (s.window == 0) s.layers.assign(s.layer_count, LayerKind::kFull);
  }
  if (s.shared_cache_layers == 0) s.shared_are_wider = false;
}

void check_heads(const Settings& s) {
  if (s.head_count % s.kv_head_count != 0) {
    fail(Status::kMalformed, s.head_count, " heads do not divide among ", s.kv_head_count, " key heads");
  }
  for (const uint32_t size : {s.head_size, s.window_head_size}) {
    if (uint64_t{size} * s.head_count > Settings::kMaxSize ||
        (size % 2 != 0 && !s.architecture->learned_positions)) {
      fail(Status::kMalformed, s.head_count, " heads of size ", size, " are impossible");
    }
  }
  if (s.delta_key_heads != 0 && (s.delta_value_heads % s.delta_key_heads != 0 || s.delta_value_size == 0 ||
                                 s.delta_width() > Settings::kMaxSize)) {
    fail(Status::kMalformed, "linear attention with ", s.delta_value_heads, " value heads of size ",
         s.delta_value_size, " and ", s.delta_key_heads, " key heads of size ", s.delta_key_size,
         " is impossible");
  }
}

void check_shared_caches(const Settings& s) {
  const auto first_shared = s.layers.end() - std::min(s.shared_cache_layers, s.layer_count);
  if (!std::all_of(first_shared, s.layers.end(),
                   [&](LayerKind kind) { return std::count(s.layers.begin(), first_shared, kind) != 0; })) {
    fail(Status::kMalformed, "the last ", s.shared_cache_layers,
         " layers share keys and values, but no earlier layer of their kind has any");
  }
}

void check(const Settings& s) {
  check_heads(s);
  check_shared_caches(s);
  if (!(s.epsilon >= 0 && s.epsilon < 1)) fail(Status::kMalformed, "the norm's epsilon is ", s.epsilon);
  for (const float cap : {s.attention_cap, s.logit_cap}) {
    if (!(cap >= 0 && std::isfinite(cap))) fail(Status::kMalformed, "a soft cap is ", cap);
  }
  if (s.experts_per_token > s.expert_count)
    fail(Status::kMalformed, "a token cannot use ", s.experts_per_token, " of ", s.expert_count, " experts");
  if (!s.architecture->learned_positions) s.rope.check(s.head_size);
  if (s.architecture->defaults.window_rope_base != 0)
    Rope{.base = s.window_rope_base, .width = s.head_size}.check(s.head_size);
}

}  // namespace

std::string architecture_name(const sdk::Container& container) {
  const std::string name = stated_architecture(container);
  const Architecture* known = find_architecture(name, container.dialect);
  return known != nullptr ? std::string(known->name) : name;
}

Settings Settings::read(const sdk::Container& container) {
  sdk::Container mended = container;
  std::vector<std::string> notes = mend(mended);
  return read_settings(mended, notes);
}

Settings read_settings(const sdk::Container& container, std::vector<std::string>& notes) {
  refuse_adapter(container);
  const std::string name = stated_architecture(container);
  if (name.empty()) {
    fail(Status::kCannotLoad, "the architecture is not stated: there is no ",
         is_gguf(container) ? "general.architecture" : "config.json with a model_type");
  }
  const Architecture* architecture = find_architecture(name, container.dialect);
  if (architecture == nullptr) {
    refuse_half_renamed(container, name);
    refuse_architecture(name, container.dialect);
  }
  const auto read_dialect = is_gguf(container) ? read_gguf_settings : read_config_settings;
  Settings settings = read_dialect(container, *architecture, notes);
  check(settings);
  settle(settings);
  if (has_mixed_windows(settings) && !architecture->windows_by_layer)
    fail(Status::kCannotLoad, "a window in only some layers is not supported in ", architecture->name);
  return settings;
}

bool Settings::computes_as(const Settings& other) const {
  Settings mine = *this;
  mine.tied = other.tied;
  mine.spare_layer_count = other.spare_layer_count;
  return mine == other;
}

uint32_t Settings::head_size_of(uint32_t layer) const {
  return layers[layer] == LayerKind::kWindowed && window_head_size != 0 ? window_head_size : head_size;
}

uint32_t Settings::feed_forward_width_of(uint32_t layer) const {
  return shared_are_wider && shares_cache(layer) ? 2 * feed_forward_width : feed_forward_width;
}

void refuse_missing(std::string_view key) { fail(Status::kMalformed, "the setting '", key, "' is missing"); }

uint32_t checked_size(std::string_view key, int64_t value, uint32_t least) {
  if (value < least || value > Settings::kMaxSize) {
    fail(Status::kMalformed, "the setting '", key, "' is ", value, "; expected ", least, " to ",
         Settings::kMaxSize);
  }
  return value;
}

bool fits_any(std::string_view key, std::span<const std::string_view> patterns) {
  return std::ranges::any_of(patterns, [&](std::string_view pattern) {
    if (pattern.starts_with('*')) return key.ends_with(pattern.substr(1));
    return pattern.ends_with('*') ? key.starts_with(pattern.substr(0, pattern.size() - 1)) : key == pattern;
  });
}

bool has_mixed_windows(const Settings& s) {
  return s.architecture->period == 0 && s.window != 0 && std::ranges::count(s.layers, LayerKind::kFull) != 0;
}

bool is_missing(const Settings& settings, const SettingKey& key) {
  return key.kind == SettingKey::Kind::kSize && settings.*std::get<uint32_t Settings::*>(key.field) == 0;
}

void derive_sizes(Settings& s) {
  if (s.layer_count > Settings::kMaxLayers) {
    fail(Status::kMalformed, s.layer_count, " layers are more than the limit of ", Settings::kMaxLayers);
  }
  if (s.feed_forward_width == 0) s.feed_forward_width = 4 * s.width;
  if (s.kv_head_count == 0) s.kv_head_count = s.head_count;
  if (s.head_size == 0) {
    if (s.width % s.head_count != 0) {
      fail(Status::kMalformed, "the width ", s.width, " does not divide into ", s.head_count, " heads");
    }
    s.head_size = s.width / s.head_count;
  }
}

std::vector<LayerKind> periodic_layers(const Settings& settings, uint32_t period) {
  std::vector<LayerKind> layers(settings.layer_count, settings.architecture->other_layers);
  for (uint32_t end = period; period != 0 && end <= settings.layer_count; end += period)
    layers[end - 1] = LayerKind::kFull;
  return layers;
}

}  // namespace aprhost::model
