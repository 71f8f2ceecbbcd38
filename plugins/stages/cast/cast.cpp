// Stores tensors as f32, f16 or bf16.
#include <fnmatch.h>

#include <algorithm>
#include <map>
#include <set>

#include "aprhost/sdk/plugin.hpp"
#include "aprhost/sdk/stage.hpp"
#include "aprhost/sdk/text.hpp"
#include "plugins/stages/shared/notes.hpp"
#include "plugins/stages/shared/underflow.hpp"

namespace aprhost {
namespace {

using sdk::Status;

bool matches(const std::string& pattern, const sdk::Tensor& tensor) {
  return ::fnmatch(pattern.c_str(), tensor.name().c_str(), 0) == 0;
}

std::string_view loss(const sdk::TensorType& from, const sdk::TensorType& to) {
  if (to.name == "f32") return "the values stay the same";
  if (to.name == "bf16") return "the values are rounded to 8 significant bits";
  return from.name == "bf16" ? "values below 2^-17 are rounded"
                             : "the values are rounded to 11 significant bits";
}

// Which tensors the options choose.
class Choice {
 public:
  Choice(const sdk::Container& container, const sdk::StageOptions& options)
      : patterns_(options.all("tensors")),
        from_(options.find("from").value_or("all")),
        gguf_(container.dialect == sdk::kGgufDialect) {
    if (from_ != "all" && from_ != "quantized" && from_ != "float") {
      sdk::fail(Status::kBadArgument, "'from' must be all, quantized or float, not '", from_, "'");
    }
    for (const std::string& pattern : patterns_) {
      if (std::ranges::none_of(container.tensors, std::bind_front(matches, pattern))) {
        sdk::fail(Status::kBadArgument, "no tensor is named like '", pattern, "'");
      }
    }
  }

  bool includes(const sdk::Tensor& tensor, const sdk::TensorType& target) const {
    const bool quantized = tensor.type().is_quantized();
    if (from_ == (quantized ? "float" : "quantized")) return false;
    if (!patterns_.empty()) {
      return std::ranges::any_of(patterns_,
                                 [&](const std::string& pattern) { return matches(pattern, tensor); });
    }
    // Integers are not weights, and GGUF's readers need vectors and convolutions in f32.
    const bool is_small = tensor.shape().size() < 2 || tensor.name().ends_with("conv1d.weight");
    const bool stays_wide = gguf_ && is_small && target.name != "f32";
    return (quantized || tensor.type().decode != nullptr) && !stays_wide;
  }

 private:
  std::vector<std::string> patterns_;
  std::string from_;
  bool gguf_;
};

// GGUF's general.file_type names the type of the matrices. It goes if they now differ.
void update_file_type(sdk::Container& container) {
  std::set<std::string_view> types;
  for (const sdk::Tensor& tensor : container.tensors) {
    if (tensor.shape().size() >= 2 && !tensor.name().ends_with("conv1d.weight"))
      types.insert(tensor.type().name);
  }
  const std::map<std::string_view, uint32_t> numbers = {{"f32", 0}, {"f16", 1}, {"bf16", 32}};
  if (types.size() == 1 && numbers.contains(*types.begin())) {
    container.metadata.set("general.file_type", sdk::Value::of(numbers.at(*types.begin())));
  } else {
    container.metadata.erase("general.file_type");
  }
}

struct Cast {
  static constexpr std::string_view kDialect = "";
  static constexpr std::string_view kOptions[] = {"type", "tensors", "from"};

  static sdk::StageResult apply(sdk::Container container, const sdk::StageOptions& options) {
    const std::string name = sdk::lower_case(options.find("type").value_or("f32"));
    if (name != "f32" && name != "f16" && name != "bf16") {
      sdk::fail(Status::kBadArgument, "'type' must be f32, f16 or bf16, not '", name, "'");
    }
    const sdk::TensorType& type = sdk::tensor_type(name);
    const Choice choice(container, options);

    std::map<std::string_view, size_t> changed;  // By the type that they had.
    size_t underflow_count = 0;
    for (sdk::Tensor& tensor : container.tensors) {
      if (&tensor.type() == &type || !choice.includes(tensor, type)) continue;
      if (stages::underflows(tensor, type)) {
        ++underflow_count;
        continue;
      }
      ++changed[tensor.type().name];
      tensor = sdk::map_rows(tensor, type, [&type](uint64_t, std::span<float> values, std::byte* out) {
        sdk::store_floats(type, values, out);
      });
    }
    if (!changed.empty() && container.dialect == sdk::kGgufDialect) update_file_type(container);

    sdk::StageResult result{std::move(container)};
    for (const auto& entry : changed) {
      result.notes.push_back(sdk::concat(stages::count_tensors(entry.second), " from ", entry.first, " to ",
                                         name, ": ", loss(sdk::tensor_type(entry.first), type)));
    }
    if (underflow_count != 0)
      result.notes.push_back(
          sdk::concat(stages::count_tensors(underflow_count), ": ", stages::kUnderflowRemark, name));
    return result;
  }
};

}  // namespace
}  // namespace aprhost

APRH_PLUGIN(APRH_STAGE_ID, aprhost::sdk::stage_api<aprhost::Cast>())
