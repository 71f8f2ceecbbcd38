// RoPE's settings in a Hugging Face config.json.
#include <algorithm>
#include <cmath>

#include "aprhost/sdk/error.hpp"
#include "libs/model/config.hpp"
#include "libs/model/keys.hpp"

namespace aprhost::model {
namespace {

using sdk::fail;
using sdk::Status;

constexpr std::string_view kOriginalKey = "original_max_position_embeddings";

// The keys lie at the top, under rope_parameters or under rope_scaling, by the writer's age. Whoever turns on
// a scaling adds the last of these to a config that may have the others.
class RopeKeys {
 public:
  RopeKeys(const Config& config, bool by_layer_kind) : groups_{config} {
    for (const char* name : {"rope_parameters", "rope_scaling"}) {
      std::optional<Config> group = config.child(name);
      if (group && (group->has("full_attention") || group->has("sliding_attention"))) {
        if (!by_layer_kind)
          fail(Status::kCannotLoad, "RoPE settings by layer are not supported in this family");
        windowed_ = group->child("sliding_attention");
        group = group->child("full_attention");
      }
      if (!group) continue;
      groups_.push_back(*group);
      type_ = type_in(*group).value_or(type_);
    }
  }

  static std::optional<std::string> type_in(const Config& group) {
    const std::optional<std::string> older = group.text("type");
    return group.has("rope_type") ? group.text("rope_type") : older;
  }

  const std::string& type() const { return type_; }
  const std::optional<Config>& windowed() const { return windowed_; }

  // The last group that gives the key a value.
  const Config& with(std::string_view key) const {
    const auto found = std::find_if(groups_.rbegin(), groups_.rend(),
                                    [&](const Config& group) { return group.json(key) != "null"; });
    return found == groups_.rend() ? groups_.front() : *found;
  }
  std::optional<double> number(std::string_view key) const { return with(key).number(key); }

  double required(std::string_view key) const {
    const std::optional<double> value = number(key);
    if (!value) refuse_missing(key);
    return *value;
  }

  std::vector<float> factors(std::string_view key) const {
    const std::vector<double> values = with(key).numbers(key);
    if (values.empty()) refuse_missing(key);
    return {values.begin(), values.end()};
  }

  // Here the top has the last word.
  uint32_t original_tokens(const Settings& settings) const {
    return groups_.front()
        .size(kOriginalKey)
        .value_or(with(kOriginalKey).size(kOriginalKey).value_or(settings.context_tokens));
  }

 private:
  std::vector<Config> groups_;
  std::optional<Config> windowed_;
  std::string type_ = "default";
};

void read_yarn(const RopeKeys& keys, Settings& settings) {
  if (!keys.with("truncate").flag("truncate").value_or(true)) keys.with("truncate").refuse("truncate");
  const auto unless_zero = [&](std::string_view key, float usual) {
    const double value = keys.number(key).value_or(0);
    return value != 0 ? static_cast<float>(value) : usual;
  };
  Rope& rope = settings.rope;
  const Rope::Yarn usual;
  rope.yarn = {unless_zero("beta_fast", usual.fast_turns), unless_zero("beta_slow", usual.slow_turns)};
  rope.original_tokens = keys.original_tokens(settings);
  rope.stretch = keys.number("factor").value_or(1.0 * settings.context_tokens / rope.original_tokens);
  const double weight = unless_zero("mscale", 0);
  const double all_weight = unless_zero("mscale_all_dim", 0);
  const double own = yarn_gain(rope.stretch);
  const double weighted = weight != 0 && all_weight != 0
                              ? yarn_gain(rope.stretch, weight) / yarn_gain(rope.stretch, all_weight)
                              : own;
  rope.gain = keys.number("attention_factor").value_or(weighted) / own;
}

void read_long(const RopeKeys& keys, Settings& settings) {
  Rope& rope = settings.rope;
  rope.divisors = keys.factors("short_factor");
  rope.long_divisors = keys.factors("long_factor");
  rope.original_tokens = keys.original_tokens(settings);
  const double factor = keys.number("factor").value_or(1.0 * settings.context_tokens / rope.original_tokens);
  rope.gain =
      keys.number("attention_factor")
          .value_or(factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(rope.original_tokens)));
}

// The first pairs of a whole head turn, and the others stand still.
std::vector<float> proportional_divisors(const Rope& rope, double share, float factor) {
  std::vector<float> divisors(rope.width / 2, Rope::kStill);
  std::fill_n(divisors.begin(), static_cast<size_t>(share * rope.width / 2), factor);
  return divisors;
}

void read_window_rope(const Config& config, const RopeKeys& keys, Settings& settings) {
  settings.window_rope_base = config.number("rope_local_base_freq").value_or(settings.window_rope_base);
  const std::optional<Config>& group = keys.windowed();
  if (!group) return;
  settings.window_rope_base = group->number("rope_theta").value_or(settings.window_rope_base);
  if (const std::string type = RopeKeys::type_in(*group).value_or("default"); type != "default")
    fail(Status::kCannotLoad, "RoPE scaling '", type, "' is not supported in sliding-window layers");
}

// By the name of the scaling that gives exactly these divisors, if there is one.
bool write_named_divisors(const Rope& rope, Config& group) {
  const double share = 1 - 2.0 * std::ranges::count(rope.divisors, Rope::kStill) / rope.width;
  if (share < 1 && rope.divisors == proportional_divisors(rope, share, rope.divisors.front())) {
    group.set_text("rope_type", "proportional");
    group.set("partial_rotary_factor", share);
    if (rope.divisors.front() != 1) group.set("factor", rope.divisors.front());
    return true;
  }
  for (uint32_t tokens = 16; tokens <= Settings::kMaxSize; tokens *= 2) {
    const Llama3Scaling scaling{.factor = rope.divisors.back(), .original_tokens = 1.0 * tokens};
    if (scaling.divisors(rope) != rope.divisors) continue;
    group.set_text("rope_type", "llama3");
    group.set("factor", scaling.factor);
    group.set("low_freq_factor", scaling.low_frequency_factor);
    group.set("high_freq_factor", scaling.high_frequency_factor);
    group.set(kOriginalKey, tokens);
    return true;
  }
  return false;
}

Config scaling_keys(const Settings& settings) {
  const Rope& rope = settings.rope;
  Config group;
  if (rope.yarn) {
    group.set_text("rope_type", "yarn");
    group.set("factor", rope.stretch);
    group.set(kOriginalKey, rope.original_tokens);
    group.set("beta_fast", rope.yarn->fast_turns);
    group.set("beta_slow", rope.yarn->slow_turns);
    if (rope.gain != 1) group.set("attention_factor", yarn_gain(rope.stretch) * rope.gain);
  } else if (rope.stretch != 1) {
    group.set_text("rope_type", "linear");
    group.set("factor", rope.stretch);
  } else if (rope.divisors.empty()) {
    group.set_text("rope_type", "default");
  } else if (!rope.long_divisors.empty() || !write_named_divisors(rope, group)) {
    // With the same factors for both lengths, long RoPE can give any frequencies.
    const bool both = rope.long_divisors.empty();
    const uint32_t original_tokens = both ? settings.context_tokens : rope.original_tokens;
    group.set_text("rope_type", "longrope");
    group.set("short_factor", rope.divisors);
    group.set("long_factor", both ? rope.divisors : rope.long_divisors);
    group.set(kOriginalKey, original_tokens);
    group.set("factor", 1.0 * settings.context_tokens / original_tokens);
    group.set("attention_factor", rope.gain);
  }
  return group;
}

}  // namespace

