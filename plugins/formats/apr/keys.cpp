#include "plugins/formats/apr/keys.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <unordered_set>

#include "aprhost/sdk/boundary.hpp"
#include "aprhost/sdk/cursor.hpp"
#include "aprhost/sdk/entries.hpp"
#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/python_json.hpp"
#include "aprhost/sdk/text.hpp"
#include "plugins/formats/apr/apr.hpp"

namespace aprhost::formats::apr {
namespace {

using sdk::concat;
using sdk::fail;
using sdk::Json;
using sdk::Status;
using sdk::Value;

enum class Kind { kText, kCount, kReal, kFlag, kTexts, kReals, kIntegers };

struct Key {
  const char* apr;
  Kind kind;
  const char* gguf;              // For a setting, what follows "ARCHITECTURE.".
  const char* config = nullptr;  // Only a setting has a key in config.json.
  std::array<const char*, 3> other_spellings = {};
};

constexpr Key kKeys[] = {
    {"name", Kind::kText, "general.name"},
    {"description", Kind::kText, "general.description"},
    {"author", Kind::kText, "general.author"},
    {"license", Kind::kText, "general.license"},
    {"version", Kind::kText, "general.version"},
    {"hidden_size", Kind::kCount, "embedding_length", "hidden_size", {"hidden_dim", "d_model", "n_embd"}},
    {"num_layers", Kind::kCount, "block_count", "num_hidden_layers", {"n_layers", "n_layer"}},
    {"num_heads", Kind::kCount, "attention.head_count", "num_attention_heads", {"n_heads", "n_head"}},
    {"num_kv_heads", Kind::kCount, "attention.head_count_kv", "num_key_value_heads", {"n_kv_heads"}},
    {"vocab_size", Kind::kCount, "vocab_size", "vocab_size", {"n_vocab"}},
    {"intermediate_size",
     Kind::kCount,
     "feed_forward_length",
     "intermediate_size",
     {"ffn_dim", "intermediate_dim", "n_inner"}},
    {"max_position_embeddings",
     Kind::kCount,
     "context_length",
     "max_position_embeddings",
     {"max_seq_len", "context_length", "n_ctx"}},
    {"rope_theta", Kind::kReal, "rope.freq_base", "rope_theta"},
    {"rms_norm_eps",
     Kind::kReal,
     "attention.layer_norm_rms_epsilon",
     "rms_norm_eps",
     {"layer_norm_eps", "norm_eps"}},
    {"head_dim", Kind::kCount, "attention.key_length", "head_dim"},
    {"num_experts", Kind::kCount, "expert_count", "num_experts"},
    {"num_experts_per_tok", Kind::kCount, "expert_used_count", "num_experts_per_tok"},
    {"moe_intermediate_size", Kind::kCount, "expert_feed_forward_length", "moe_intermediate_size"},
    {"tokenizer.vocabulary", Kind::kTexts, "tokenizer.ggml.tokens"},
    {"tokenizer.merges", Kind::kTexts, "tokenizer.ggml.merges"},
    {"tokenizer.scores", Kind::kReals, "tokenizer.ggml.scores"},
    {"tokenizer.token_type", Kind::kIntegers, "tokenizer.ggml.token_type"},
    {"tokenizer.model", Kind::kText, "tokenizer.ggml.model"},
    {"tokenizer.pre_type", Kind::kText, "tokenizer.ggml.pre"},
    {"tokenizer.bos_token_id", Kind::kCount, "tokenizer.ggml.bos_token_id"},
    {"tokenizer.eos_token_id", Kind::kCount, "tokenizer.ggml.eos_token_id"},
    {"tokenizer.padding_token_id", Kind::kCount, "tokenizer.ggml.padding_token_id"},
    {"tokenizer.add_bos_token", Kind::kFlag, "tokenizer.ggml.add_bos_token"},
    // The later of these two counts.
    {"tokenizer.chat_template", Kind::kText, "tokenizer.chat_template"},
    {"chat_template", Kind::kText, "tokenizer.chat_template"},
};

// Upstream's typed keys, which come first and in this order.
constexpr const char* kOrder[] = {"model_type",
                                  "name",
                                  "description",
                                  "author",
                                  "license",
                                  "data_source",
                                  "data_license",
                                  "version",
                                  "source",
                                  "original_format",
                                  "created_at",
                                  "total_size",
                                  "param_count",
                                  "quantization",
                                  "sharding",
                                  "chat_template",
                                  "chat_format",
                                  "special_tokens",
                                  "architecture",
                                  "hf_architecture",
                                  "hf_model_type",
                                  "hidden_size",
                                  "num_layers",
                                  "num_heads",
                                  "num_kv_heads",
                                  "vocab_size",
                                  "intermediate_size",
                                  "max_position_embeddings",
                                  "rope_theta",
                                  "rope_type",
                                  "rms_norm_eps",
                                  "head_dim",
                                  "num_experts",
                                  "num_experts_per_tok",
                                  "moe_intermediate_size"};

// These follow from the rest. In particular, upstream's rope_type can be wrong, and the names decide.
constexpr const char* kDerived[] = {"architecture", "rope_type", kTiedKey, "tokenizer.vocab_size"};

constexpr uint64_t kMaxKeys = 4096;

const Json* find(const Json& object, const char* key) {
  const auto member = key != nullptr ? object.find(key) : object.end();
  return member == object.end() || member->is_null() ? nullptr : &*member;
}

std::vector<const char*> spellings(const Key& key) {
  return {key.apr, key.config, key.other_spellings[0], key.other_spellings[1], key.other_spellings[2]};
}

std::string gguf_key(const Key& key, const std::string& architecture) {
  if (key.config == nullptr) return key.gguf;
  const bool layer_norm = architecture == "gpt2" && std::string_view(key.apr) == "rms_norm_eps";
  return concat(architecture, '.', layer_norm ? "attention.layer_norm_epsilon" : key.gguf);
}

bool fits_count(const Json& json) { return json.is_number_unsigned() && json.get<uint64_t>() <= UINT32_MAX; }
bool fits_real(const Json& json) { return json.is_number() && std::abs(json.get<double>()) <= FLT_MAX; }

// Empty if the JSON is of another kind.
std::optional<Value> to_value(const Json& json, Kind kind) {
  const auto all = [&](auto fits) { return json.is_array() && std::all_of(json.begin(), json.end(), fits); };
  if (kind == Kind::kText && json.is_string()) return Value::of_text(json.get_ref<const std::string&>());
  if (kind == Kind::kCount && fits_count(json)) return Value::of(json.get<uint32_t>());
  if (kind == Kind::kReal && fits_real(json)) return Value::of(json.get<float>());
  if (kind == Kind::kFlag && json.is_boolean()) return Value::of(json.get<bool>());
  if (kind == Kind::kTexts && all(std::mem_fn(&Json::is_string))) {
    return Value::of_texts(json.get<std::vector<std::string>>());
  }
  if (kind == Kind::kReals && all(fits_real)) return Value::of_numbers(json.get<std::vector<float>>());
  if (kind == Kind::kIntegers && all(std::mem_fn(&Json::is_number_integer))) {
    return Value::of_numbers(json.get<std::vector<int32_t>>());
  }
  return std::nullopt;
}

// Null if the value is of another kind, as a setting that differs by layer is.
Json to_json(const Value& value, Kind kind) {
  if (kind == Kind::kText && value.text()) return *value.text();
  if (kind == Kind::kFlag && value.flag()) return *value.flag();
  if (kind == Kind::kCount && value.integer() >= 0 && value.integer() <= UINT32_MAX) {
    return static_cast<uint32_t>(*value.integer());
  }
  if (kind == Kind::kReal && value.number()) {  // JSON has no infinity and no NaN.
    return std::fmin(std::fmax(*value.number(), -FLT_MAX), FLT_MAX);
  }
  if (kind < Kind::kTexts || !value.is_array()) return nullptr;
  const Kind element = kind == Kind::kTexts ? Kind::kText : kind == Kind::kReals ? Kind::kReal : Kind::kCount;
  const Value borrowed(value.abi());
  Json::array_t elements;
  elements.reserve(value.size());
  for (uint64_t i = 0; i < value.size(); ++i) {
    if (elements.emplace_back(to_json(borrowed[i], element)).is_null()) return nullptr;
  }
  return elements;
}

std::optional<Value> read_key(const Json& keys, const Key& key) {
  std::optional<Value> found;
  const auto names = spellings(key);
  for (const char* name : names) {
    const Json* json = find(keys, name);
    if (json == nullptr) continue;
    std::optional<Value> value = to_value(*json, key.kind);
    if (!value) fail(Status::kMalformed, "metadata key '", name, "' has the wrong type or is out of range");
    if (found && *found != *value)
      fail(Status::kMalformed, "metadata key '", name, "' contradicts another spelling of it");
    found = std::move(value);
  }
  return found;
}

// Some checkpoints hold a class name.
std::string read_architecture(const Json& keys) {
  const std::optional<Value> name = read_key(keys, {"architecture", Kind::kText});
  const std::string architecture = sdk::lower_case(name ? *name->text() : "");
  return architecture.substr(0, architecture.find("forcausallm"));
}

const sdk::Tensor* find_embedding(const sdk::Container& container) {
  const auto found = std::ranges::find_if(container.tensors, is_embedding, &sdk::Tensor::name);
  return found == container.tensors.end() ? nullptr : &*found;
}

// What upstream's reader takes from the tensors when the keys are silent.
void add_settings_from_shapes(const sdk::Container& container, Json& config) {
  if (const sdk::Tensor* embedding = find_embedding(container)) config["vocab_size"] = embedding->row_count();
  const sdk::Tensor* query = container.find_tensor("blk.0.attn_q.weight");
  if (query == nullptr) query = container.find_tensor("model.layers.0.self_attn.q_proj.weight");
  const uint64_t heads = config.value("num_attention_heads", uint64_t{0});
  if (query != nullptr && heads != 0 && !config.contains("head_dim"))
    config["head_dim"] = query->row_count() / heads;
}

void read_settings(const Json& keys, sdk::Container& container) {
  const std::string architecture = read_architecture(keys);
  Json config = {{"model_type", architecture}};
  for (const Key& key : kKeys) {
    if (key.config == nullptr) continue;
    if (const std::optional<Value> value = read_key(keys, key))
      config[key.config] = to_json(*value, key.kind);
  }
  if (architecture.empty() && config.size() == 1) return;
  add_settings_from_shapes(container, config);

  if (container.dialect == sdk::kGgufDialect) {
    container.metadata.append("general.architecture", Value::of_text(architecture));
    for (const Key& key : kKeys) {
      const std::optional<Value> value = key.config != nullptr ? read_key(config, key) : std::nullopt;
      if (value) container.metadata.append(gguf_key(key, architecture), *value);
    }
    return;
  }
  config["tie_word_embeddings"] = container.find_tensor(kHeadName) == nullptr;
  if (architecture == "llama") {
    config["attention_bias"] = container.find_tensor("model.layers.0.self_attn.q_proj.bias") != nullptr;
    config["mlp_bias"] = container.find_tensor("model.layers.0.mlp.up_proj.bias") != nullptr;
  }
  container.assets.push_back(sdk::Asset::owned("config.json", config.dump(2)));
}

bool is_mapped(const std::string& name) {
  static const std::unordered_set<std::string_view> kNames = [] {
    std::unordered_set<std::string_view> names(std::begin(kDerived), std::end(kDerived));
    for (const Key& key : kKeys) {
      for (const char* spelling : spellings(key)) {
        if (spelling != nullptr) names.insert(spelling);
      }
    }
    return names;
  }();
  return kNames.contains(name);
}

// Python may save a count as 32768.0.
Json as_count(const Json& json) {
  const double number = json.is_number_float() ? json.get<double>() : -1;
  return number >= 0 && number <= UINT32_MAX && number == std::floor(number)
             ? Json(static_cast<uint32_t>(number))
             : json;
}

void write_settings(const sdk::Container& container, Json& keys) {
  const bool gguf = container.dialect == sdk::kGgufDialect;
  const Json config = gguf ? Json::object() : read_config(container);
  const std::string architecture = stated_architecture(container);
  keys["model_type"] = architecture.empty() ? "unknown" : architecture;
  if (architecture.empty()) return;

  keys["architecture"] = architecture;
  for (const Key& key : kKeys) {
    if (key.config == nullptr) continue;
    std::optional<Value> value;
    if (const Value* stated = container.metadata.find(gguf_key(key, architecture));
        gguf && stated != nullptr) {
      value = *stated;
    }
    for (const char* name : spellings(key)) {
      if (const Json* json = find(config, name); json != nullptr && !value)
        value = to_value(as_count(*json), key.kind);
    }
    if (Json json = value ? to_json(*value, key.kind) : Json(); !json.is_null())
      keys[key.apr] = std::move(json);
  }
  if (const sdk::Tensor* embedding = find_embedding(container)) keys["vocab_size"] = embedding->row_count();
  if (architecture == "llama" || architecture == "mistral" || architecture == "qwen2" ||
      architecture == "qwen3") {
    // Upstream's defaults for these need not be the dialects' own.
    keys.emplace("rope_theta", 10000.0);
    keys.emplace("rms_norm_eps", 1e-6F);
    keys["rope_type"] = gguf && architecture == "llama" ? 0 : 2;
  }
}

}  // namespace

Json read_config(const sdk::Container& container) {
  const sdk::Asset* asset = container.find_asset("config.json");
  if (asset == nullptr) return Json::object();
  Json config = sdk::with_subject(asset->name, [&] { return sdk::parse_python_json(asset->content); });
  if (!config.is_object()) fail(Status::kMalformed, "config.json: expected a JSON object");
  // Newer writers keep the RoPE base one level down.
  if (const Json* rope = find(config, "rope_parameters");
      rope != nullptr && find(*rope, "rope_theta") != nullptr) {
    Json base = rope->at("rope_theta");
    config["rope_theta"] = std::move(base);
  }
  return config;
}

std::string stated_architecture(const sdk::Container& container) {
  if (container.dialect == sdk::kGgufDialect)
    return std::string(container.metadata.text("general.architecture").value_or(""));
  const Json type = read_config(container).value("model_type", Json());
  return type.is_string() ? type.get<std::string>() : "";
}

bool has_own_key(std::string_view gguf_setting) {
  return std::ranges::any_of(kKeys, [&](const Key& key) { return key.gguf == gguf_setting; });
}

sdk::Container from_keys(const Json& keys, std::vector<sdk::Tensor> tensors) {
  if (!keys.is_object()) fail(Status::kMalformed, "the metadata is not a JSON object");
  sdk::require_at_most("metadata keys", keys.size(), kMaxKeys);
  const bool gguf = tensors.empty() || std::ranges::any_of(tensors, [](const sdk::Tensor& tensor) {
                      return tensor.name().starts_with("blk.") || tensor.name() == "token_embd.weight";
                    });
  sdk::Container container{.dialect = std::string(gguf ? sdk::kGgufDialect : sdk::kHuggingFaceDialect),
                           .tensors = std::move(tensors)};
  read_settings(keys, container);
  for (const Key& key : kKeys) {
    if (key.config != nullptr) continue;
    if (std::optional<Value> value = read_key(keys, key)) container.metadata.set(key.gguf, *std::move(value));
  }
  for (const auto& item : keys.items()) {
    if (item.value().is_null() || is_mapped(item.key())) continue;
    if (item.key().starts_with(sdk::kEntryPrefix) && item.value().is_string()) {
      container.metadata.set(item.key(), Value::of_text(item.value().get_ref<const std::string&>()));
    } else {
      container.metadata.set(concat(kKeptPrefix, item.key()), Value::of_text(item.value().dump()));
    }
  }
  return container;
}

Json to_keys(const sdk::Container& container, bool tied) {
  uint64_t byte_count = 0;
  uint64_t value_count = 0;
  for (const sdk::Tensor& tensor : container.tensors) {
    byte_count += tensor.byte_count();
    value_count += tensor.value_count();
  }
  Json keys = {{"license", nullptr},
               {"data_source", nullptr},
               {"data_license", nullptr},
               {"total_size", byte_count},
               {"param_count", value_count}};
  write_settings(container, keys);
  if (tied) keys[kTiedKey] = true;
  for (const Key& key : kKeys) {
    const Value* value = key.config == nullptr ? container.metadata.find(key.gguf) : nullptr;
    if (Json json = value != nullptr ? to_json(*value, key.kind) : Json(); !json.is_null())
      keys[key.apr] = std::move(json);
  }
  if (const Json* vocabulary = find(keys, "tokenizer.vocabulary")) {
    const size_t size = vocabulary->size();
    keys["tokenizer.vocab_size"] = size;
    const Json* model = find(keys, "tokenizer.model");
    if (model != nullptr && (*model == "gpt2" || *model == "llama")) keys["tokenizer.model_type"] = "BPE";
  }
  for (const sdk::Metadata::Entry& entry : container.metadata) {
    if (!entry.key.starts_with(kKeptPrefix) || !entry.value.text()) continue;
    const std::string name = entry.key.substr(kKeptPrefix.size());
    if (!is_mapped(name))
      keys[name] = sdk::with_subject(entry.key, [&] { return sdk::parse_json(*entry.value.text()); });
  }

  Json ordered = Json::object();
  for (const char* name : kOrder) {
    if (keys.contains(name)) ordered[name] = std::move(keys[name]);
  }
  for (const auto& item : keys.items()) {
    if (!ordered.contains(item.key())) ordered[item.key()] = std::move(item.value());
  }
  return ordered;
}

}  // namespace aprhost::formats::apr
