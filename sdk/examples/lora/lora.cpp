// A stage: merges a LoRA adapter that PEFT has saved, so that each weight W becomes W + scale * B A. The
// tokenizer and the chat templates that were saved with the adapter take the place of the model's.
//
//   aprhost convert MODEL merged.gguf --stage lora:adapter=FOLDER
#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>

#include "aprhost/sdk/cursor.hpp"
#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/mapped_file.hpp"
#include "aprhost/sdk/model_files.hpp"
#include "aprhost/sdk/plugin.hpp"
#include "aprhost/sdk/python_json.hpp"
#include "aprhost/sdk/stage.hpp"
#include "aprhost/sdk/text.hpp"

namespace {

namespace sdk = aprhost::sdk;
using sdk::Json;
using sdk::Status;
using sdk::Tensor;

// Calls `parse` on the mapped file, and names the file in any error.
template <class Parse>
auto read_file(const std::string& path, Parse parse) {
  const auto file = sdk::MappedFile::open(path);
  try {
    return sdk::with_subject(path, [&] { return parse(file); });
  } catch (const Json::exception& error) {
    sdk::fail(Status::kMalformed, path, ": ", error.what());
  }
}

struct Settings {
  double alpha;
  bool rank_stabilized;
  bool transposed;  // The model's weights are [inputs, outputs], as GPT-2's are.
};

// A variant that computes something else is refused: merging it as plain LoRA would give a wrong model.
Settings parse_settings(const std::shared_ptr<const sdk::MappedFile>& file) {
  const Json json = sdk::parse_json(file->content());
  if (json.at("peft_type") != "LORA") sdk::fail(Status::kCannotLoad, "its peft_type is not LORA");
  for (const char* key : {"alora_invocation_tokens", "alpha_pattern", "arrow_config", "layer_replication",
                          "target_parameters", "use_bdlora", "use_dora", "use_qalora"}) {
    const Json value = json.value(key, Json());
    if (!value.empty() && value != false) sdk::fail(Status::kCannotLoad, "'", key, "' is not supported");
  }
  // The other ways of starting, such as PiSSA, also change the model's own weights.
  const Json start = json.value("init_lora_weights", Json(true));
  if (!start.is_boolean() && start != "gaussian" && start != "eva" && start != "orthogonal")
    sdk::fail(Status::kCannotLoad, "init_lora_weights = ", start.dump(), " is not supported");
  return {json.at("lora_alpha").get<double>(), json.value("use_rslora", false),
          json.value("fan_in_fan_out", false)};
}

std::map<std::string, Tensor> parse_safetensors(const std::shared_ptr<const sdk::MappedFile>& file) {
  sdk::Cursor cursor(file->content());
  const Json table = sdk::parse_json(cursor.take(cursor.read<uint64_t>()));
  std::map<std::string, Tensor> tensors;
  for (const auto& item : table.items()) {
    if (item.key() == "__metadata__") continue;
    const Json& entry = item.value();
    const uint64_t offset = std::min(entry.at("data_offsets").at(0).get<uint64_t>(), file->size());
    const auto& type = sdk::tensor_type(sdk::lower_case(entry.at("dtype").get<std::string>()));
    tensors.emplace(item.key(), Tensor::mapped(item.key(), type, entry.at("shape").get<sdk::Shape>(), file,
                                               cursor.offset() + offset));
  }
  return tensors;
}

// Some checkpoints leave out the first part of every name, as GPT-2's does with "transformer.".
Tensor& weight_of(sdk::Container& model, const std::string& module) {
  for (const std::string& name : {module, module.substr(module.find('.') + 1)}) {
    const auto weight = std::ranges::find(model.tensors, name + ".weight", &Tensor::name);
    if (weight != model.tensors.end()) return *weight;
  }
  sdk::fail(Status::kCheckFailed, "the adapter changes '", module, "', which the model lacks");
}

// a: [rank, inputs], b: [outputs, rank]. Rows are computed only when the host reads them.
Tensor merged(const Tensor& weight, const Tensor& a, const Tensor& b, const Settings& settings) {
  const uint64_t rank = a.row_count(), inputs = a.row_values(), outputs = b.row_count();
  if (weight.type().is_quantized())
    sdk::fail(Status::kCannotLoad, "'", weight.name(), "' is quantized; put --stage cast:type=f32 first");
  if (b.row_values() != rank ||
      weight.shape() != (settings.transposed ? sdk::Shape{inputs, outputs} : sdk::Shape{outputs, inputs}))
    sdk::fail(Status::kCheckFailed, "the adapter does not fit '", weight.name(), "' ",
              sdk::to_string(weight.shape()));
  const double scale = settings.alpha / (settings.rank_stabilized ? std::sqrt(rank) : rank);

  // W[row] += sum over r of left[row, r] * right[r]
  std::vector<float> left = b.decode(), right = a.decode();
  if (settings.transposed) {
    const std::vector<float> a_values = right, b_values = left;
    left.resize(inputs * rank);
    right.resize(rank * outputs);
    for (size_t i = 0; i < left.size(); ++i) left[i] = a_values[i % rank * inputs + i / rank];
    for (size_t i = 0; i < right.size(); ++i) right[i] = b_values[i % outputs * rank + i / outputs];
  }
  const auto add = [left, right, rank, scale, width = weight.row_values(), &type = weight.type()](
                       uint64_t row, std::span<float> values, std::byte* out) {
    for (size_t start = 0; start < values.size(); start += width, ++row) {
      std::vector<double> sums(width);
      for (size_t r = 0; r < rank; ++r) {
        for (size_t i = 0; i < width; ++i) sums[i] += double{left[row * rank + r]} * right[r * width + i];
      }
      for (size_t i = 0; i < width; ++i) values[start + i] += scale * sums[i];
    }
    sdk::store_floats(type, values, out);
  };
  return sdk::map_rows(weight, weight.type(), add);
}

constexpr std::string_view kTokenizerConfig = "tokenizer_config.json";

bool is_template_file(std::string_view name) { return name.find("chat_template") != std::string_view::npos; }

Json tokenizer_config(const sdk::Container& files) {
  const sdk::Asset* file = files.find_asset(kTokenizerConfig);
  if (file == nullptr) return Json::object();
  Json config = sdk::with_subject(file->name, [&] { return sdk::parse_python_json(file->content); });
  if (!config.is_object()) sdk::fail(Status::kMalformed, file->name, " is not a JSON object");
  return config;
}

sdk::Container read_tokenizer_files(const std::filesystem::path& folder) {
  sdk::Container files;
  for (const std::string subfolder : {"", sdk::kChatTemplateFolder.data()}) {
    std::error_code absent;
    for (const auto& entry : std::filesystem::directory_iterator(folder / subfolder, absent)) {
      const std::string name = subfolder + entry.path().filename().string();
      if (!sdk::is_tokenizer_file(name)) continue;
      const auto file = sdk::MappedFile::open(entry.path());
      files.assets.push_back({name, file->content(), file});
    }
  }
  std::ranges::sort(files.assets, {}, &sdk::Asset::name);
  return files;
}

// The adapter was trained with these. Any of the model's files that would outrank them must go.
void take_tokenizer_files(const sdk::Container& adapter, sdk::Container& model) {
  const auto has = [&](auto test) { return std::ranges::any_of(adapter.assets, test, &sdk::Asset::name); };
  const Json own_template = tokenizer_config(model).value("chat_template", Json());
  Json config = tokenizer_config(adapter);
  const bool has_template = has(is_template_file) || !config.value("chat_template", Json()).is_null();
  const bool has_vocabulary = has(sdk::is_vocabulary_file);
  std::erase_if(model.assets, [&](const sdk::Asset& own) {
    if (is_template_file(own.name)) return has_template;
    return adapter.find_asset(own.name) != nullptr ||
           (has_vocabulary && sdk::is_tokenizer_file(own.name) && own.name != kTokenizerConfig);
  });
  for (sdk::Asset file : adapter.assets) {
    if (file.name == kTokenizerConfig && !has_template && !own_template.is_null()) {
      config["chat_template"] = own_template;
      file = sdk::Asset::owned(file.name, config.dump(2));
    }
    model.assets.push_back(std::move(file));
  }
}

struct Lora {
  // The host renames and reorders the tensors of a GGUF file for us, and back.
  static constexpr std::string_view kDialect = sdk::kHuggingFaceDialect;
  static constexpr std::string_view kOptions[] = {"adapter"};

