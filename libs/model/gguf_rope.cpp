// RoPE's settings in GGUF, which keeps the factors of single frequencies in tensors.
#include <cmath>

#include "aprhost/sdk/error.hpp"
#include "libs/model/gguf_keys.hpp"
#include "libs/model/keys.hpp"
#include "libs/model/origins/published.hpp"

namespace aprhost::model {
namespace {

using sdk::fail;
using sdk::Status;

constexpr const char* kFactors = "rope_freqs.weight";
constexpr const char* kShortFactors = "rope_factors_short.weight";
constexpr const char* kLongFactors = "rope_factors_long.weight";

std::vector<float> read_factors(const sdk::Container& container, std::string_view name, const Rope& rope) {
  const sdk::Tensor* tensor = container.find_tensor(name);
  if (tensor == nullptr) fail(Status::kMalformed, "the tensor '", name, "' is missing");
  if (tensor->shape() != sdk::Shape{rope.width / 2}) {
    fail(Status::kMalformed, "the tensor '", name, "' has shape ", sdk::to_string(tensor->shape()),
         ", but RoPE has ", rope.width / 2, " frequencies");
  }
  return tensor->decode();
}

void read_divisors(GgufReader& keys, const sdk::Container& container, bool is_long, Rope& rope) {
  const auto has = [&](std::string_view name) { return container.find_tensor(name) != nullptr; };
  if (has(kShortFactors) || has(kLongFactors) || (is_long && !container.tensors.empty())) {
    if (has(kFactors)) fail(Status::kCannotLoad, "long RoPE together with '", kFactors, "' is not supported");
    rope.divisors = read_factors(container, kShortFactors, rope);
    rope.long_divisors = read_factors(container, kLongFactors, rope);
    rope.original_tokens = keys.required_size("rope.scaling.original_context_length");
  } else if (has(kFactors)) {
    rope.divisors = read_factors(container, kFactors, rope);
  }
  if (!rope.divisors.empty() && (rope.yarn || rope.stretch != 1))
    fail(Status::kCannotLoad, "RoPE scaling by both a factor and a tensor of factors is not supported");
}

// llama.cpp's converter fills this key from either of two keys of a config. transformers takes
// attention_factor in place of YaRN's gain and ignores attn_factor, and llama.cpp ignores both.
void check_yarn_factor(GgufReader& keys, const Rope& rope, std::vector<std::string>& notes) {
  constexpr std::string_view kKey = "rope.scaling.yarn_attn_factor";
  const double stated = keys.number(kKey).value_or(rope.total_gain());
  const auto is_near = [&](double value) { return std::abs(stated - value) < 1e-6; };
  if (is_near(rope.total_gain()) || keys.has("rope.scaling.attn_factor")) return;
  // Only attn_factor is ever the inverse of a gain. DeepSeek's is that for a factor of 4.
  if (is_near(1 / yarn_gain(rope.stretch)) || is_near(1 / yarn_gain(4))) {
    notes.push_back(sdk::concat("ignores ", keys.full_name(kKey), ", as llama.cpp and transformers do"));
    return;
  }
  fail(Status::kCannotLoad, keys.full_name(kKey), " = ", stated,
       " has two meanings. Put these lines in a manifest (MODEL.manifest.toml, or --manifest FILE) if the "
       "original config.json calls it attention_factor, or with the value 1.0 if it calls it attn_factor:\n"
       "  [model.settings]\n  \"rope.scaling.attn_factor\" = ",
       stated / yarn_gain(rope.stretch));
}

void read_gguf_yarn(GgufReader& keys, Settings& settings, std::vector<std::string>& notes) {
  Rope& rope = settings.rope;
  const auto unless_zero = [&](std::string_view key, float usual) {
    const double value = keys.number(key).value_or(0);
    return value != 0 ? static_cast<float>(value) : usual;
  };
  const Rope::Yarn usual;
  rope.yarn = {unless_zero("rope.scaling.yarn_beta_fast", usual.fast_turns),
               unless_zero("rope.scaling.yarn_beta_slow", usual.slow_turns)};
  rope.original_tokens = keys.size("rope.scaling.original_context_length").value_or(settings.context_tokens);
  keys.expect("rope.scaling.yarn_ext_factor", 1);
  rope.gain /= yarn_gain(rope.stretch, keys.number("rope.scaling.yarn_log_multiplier").value_or(0));
  check_yarn_factor(keys, rope, notes);
}

}  // namespace

bool is_rope_tensor(std::string_view name) {
  return name == kFactors || name == kShortFactors || name == kLongFactors;
}

void read_rope(GgufReader& keys, const sdk::Container& container, Settings& settings,
               std::vector<std::string>& notes) {
  Rope& rope = settings.rope;
  rope.base = keys.number("rope.freq_base").value_or(Rope().base);
  rope.width = keys.size("rope.dimension_count").value_or(settings.head_size);
  if (!settings.architecture->partial_rope) keys.expect("rope.dimension_count", settings.head_size);
  if (settings.window_rope_base != 0) {
    settings.window_rope_base = keys.number("rope.freq_base_swa").value_or(settings.window_rope_base);
  } else if (const auto base = keys.number("rope.freq_base_swa"); base && settings.window != 0) {
    keys.expect("rope.freq_base_swa", rope.base);
  }

  const std::string_view type = keys.text("rope.scaling.type").value_or("linear");
  if (type != "none" && type != "linear" && type != "yarn" && type != "longrope")
    fail(Status::kCannotLoad, "RoPE scaling '", type, "' is not supported");
  const double factor =
      keys.number("rope.scaling.factor").value_or(keys.number("rope.scale_linear").value_or(0));
  if (type != "none" && factor != 0) rope.stretch = factor;
  rope.gain = keys.number("rope.scaling.attn_factor").value_or(1);
  if (type == "yarn") read_gguf_yarn(keys, settings, notes);
  read_divisors(keys, container, type == "longrope", rope);
  if (!rope.yarn && rope.long_divisors.empty() && !container.tensors.empty())
    keys.expect("rope.scaling.attn_factor", 1);
}

void write_rope(const Settings& settings, GgufWriter& keys, sdk::Container& container) {
  const Rope& rope = settings.rope;
  keys.set("rope.freq_base", rope.base);
  keys.set("rope.dimension_count", rope.width);
  if (settings.window_rope_base != 0) keys.set("rope.freq_base_swa", settings.window_rope_base);
  if (rope.yarn || rope.stretch != 1) {
    keys.set_value("rope.scaling.type", sdk::Value::of_text(rope.yarn ? "yarn" : "linear"));
    keys.set("rope.scaling.factor", rope.stretch);
  } else if (rope.divisors.empty() &&
             resembles_llama31(settings.architecture->name, rope.base, settings.context_tokens)) {
    keys.set_value("rope.scaling.type", sdk::Value::of_text("none"));
  }
  if (rope.yarn && rope.yarn != Rope::Yarn()) {
    keys.set_unread("rope.scaling.yarn_beta_fast", rope.yarn->fast_turns);
    keys.set_unread("rope.scaling.yarn_beta_slow", rope.yarn->slow_turns);
  }
  if (rope.original_tokens != 0) keys.set("rope.scaling.original_context_length", rope.original_tokens);
  if (rope.gain != 1) keys.set("rope.scaling.attn_factor", rope.gain);

  const auto add = [&](const char* name, const std::vector<float>& factors) {
    container.tensors.push_back(sdk::Tensor::from_floats(name, {factors.size()}, factors));
  };
  if (!rope.long_divisors.empty()) {
    keys.set_value("rope.scaling.type", sdk::Value::of_text("longrope"));
    add(kLongFactors, rope.long_divisors);
    add(kShortFactors, rope.divisors);
  } else if (!rope.divisors.empty()) {
    add(kFactors, rope.divisors);
  }
}

}  // namespace aprhost::model
