// Settings that a converter has dropped. They come from the table of published models, or else from the user.
#include <algorithm>
#include <cmath>

#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/text.hpp"
#include "libs/model/keys.hpp"
#include "libs/model/origins/origins.hpp"
#include "libs/model/origins/published.hpp"

namespace aprhost::model {
namespace {

using sdk::concat;
using sdk::Value;

// Says that nothing is left to restore. Like APR's other keys, it outlasts every conversion.
constexpr const char* kRestoredKey = "apr.settings_restored";

// A setting that may have been dropped: its key in each dialect, and a usual value in TOML. Where a key is
// empty, that dialect does not need the setting.
struct Question {
  std::string_view config_key;
  std::string config_value;
  std::string_view gguf_key;
  std::string gguf_value;
};

// What the file does say. A number that it lacks is zero.
class Outline {
 public:
  explicit Outline(const Mending& m)
      : m_(m), family_(find_architecture(m.settings.architecture(), m.container.dialect)->name) {}

  std::string_view family() const { return family_; }
  double layers() const { return number("num_hidden_layers", "block_count"); }
  double width() const { return number("hidden_size", "embedding_length"); }
  double heads() const { return number("num_attention_heads", "attention.head_count"); }
  double kv_heads() const { return number("num_key_value_heads", "attention.head_count_kv"); }
  double base() const { return number("rope_theta", "rope.freq_base"); }
  double context() const { return number("max_position_embeddings", "context_length"); }
  bool has_tensor(std::string_view name) const { return m_.container.find_tensor(name) != nullptr; }
  bool has_long_factors() const { return has_tensor("rope_factors_long.weight"); }

  bool states(std::string_view key) const {
    const StatedSettings& s = m_.settings;
    if (key == "rope_scaling" || key == "rope_theta") return s.has(key) || s.has("rope_parameters");
    if (key != "rope.scaling.type" && key != "rope.scaling.factor") return s.has(key);
    return s.has("rope.scaling.type") || s.has("rope.scaling.factor") || has_tensor("rope_freqs.weight") ||
           has_long_factors();
  }

  bool is(const Published& model) const {
    // All of a Gemma family have one base, which their files often leave out.
    const bool base_fits = base() == model.rope_base || (base() == 0 && family_.starts_with("gemma"));
    return family_ == model.family && layers() == model.layer_count && width() == model.width &&
           heads() == model.head_count && (kv_heads() != 0 ? kv_heads() : heads()) == model.kv_head_count &&
           base_fits && (model.context_tokens == 0 || context() == model.context_tokens);
  }

 private:
  double number(std::string_view config_key, std::string_view gguf_key) const {
    return m_.settings.number(m_.settings.is_gguf() ? gguf_key : config_key).value_or(0);
  }

