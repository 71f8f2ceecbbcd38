// Ollama has a converter of its own, and the files in its library come from several versions of it.
#include <algorithm>

#include "aprhost/sdk/error.hpp"
#include "libs/model/origins/origins.hpp"

namespace aprhost::model {
namespace {

using sdk::concat;
using sdk::Value;

// Ollama's name, and llama.cpp's.
constexpr std::pair<std::string_view, std::string_view> kOllamaKeys[] = {
    {"rope.global.freq_base", "rope.freq_base"},
    {"rope.local.freq_base", "rope.freq_base_swa"},
    {"rope.scaling.beta_fast", "rope.scaling.yarn_beta_fast"},
    {"rope.scaling.beta_slow", "rope.scaling.yarn_beta_slow"},
    {"rope.scaling.extrapolation_factor", "rope.scaling.yarn_ext_factor"},
    {"rope.scaling.mscale_all_dim", "rope.scaling.yarn_log_multiplier"},
    {"attention.head_dim", "attention.key_length"},
    {"norm_top_k_prob", "expert_weights_norm"}};

// A key that contradicts its twin stays, and is refused with the other unknown keys.
void rename_ollama_keys(Mending& m) {
  std::vector<std::string> renamed;
  for (const auto& [theirs, usual] : kOllamaKeys) {
    const Value* value = m.settings.find(theirs);
    const Value* twin = m.settings.find(usual);
    if (value == nullptr || (twin != nullptr && *twin != *value)) continue;
    m.settings.set(usual, *value);
    m.settings.erase(theirs);
    renamed.push_back(concat(theirs, " as ", usual));
  }
  if (!renamed.empty()) m.notes.push_back("reads Ollama's " + sdk::join(renamed));
}

// It copies the config's name for no scaling, or an empty one.
void mend_scaling_type(Mending& m) {
  const Value* type = m.settings.find("rope.scaling.type");
  if (type == nullptr || (type->text() != "" && type->text() != "default" && type->text() != "mrope")) return;
  m.settings.set("rope.scaling.type", Value::of_text("none"));
  m.notes.emplace_back("reads Ollama's name for unscaled RoPE");
}

// It takes the width of RoPE from the width of the model, even where heads have a size of their own.
void mend_rope_width(Mending& m) {
  const std::optional<double> head_size = m.settings.number("attention.head_dim");
  const std::optional<double> stated = m.settings.number("rope.dimension_count");
  const double heads = m.settings.number("attention.head_count").value_or(0);
  if (!head_size || !stated || stated == head_size ||
      *stated * heads != m.settings.number("embedding_length"))
    return;
  m.settings.set("rope.dimension_count", *m.settings.find("attention.head_dim"));
  m.notes.push_back(
      concat("turns whole heads with RoPE; Ollama's file says ", *stated, " elements by mistake"));
}

bool is_ollamas_gemma3(const Mending& m) {
  const auto has_tensor = [&](std::string_view prefix) {
    return std::ranges::any_of(m.container.tensors,
                               [&](const sdk::Tensor& tensor) { return tensor.name().starts_with(prefix); });
  };
  return m.settings.has("rope.global.freq_base") || m.settings.has("rope.local.freq_base") ||
         m.settings.has("mm.tokens_per_image") || has_tensor("v.") || has_tensor("mm.") ||
         m.container.metadata.find("tokenizer.ggml.add_padding_token") != nullptr ||
         m.container.metadata.find("tokenizer.ggml.add_unknown_token") != nullptr ||
         (!m.settings.has("attention.layer_norm_rms_epsilon") && !m.container.tensors.empty());
}

// The corrections that Ollama itself makes to Google's models. Those of others have no window.
void correct_gemma3(Mending& m) {
  StatedSettings& s = m.settings;
  const double context = s.number("context_length").value_or(0);
  const double layers = s.number("block_count").value_or(0);
  if (s.number("attention.sliding_window").value_or(context) >= context) return;
  // The converter that wrote rope.global.freq_base also wrote a cap of 30 for a model without one.
  if (s.number("final_logit_softcapping") == 30 && (s.has("rope.global.freq_base") || layers == 26)) {
    s.erase("final_logit_softcapping");
    m.notes.emplace_back("drops the soft cap of 30, which Ollama's file states and Gemma 3 does not use");
  }
  const bool is_4b_or_larger = context >= 131072 || layers == 34 || layers == 48 || layers == 62;
  if (is_4b_or_larger && !s.has("rope.scaling.type") && !s.has("rope.scaling.factor")) {
    s.set("rope.scaling.type", Value::of_text("linear"));
    s.set("rope.scaling.factor", Value::of(8.0F));
    m.notes.emplace_back("scales RoPE by 8, which Ollama's file leaves out and Gemma 3 needs from 4B up");
  }
}

void complete_gemma3(Mending& m) {
  const std::pair<std::string_view, Value> defaults[] = {
      {"attention.layer_norm_rms_epsilon", Value::of(1e-6F)},
      {"rope.freq_base", Value::of(1e6F)},
      {"attention.key_length", Value::of(uint32_t{256})}};
  for (const auto& [key, value] : defaults) {
    if (m.settings.has(key)) continue;
    m.settings.set(key, value);
    m.notes.push_back(concat("uses Gemma 3's ", key, " = ", static_cast<float>(value.number().value_or(0)),
                             ", which Ollama's file leaves out"));
  }
}

// A count for each layer, with zero for a recurrent one.
void mend_key_heads(Mending& m) {
  constexpr std::string_view kKey = "attention.head_count_kv";
  const Value* value = m.settings.find(kKey);
  if (value == nullptr || !value->is_array()) return;
  const auto counts =
      m.container.metadata.integers(m.settings.full_name(kKey)).value_or(std::vector<int64_t>());
  const auto full = std::ranges::find_if(counts, [](int64_t count) { return count != 0; });
  if (full == counts.end() || std::ranges::count(counts, 0) == 0 ||
      std::ranges::any_of(counts, [&](int64_t count) { return count != 0 && count != *full; }))
    return;
  // The layers that predict further tokens may be missing from the list.
  const bool is_short =
      m.settings.number("block_count") ==
      static_cast<double>(counts.size()) + m.settings.number("nextn_predict_layers").value_or(0);
  const auto spare = static_cast<size_t>(
      is_short ? std::clamp(m.settings.number("nextn_predict_layers").value_or(0), 0.0, 1024.0) : 0);
  const auto flags = std::make_shared<std::vector<uint8_t>>(counts.size() + spare);
  std::ranges::transform(counts, flags->begin(), [](int64_t count) { return count == 0 ? 1 : 0; });
  m.settings.set("attention.recurrent_layers",
                 Value({APRH_VALUE_ARRAY, APRH_VALUE_BOOL, flags->size(), flags->data()}, flags));
  m.settings.set(kKey, Value::of(static_cast<uint32_t>(*full)));
  m.notes.push_back(concat("takes the recurrent layers from Ollama's list in ", kKey));
}

void mend_qwen35(Mending& m) {
  mend_key_heads(m);
  size_t count = 0;
  for (sdk::Tensor& tensor : m.container.tensors) {
    if (!tensor.name().ends_with(".ssm_dt")) continue;
    tensor = tensor.renamed(tensor.name() + ".bias");
    ++count;
  }
  if (count != 0) m.notes.emplace_back("reads Ollama's ssm_dt as ssm_dt.bias");
  constexpr std::string_view kSections = "rope.dimension_sections";
  const auto sections = m.container.metadata.integers(m.settings.full_name(kSections));
  if (sections && sections->size() == 3) {
    std::vector<int32_t> padded(sections->begin(), sections->end());
    padded.push_back(0);
    m.settings.set(kSections, Value::of_numbers(padded));
    m.notes.push_back(concat("pads Ollama's ", kSections, " to four axes"));
  }
}

}  // namespace

void mend_ollama(Mending& mending) {
  const std::string& architecture = mending.settings.architecture();
  const bool is_gemma3 = architecture == "gemma3" && is_ollamas_gemma3(mending);
  if (is_gemma3) correct_gemma3(mending);
  if (architecture == "llama") mend_rope_width(mending);
  rename_ollama_keys(mending);
  mend_scaling_type(mending);
  if (is_gemma3) complete_gemma3(mending);
  if (architecture == "qwen35") mend_qwen35(mending);
}

}  // namespace aprhost::model
