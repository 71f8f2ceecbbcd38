// The quantize stage: gives each matrix its type, and tells the user what became of the model.
#include <fnmatch.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "aprhost/sdk/plugin.hpp"
#include "aprhost/sdk/stage.hpp"
#include "aprhost/sdk/text.hpp"
#include "encode.hpp"
#include "mixes.hpp"
#include "plugins/stages/shared/notes.hpp"
#include "plugins/stages/shared/underflow.hpp"

namespace aprhost::quantize {
namespace {

using sdk::Status;

constexpr uint32_t kGgufQuantizationVersion = 2;

// PATTERN=TYPE
struct Override {
  Override(const std::string& text, std::span<const sdk::Tensor> tensors)
      : pattern(text.substr(0, text.rfind('='))), type(sdk::lower_case(text.substr(text.rfind('=') + 1))) {
    const std::vector<std::string_view> types = encodable_types();
    if (pattern == text || std::ranges::count(types, type) == 0) {
      sdk::fail(Status::kBadArgument, "'tensor' must be PATTERN=TYPE with one of ", sdk::join(types),
                ", not '", text, "'");
    }
    if (std::ranges::none_of(tensors, [&](const sdk::Tensor& tensor) { return matches(tensor); })) {
      sdk::fail(Status::kBadArgument, "no matrix that can be quantized is named like '", pattern, "'");
    }
  }

  bool matches(const sdk::Tensor& tensor) const {
    return is_quantizable(tensor) && ::fnmatch(pattern.c_str(), tensor.name().c_str(), 0) == 0;
  }

  std::string pattern;
  std::string type;
};

bool flag(const sdk::StageOptions& options, std::string_view name, bool otherwise) {
  const auto value = options.find(name);
  if (value && value != "true" && value != "false") {
    sdk::fail(Status::kBadArgument, "'", name, "' must be true or false, not '", *value, "'");
  }
  return value ? value == "true" : otherwise;
}

std::string summary(const Mix& mix, std::span<const sdk::Tensor> all) {
  std::map<std::string_view, size_t> counts;
  double bits = 0;
  double values = 0;
  for (const sdk::Tensor& tensor : all) {
    ++counts[tensor.type().name];
    bits += 8.0 * tensor.byte_count();
    values += tensor.value_count();
  }
  std::vector<std::string> parts;
  parts.reserve(counts.size());
  for (const auto& entry : counts) parts.push_back(sdk::concat(entry.second, ' ', entry.first));
  return sdk::concat(mix.name, ": ", std::round(100 * bits / std::max(values, 1.0)) / 100,
                     " bits per weight; tensors: ", sdk::join(parts));
}

// The last norm feeds the output matrix directly, and may stress a few columns tenfold, as GPT-2's does.
Importance importance_for(const sdk::Tensor& tensor, const ModelShape& model,
                          const sdk::Container& container) {
  if (!model.is_output(tensor)) return {};
  const sdk::Tensor* norm = container.find_tensor("output_norm.weight");
  const bool fits = norm != nullptr && norm->shape() == sdk::Shape{tensor.row_values()};
  return fits ? Importance(norm->decode()) : Importance();
}

struct Quantize {
  static constexpr std::string_view kDialect = sdk::kGgufDialect;
  static constexpr std::string_view kOptions[] = {"type", "tensor", "pure", "requantize"};

  static sdk::StageResult apply(sdk::Container container, const sdk::StageOptions& options) {
    const Mix& mix = Mix::named(options.require("type"));
    const bool pure = flag(options, "pure", false);
    const bool requantize = flag(options, "requantize", true);
    std::vector<Override> overrides;
    for (const std::string& text : options.all("tensor")) overrides.emplace_back(text, container.tensors);
    const ModelShape model = ModelShape::of(container.tensors);

    std::map<std::string, size_t> remarks;  // How many tensors each is about.
    for (sdk::Tensor& tensor : container.tensors) {
      if (!is_quantizable(tensor)) {
        // RoPE's factors are settings, and a huge one stands for a frequency of zero.
        if (tensor.shape().size() < 2 && tensor.type().decode != nullptr &&
            tensor.name() != "rope_freqs.weight") {
          sdk::with_subject(sdk::concat("tensor '", tensor.name(), "'"),
                            [&] { check_values(tensor.decode()); });
        }
        continue;
      }
      if (tensor.type().is_quantized() && !requantize) {
        ++remarks["already quantized, and left so"];
        continue;
      }
      std::string_view wanted = pure ? mix.type : wanted_type(mix, model, tensor);
      for (const Override& rule : overrides) {
        if (rule.matches(tensor)) wanted = rule.type;
      }
      const sdk::TensorType& type = fitting_type(wanted, tensor.row_values());
      if (&type != &tensor.type() && stages::underflows(tensor, type)) {
        ++remarks[sdk::concat(stages::kUnderflowRemark, type.name)];
        continue;
      }
      if (type.name != wanted) {
        ++remarks[sdk::concat(type.name, " in place of ", wanted, ", as a row of ", tensor.row_values(),
                              " is not a multiple of ", sdk::tensor_type(wanted).block_values)];
      }
      if (&type == &tensor.type()) continue;
      if (type.name != "f32") ++remarks["rounded, which cannot be undone"];
      if (tensor.type().is_quantized() && type.is_quantized()) {
        ++remarks["quantized a second time; starting from float weights would lose less"];
      }
      const Importance importance = importance_for(tensor, model, container);
      tensor =
          sdk::map_rows(tensor, type, [&type, importance](uint64_t, std::span<float> values, std::byte* out) {
            encode(type, values, importance, out);
          });
    }
    container.metadata.set("general.quantization_version", sdk::Value::of(kGgufQuantizationVersion));
    container.metadata.set("general.file_type", sdk::Value::of(mix.file_type));

    std::vector<std::string> notes = {summary(mix, container.tensors)};
    for (const auto& remark : remarks)
      notes.push_back(sdk::concat(stages::count_tensors(remark.second), ": ", remark.first));
    return {std::move(container), std::move(notes)};
  }
};

}  // namespace
}  // namespace aprhost::quantize

APRH_PLUGIN(APRH_STAGE_ID, aprhost::sdk::stage_api<aprhost::quantize::Quantize>())