void read_rope(const Config& config, Settings& settings) {
  const Architecture& architecture = *settings.architecture;
  const RopeKeys keys(config, settings.window_rope_base != 0);
  if (settings.window_rope_base != 0) read_window_rope(config, keys, settings);
  const std::string& type = keys.type();
  Rope& rope = settings.rope;
  rope.base = keys.number("rope_theta").value_or(rope.base);

  const Settings& usual = architecture.defaults;
  const double share = keys.number("partial_rotary_factor")
                           .value_or(usual.rope.width != 0 ? 1.0 * usual.rope.width / usual.head_size : 1);
  const bool proportional = type == "proportional";
  if (!(share > 0 && share <= 1) || (share != 1 && !architecture.partial_rope && !proportional))
    keys.with("partial_rotary_factor").refuse("partial_rotary_factor");
  rope.width = proportional ? settings.head_size : static_cast<uint32_t>(settings.head_size * share);

  if (type == "linear") {
    rope.stretch = keys.required("factor");
  } else if (type == "llama3") {
    rope.divisors = Llama3Scaling{keys.required("factor"), keys.required("low_freq_factor"),
                                  keys.required("high_freq_factor"), 1.0 * keys.original_tokens(settings)}
                        .divisors(rope);
  } else if (type == "longrope" || type == "su" ||
             (type == "yarn" && keys.with("long_factor").has("long_factor"))) {
    read_long(keys, settings);  // Early Phi-3 configs have the other two names for it.
  } else if (type == "yarn") {
    read_yarn(keys, settings);
  } else if (proportional) {
    rope.divisors = proportional_divisors(rope, share, keys.number("factor").value_or(1));
  } else if (type == "dynamic") {
    // It begins only past the stated length, which is as far as a sequence may go.
    keys.required("factor");
    if (keys.number("alpha")) keys.with("alpha").refuse("alpha");
  } else if (type != "default" && type != "mrope") {
    fail(Status::kCannotLoad, "RoPE scaling '", type, "' is not supported");
  }
}

void write_rope(const Settings& settings, Config& config) {
  const Architecture& architecture = *settings.architecture;
  Config scaling = scaling_keys(settings);
  if (std::ranges::count(architecture.stated_keys, "rope_parameters") != 0) {
    Config windowed;
    windowed.set_text("rope_type", "default");
    windowed.set("rope_theta", settings.window_rope_base);
    scaling.set("rope_theta", settings.rope.base);
    Config both;
    both.set("full_attention", scaling);
    both.set("sliding_attention", windowed);
    return config.set("rope_parameters", both);
  }
  // Every version of transformers reads these.
  config.set("rope_theta", settings.rope.base);
  if (settings.window_rope_base != 0) config.set("rope_local_base_freq", settings.window_rope_base);
  if (architecture.partial_rope)
    config.set("partial_rotary_factor", 1.0 * settings.rope.width / settings.head_size);
  if (scaling.text("rope_type") == "longrope")
    config.set(kOriginalKey, scaling.size(kOriginalKey).value_or(0));
  if (scaling.text("rope_type") != "default") config.set("rope_scaling", scaling);
}

}  // namespace aprhost::model
