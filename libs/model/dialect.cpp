#include "libs/model/dialect.hpp"

#include <algorithm>
#include <charconv>
#include <map>

#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/json.hpp"
#include "libs/model/views.hpp"

namespace aprhost::model {
namespace {

using sdk::Json;
using sdk::Tensor;
using sdk::Value;

constexpr const char* kConfigName = "config.json";

std::string_view module_of(const Tensor& weight) {
  return std::string_view(weight.name()).substr(0, weight.name().rfind('.'));
}

bool gguf_interleaves(const Tensor& weight, const Architecture& architecture) {
  const std::string_view module = module_of(weight);
  return architecture.gguf_interleaves && (module.ends_with(".attn_q") || module.ends_with(".attn_k"));
}

// Blocks run along the inputs, so a quantized matrix is [outputs, inputs] in every dialect.
bool huggingface_transposes(const Tensor& weight, const Architecture& architecture) {
  return weight.shape().size() == 2 && !weight.type().is_quantized() &&
         std::ranges::any_of(architecture.modules, [&](const ModuleName& names) {
           return names.transposed && translate(module_of(weight), names.neutral, names.neutral);
         });
}

sdk::Metadata gguf_settings(const Settings& settings) {
  const Architecture& architecture = *settings.architecture;
  sdk::Metadata metadata;
  metadata.append("general.architecture", Value::of_text(architecture.name));
  const auto add = [&](std::string_view key, auto number) {
    metadata.append(sdk::concat(architecture.name, '.', key), Value::of(number));
  };
  for (const SizeKey& size : gguf_size_keys()) add(size.key, settings.*size.size);
  add("attention.value_length", settings.head_size);
  add(architecture.layer_norm ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon",
      settings.epsilon);
  if (!architecture.learned_positions) {
    add("rope.freq_base", settings.rope_base);
    add("rope.dimension_count", settings.head_size);
  }
  return metadata;
}

// 1e-05 and not 9.999999747e-06, where both give the same float.
double shortest(float value) {
  char digits[32];
  double wide = value;
  std::from_chars(digits, std::to_chars(digits, std::end(digits), value).ptr, wide);
  return static_cast<float>(wide) == value ? wide : value;
}

std::string huggingface_settings(const Settings& settings, bool tied) {
  const Architecture& architecture = *settings.architecture;
  Json config = {{"architectures", Json::array({architecture.class_name})},
                 {"model_type", architecture.name}};
  for (const SizeKey& size : architecture.size_keys) config[std::string(size.key)] = settings.*size.size;
  config[std::string(architecture.epsilon_key)] = shortest(settings.epsilon);
  config[std::string(architecture.activation_key)] = architecture.activations.front();
  // Every version of transformers reads the base here.
  if (!architecture.learned_positions) config["rope_theta"] = shortest(settings.rope_base);
  if (architecture.configurable_biases) {
    config["attention_bias"] = settings.qkv_bias;
    config["mlp_bias"] = settings.feed_forward_bias;
  }
  config["tie_word_embeddings"] = tied;
  return config.dump(2) + '\n';
}

// By type, how many of the matrices' values have it.
std::map<std::string_view, uint64_t> matrix_types(const sdk::Container& container) {
  std::map<std::string_view, uint64_t> values;
  for (const Tensor& tensor : container.tensors) {
    if (tensor.shape().size() == 2) values[tensor.type().name] += tensor.value_count();
  }
  return values;
}

void state_file_type(sdk::Container& container) {
  static const std::map<std::string_view, uint32_t> kFileTypes = {
      {"f32", 0},   {"f16", 1},   {"q4_0", 2},    {"q4_1", 3},    {"q8_0", 7},
      {"q5_0", 8},  {"q5_1", 9},  {"q2_k", 10},   {"q3_k", 12},   {"q4_k", 15},
      {"q5_k", 17}, {"q6_k", 18}, {"iq4_nl", 25}, {"iq4_xs", 30}, {"bf16", 32}};
  const auto types = matrix_types(container);
  const auto most = std::ranges::max_element(types, {}, [](const auto& type) { return type.second; });
  if (most == types.end() || !kFileTypes.contains(most->first))
    return container.metadata.erase("general.file_type");
  container.metadata.set("general.file_type", Value::of(kFileTypes.at(most->first)));
  if (sdk::tensor_type(most->first).is_quantized()) {
    container.metadata.set("general.quantization_version", Value::of(uint32_t{2}));
  }
}

// transformers casts every weight to this type when it loads them, so mixed ones need the widest.
void state_dtype(sdk::Container& container) {
  const auto asset = std::ranges::find(container.assets, kConfigName, &sdk::Asset::name);
  if (asset == container.assets.end()) return;
  const auto types = matrix_types(container);
  const std::string_view only = types.size() == 1 ? types.begin()->first : "";
  const char* dtype = only == "f16" ? "float16" : only == "bf16" ? "bfloat16" : "float32";

  const Json before = sdk::with_subject(kConfigName, [&] { return sdk::parse_json(asset->content); });
  if (!before.is_object()) sdk::fail(sdk::Status::kMalformed, kConfigName, ": expected a JSON object");
  Json config = before;
  if (config.contains("dtype")) config["dtype"] = dtype;
  if (config.contains("torch_dtype") || !config.contains("dtype")) config["torch_dtype"] = dtype;
  if (config != before) *asset = sdk::Asset::owned(kConfigName, config.dump(2) + '\n');
}

}  // namespace

Tensor from_neutral(const Tensor& weight, std::string_view dialect, const Settings& settings) {
  const Architecture& architecture = *settings.architecture;
  if (dialect == sdk::kGgufDialect) {
    return gguf_interleaves(weight, architecture)
               ? with_pairing(weight, settings.head_size, Pairing::kNeighbours)
               : weight;
  }
  return (huggingface_transposes(weight, architecture) ? transposed(weight) : weight)
      .renamed(dialect_name(weight.name(), dialect, architecture));
}

sdk::Container to_dialect(const Network& network, std::string_view dialect) {
  sdk::Container container{.dialect = std::string(dialect)};
  for (const Tensor& weight : network.weights) {
    container.tensors.push_back(from_neutral(weight, dialect, network.settings));
  }
  if (dialect == sdk::kGgufDialect) {
    container.metadata = gguf_settings(network.settings);
  } else {
    const bool tied = std::ranges::count(network.weights, "output.weight", &Tensor::name) == 0;
    container.assets.push_back(sdk::Asset::owned(kConfigName, huggingface_settings(network.settings, tied)));
  }
  state_weight_type(container);
  return container;
}

std::vector<std::string> describe_layout_change(const Network& network) {
  const auto count = [&](auto test) {
    return std::ranges::count_if(
        network.weights, [&](const Tensor& weight) { return test(weight, *network.settings.architecture); });
  };
  std::vector<std::string> lines;
  if (const auto n = count(gguf_interleaves))
    lines.push_back(sdk::concat("reorders the rows of ", n, " Q and K tensors"));
  if (const auto n = count(huggingface_transposes))
    lines.push_back(sdk::concat("transposes ", n, " float matrices"));
  return lines;
}

void state_weight_type(sdk::Container& container) {
  container.dialect == sdk::kGgufDialect ? state_file_type(container) : state_dtype(container);
}

}  // namespace aprhost::model