  static sdk::StageResult apply(sdk::Container model, const sdk::StageOptions& options) {
    constexpr std::string_view kPrefix = "base_model.model.", kA = ".lora_A.weight", kB = ".lora_B.weight";
    const std::string folder = options.require("adapter");
    const Settings settings = read_file(folder + "/adapter_config.json", parse_settings);
    std::map<std::string, Tensor> adapter =
        read_file(folder + "/adapter_model.safetensors", parse_safetensors);
    size_t count = 0;
    for (; !adapter.empty(); ++count) {
      const auto a = adapter.extract(adapter.begin());
      const std::string stem = a.key().substr(0, a.key().rfind(kA));
      const auto b = adapter.extract(sdk::concat(stem, kB));
      if (!b || !stem.starts_with(kPrefix))
        sdk::fail(Status::kCannotLoad, "the adapter's '", a.key(), "' is not half of a LoRA pair");
      Tensor& weight = weight_of(model, stem.substr(kPrefix.size()));
      weight = merged(weight, a.mapped(), b.mapped(), settings);
    }
    if (count == 0) sdk::fail(Status::kMalformed, folder, ": the adapter has no tensors");
    std::vector<std::string> notes = {
        sdk::concat("merges the adapter into ", count, " weights, rounded to their own types")};
    const sdk::Container files = read_tokenizer_files(folder);
    sdk::with_subject(folder, [&] { take_tokenizer_files(files, model); });
    for (const sdk::Asset& file : files.assets) notes.push_back("takes the adapter's " + file.name);
    return {std::move(model), std::move(notes)};
  }
};

}  // namespace

APRH_PLUGIN(APRH_STAGE_ID, sdk::stage_api<Lora>())