  const Mending& m_;
  std::string_view family_;
};

Question window_question(std::string_view usual) {
  return {"sliding_window", std::string(usual), "attention.sliding_window", std::string(usual)};
}

Question scaling_question(std::string config_value = R"("none")", std::string gguf_value = R"("none")") {
  return {"rope_scaling", std::move(config_value), "rope.scaling.type", std::move(gguf_value)};
}

Question yarn_question(double context, uint32_t original_tokens) {
  const auto factor =
      static_cast<int64_t>(std::ceil(std::min<double>(context, Settings::kMaxSize) / original_tokens));
  return scaling_question(concat(R"({ rope_type = "yarn", factor = )", factor,
                                 ".0, original_max_position_embeddings = ", original_tokens, " }"),
                          concat("\"yarn\"\n  \"rope.scaling.factor\" = ", factor,
                                 "\n  \"rope.scaling.original_context_length\" = ", original_tokens));
}

// A length beyond what the RoPE base allows by itself means a scaling.
std::vector<Question> llama_questions(const Outline& file, std::string_view architecture) {
  std::vector<Question> questions;
  if (architecture != "llama") questions.push_back(window_question("4096"));
  if (file.context() <= (file.base() >= 1e6 ? 131072 : 8192)) return questions;
  if (architecture == "mistral3")
    questions.push_back({"llama_4_scaling_beta", "0.1", "attention.temperature_scale", "0.1"});
  questions.push_back(
      file.base() != 5e5
          ? scaling_question()
          : scaling_question(R"({ rope_type = "llama3", factor = 8.0, low_freq_factor = 1.0, )"
                             "high_freq_factor = 4.0, original_max_position_embeddings = 8192 }",
                             "\"llama3\"\n  \"rope.scaling.factor\" = 8"));
  return questions;
}

std::vector<Question> phi_questions(const Outline& file) {
  std::vector<Question> questions = {window_question("2047"), {"partial_rotary_factor", "1.0"}};
  questions.push_back(
      {"rope_scaling", file.context() <= 32768
                           ? R"("none")"
                           : R"({ rope_type = "longrope", original_max_position_embeddings = 4096, )"
                             "short_factor = [], long_factor = [] }"});
  if (file.has_long_factors()) {
    questions.push_back({.gguf_key = "rope.scaling.original_context_length", .gguf_value = "4096"});
    questions.push_back({.gguf_key = "rope.scaling.attn_factor", .gguf_value = "1.190238"});
  }
  return questions;
}

// Each fifth layer of Gemma 4 E2B is full, and each sixth of E4B.
Question layers_question(double layer_count) {
  const auto count =
      static_cast<uint32_t>(layer_count > 0 && layer_count <= Settings::kMaxLayers ? layer_count : 0);
  std::vector<std::string_view> types;
  std::vector<int> flags;
  for (uint32_t layer = 1; layer <= count; ++layer) {
    const bool is_full = layer % (count % 5 == 0 ? 5 : 6) == 0;
    types.emplace_back(is_full ? R"("full_attention")" : R"("sliding_attention")");
    flags.push_back(is_full ? 0 : 1);
  }
  return {"layer_types", concat('[', sdk::join(types), ']'), "attention.sliding_window_pattern",
          concat('[', sdk::join(flags), ']')};
}

std::vector<Question> gemma_questions(const Outline& file) {
  const std::string_view family = file.family();
  const Question scalar{"query_pre_attn_scalar", "256"};
  const Question cap{"final_logit_softcapping", "30.0", "final_logit_softcapping", "30.0"};
  if (family == "gemma2") {
    return {window_question("4096"),
            scalar,
            cap,
            {"attn_logit_softcapping", "50.0", "attn_logit_softcapping", "50.0"}};
  }
  const Question window_base{"rope_local_base_freq", "10000.0", "rope.freq_base_swa", "10000.0"};
  if (family == "gemma3") {
    return {
        window_question("1024"), {"sliding_window_pattern", "6"}, scalar, window_base, scaling_question()};
  }
  return {
      window_question("512"),
      layers_question(file.layers()),
      cap,
      {"global_head_dim", "512", "attention.key_length_swa", "256"},
      {"num_kv_shared_layers", "20", "attention.shared_kv_layers", "20"},
      {"use_double_wide_mlp", "true"},
      {"hidden_size_per_layer_input", "256", "embedding_length_per_layer_input", "256"},
      {"rope_parameters",
       R"({ full_attention = { rope_type = "proportional", partial_rotary_factor = 0.25, rope_theta = 1e6 }, )"
       "sliding_attention = { rope_theta = 1e4 } }",
       "rope.freq_base_swa", "10000.0"}};
}

std::vector<Question> qwen_questions(const Outline& file) {
  std::vector<Question> questions;
  if (file.family() == "qwen35") {
    return {{"linear_conv_kernel_dim", "4", "ssm.conv_kernel", "4"},
            {"linear_num_key_heads", "16", "ssm.group_count", "16"},
            {"linear_key_head_dim", "128", "ssm.state_size", "128"},
            {"linear_num_value_heads", "32", "ssm.time_step_rank", "32"},
            {"linear_value_head_dim", "128", "ssm.inner_size", "4096"},
            {"head_dim", "256", "attention.key_length", "256"},
            {"partial_rotary_factor", "0.25", "rope.dimension_count", "64"}};
  }
  if (file.family() == "qwen3moe") questions.push_back({"norm_topk_prob", "true"});
  if (file.context() > 40960 && file.base() == 1e6) questions.push_back(yarn_question(file.context(), 32768));
  return questions;
}

std::vector<Question> questions_for(const Outline& file, std::string_view architecture) {
  const std::string_view family = file.family();
  if (family == "gpt2") return {};
  std::vector<Question> questions;
  if (family == "llama") questions = llama_questions(file, architecture);
  if (family == "phi3") questions = phi_questions(file);
  if (family.starts_with("gemma")) questions = gemma_questions(file);
  if (family.starts_with("qwen3")) questions = qwen_questions(file);
  if (family == "smollm3" && file.context() > 65536) questions = {yarn_question(file.context(), 65536)};
  questions.push_back({"rope_theta", "10000.0", "rope.freq_base", "10000.0"});
  questions.push_back({"rms_norm_eps", "1e-6", "attention.layer_norm_rms_epsilon", "1e-6"});
  return questions;
}

// Manifest lines for those that the file leaves open.
std::string open_questions(const Mending& m, const std::vector<Question>& questions) {
  const Outline file(m);
  std::string lines;
  for (const Question& question : questions) {
    const bool gguf = m.settings.is_gguf();
    const std::string_view key = gguf ? question.gguf_key : question.config_key;
    if (key.empty() || file.states(key)) continue;
    lines += gguf ? concat("\n  \"", key, "\" = ", question.gguf_value)
                  : concat("\n  ", key, " = ", question.config_value);
  }
  return lines;
}

[[noreturn]] void ask_for(std::string_view loss, std::string_view original, const std::string& lines) {
  sdk::fail(
      sdk::Status::kMalformed, loss,
      " Put these lines in a manifest (MODEL.manifest.toml, or --manifest FILE), and correct their values "
      "from the original model's ",
      original, ":\n  [model.settings]", lines);
}

void fill_from(const Published& model, Mending& m) {
  const Outline file(m);
  const Config values = Config::parse(m.settings.is_gguf() ? model.gguf : model.config);
  std::vector<std::string> keys = values.keys();
  // In a config, only Mistral can have a window.
  const bool is_llama = !m.settings.is_gguf() && m.settings.architecture() == "llama";
  std::erase_if(keys, [&](const std::string& key) {
    return file.states(key) || (is_llama && key == "sliding_window");
  });
  std::vector<std::string> settings;
  for (const std::string& key : keys) {
    m.settings.supply(key, values);
    settings.push_back(concat(key, " = ", values.json(key)));
  }
  if (!settings.empty())
    m.notes.push_back(concat("takes from ", model.name, " what the file leaves out: ", sdk::join(settings)));
}

// GGUF has no keys for Llama 3's scaling, but a tensor of its factors.
void compute_llama3_factors(Mending& m) {
  StatedSettings& s = m.settings;
  const Value* type = s.find("rope.scaling.type");
  if (type == nullptr || type->text() != "llama3") return;
  const Outline file(m);
  const double head_size = s.number("attention.key_length").value_or(file.width() / file.heads());
  const std::optional<double> factor = s.number("rope.scaling.factor");
  if (!factor) refuse_missing(s.full_name("rope.scaling.factor"));
  if (!(head_size >= 2 && head_size <= Settings::kMaxSize)) return;
  const Llama3Scaling scaling{
      .factor = *factor, .original_tokens = s.number("rope.scaling.original_context_length").value_or(8192)};
  const std::vector<float> divisors =
      scaling.divisors({.base = static_cast<float>(file.base()), .width = static_cast<uint32_t>(head_size)});
  if (!file.has_tensor("rope_freqs.weight"))
    m.container.tensors.push_back(sdk::Tensor::from_floats("rope_freqs.weight", {divisors.size()}, divisors));
  for (const char* key : {"rope.scaling.type", "rope.scaling.factor", "rope.scaling.original_context_length"})
    s.erase(key);
  m.notes.emplace_back("computes rope_freqs.weight for Llama 3's scaling");
}

// Phi-4-mini turns a part of each head, and its factors tell how much.
void restore_rope_width(Mending& m) {
  const sdk::Tensor* factors = m.container.find_tensor("rope_factors_long.weight");
  if (factors == nullptr || m.settings.has("rope.dimension_count")) return;
  m.settings.set("rope.dimension_count", Value::of(static_cast<uint32_t>(2 * factors->value_count())));
  m.notes.emplace_back("takes rope.dimension_count from the factors of long RoPE");
}

void restore_in_apr(Mending& m, const Published* model) {
  const std::vector<Question> questions = questions_for(Outline(m), m.settings.architecture());
  if (model != nullptr) fill_from(*model, m);
  if (m.settings.is_gguf()) restore_rope_width(m);
  const std::string lines = open_questions(m, questions);
  // aprhost has written such a file with every setting that it knew of.
  const bool is_ours = m.container.metadata.find("aprhost.hashes") != nullptr;
  if (!lines.empty() && !is_ours) {
    ask_for("the apr tool has not kept all the settings that this model needs.",
            m.settings.is_gguf() ? "GGUF" : kConfigName, lines);
  }
  // The other dialect says "none" by saying nothing, which must not raise the question again.
  const auto has_answer = [](const Question& q) {
    return q.config_key != "rope_theta" && q.config_key != "rms_norm_eps";
  };
  if (std::ranges::any_of(questions, has_answer) || !m.notes.empty())
    m.container.metadata.set(kRestoredKey, Value::of_text("true"));
}

// A fine-tune may name its base only in the keys that come from its model card.
bool is_named_as(const Published& model, const sdk::Metadata& metadata) {
  constexpr std::string_view kNameKeys[] = {"general.name", "general.basename", "general.base_model.*"};
  return std::ranges::any_of(metadata, [&](const sdk::Metadata::Entry& entry) {
    if (!fits_any(entry.key, kNameKeys)) return false;
    const std::string name = sdk::lower_case(entry.value.text().value_or(""));
    return std::ranges::any_of(model.name_words,
                               [&](auto word) { return name.find(word) != std::string::npos; });
  });
}

void restore_window(Mending& m, const Published* model) {
  StatedSettings& s = m.settings;
  if (s.has("attention.sliding_window")) return;
  if (s.architecture() == "gemma3" && s.has("context_length") && !s.has("attention.sliding_window_pattern")) {
    s.set("attention.sliding_window", *s.find("context_length"));
    s.set("attention.sliding_window_pattern", Value::of(uint32_t{1}));
    m.notes.emplace_back("runs every layer without a window, since the file states none");
  }
  // Relatives that were trained further for a longer context have given up the window.
  if (model == nullptr || model->name_words.empty() || Outline(m).states("rope.scaling.type")) return;
  if (is_named_as(*model, m.container.metadata)) return fill_from(*model, m);
  m.notes.push_back(
      concat("has the sizes of ", model->name,
             " but not its name, and so runs without its sliding window; a manifest can supply ",
             "\"attention.sliding_window\" under [model.settings]"));
}

// What a GGUF file shows that its converter has lost, without showing the value.
std::vector<Question> gguf_questions(const Mending& m) {
  const Outline file(m);
  const StatedSettings& s = m.settings;
  // llama.cpp's converter wrote this key, and no base, when Qwen1.5 came out.
  if (file.family() == "qwen2" && s.has("use_parallel_residual"))
    return {{.gguf_key = "rope.freq_base", .gguf_value = "1000000.0"}};
  // mlx-lm's exporter looks for the base only where transformers 4 put it. Others write 2 for this version.
  const Value* version = m.container.metadata.find("general.quantization_version");
  if (file.family() == "llama" && version != nullptr && version->number() == 1)
    return {{.gguf_key = "rope.freq_base", .gguf_value = "500000.0"}};
  // Ollama's converter keeps YaRN's factor alone. Qwen's original length is at most the stated one.
  const Value* scaling = s.find("rope.scaling.type");
  if (file.family().starts_with("qwen") && scaling != nullptr && scaling->text() == "yarn" &&
      file.context() > 32768)
    return {{.gguf_key = "rope.scaling.original_context_length", .gguf_value = "32768"}};
  return {};
}

void restore_in_gguf(Mending& m, const Published* model) {
  const std::string lines = open_questions(m, gguf_questions(m));
  if (!lines.empty() && !m.container.tensors.empty())
    ask_for("the converter has dropped a setting that this model needs.", kConfigName, lines);
  restore_window(m, model);
  const Outline file(m);
  // llama.cpp's converter at first, ik_llama.cpp's for a time, and mlx-lm's have left out its scaling.
  if (model != nullptr && resembles_llama31(file.family(), file.base(), file.context())) fill_from(*model, m);
  // ik_llama.cpp's converter relies on this default, which llama.cpp has too.
  if (file.family() == "gemma4" && !m.settings.has("final_logit_softcapping")) {
    m.settings.set("final_logit_softcapping", Value::of(30.0F));
    m.notes.emplace_back("uses Gemma 4's soft cap of 30, which the file leaves out");
  }
}

bool came_from_apr(const sdk::Container& container) {
  return !container.tensors.empty() && container.metadata.find("apr.model_type") != nullptr &&
         container.metadata.find(kRestoredKey) == nullptr;
}

}  // namespace

void restore_dropped_settings(Mending& mending) {
  const bool is_apr = came_from_apr(mending.container);
  if (!is_apr && !mending.settings.is_gguf()) return;
  const Outline file(mending);
  const auto models = published_models();
  const auto found = std::ranges::find_if(models, [&](const Published& model) { return file.is(model); });
  const Published* model = found != models.end() ? &*found : nullptr;
  if (is_apr) {
    restore_in_apr(mending, model);
  } else {
    restore_in_gguf(mending, model);
  }
  if (mending.settings.is_gguf()) compute_llama3_factors(mending);
}

}  // namespace aprhost::model
