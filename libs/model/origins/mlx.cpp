// MLX saves a model's tensors as its own modules hold them, which is not always as transformers' do.
#include <algorithm>

#include "aprhost/sdk/error.hpp"
#include "libs/model/origins/origins.hpp"
#include "libs/model/views.hpp"

namespace aprhost::model {
namespace {

using sdk::concat;
using sdk::Tensor;

// [channels, taps, 1], where transformers has [channels, 1, taps].
bool is_mlx_convolution(const Tensor& tensor) {
  const sdk::Shape& shape = tensor.shape();
  return tensor.name().ends_with(".linear_attn.conv1d.weight") && shape.size() == 3 && shape[1] != 1 &&
         shape[2] == 1 && !tensor.type().is_quantized();
}

bool includes_the_one(const Tensor& tensor) {
  constexpr std::string_view kEndings[] = {".input_layernorm.weight", ".post_attention_layernorm.weight",
                                           "model.norm.weight", ".q_norm.weight", ".k_norm.weight"};
  return tensor.shape().size() == 1 && tensor.name().find("mtp.") == std::string::npos &&
         std::ranges::any_of(kEndings, [&](auto ending) { return tensor.name().ends_with(ending); });
}

std::string transformers_name(const std::string& name, bool is_multimodal) {
  constexpr std::string_view kText = "language_model.";
  constexpr std::string_view kBody = "language_model.model.";
  if (name.starts_with(kBody) && is_multimodal) return concat("model.", kText, name.substr(kBody.size()));
  return name.starts_with(kText) ? name.substr(kText.size()) : name;
}

// mlx-lm tells its own layout by the convolutions alone: other tools write "mlx" as the format without it.
void mend_mlx_qwen35(Mending& m) {
  if (std::ranges::none_of(m.container.tensors, is_mlx_convolution)) return;
  for (Tensor& tensor : m.container.tensors) {
    if (is_mlx_convolution(tensor)) tensor = copied(tensor, {tensor.shape()[0], 1, tensor.shape()[1]});
    if (includes_the_one(tensor)) tensor = with_values(tensor, [](float value) { return value - 1; });
    tensor = tensor.renamed(transformers_name(tensor.name(), m.settings.architecture() == "qwen3_5"));
  }
  m.notes.emplace_back(
      "reads MLX's layout, in which convolutions have their taps first and norms include the one");
}

// Each of gate, up and down is one tensor for all the experts of a layer.
void split_mlx_experts(Mending& m) {
  constexpr std::string_view kStacked = ".switch_mlp.";
  constexpr double kMaxExperts = 4096;  // Each becomes a tensor.
  const std::optional<double> expert_count =
      m.settings.number(m.settings.has("num_experts") ? "num_experts" : "num_local_experts");
  const auto is_stacked = [&](const Tensor& tensor) {
    return tensor.name().find(kStacked) != std::string::npos && tensor.shape().size() == 3 &&
           static_cast<double>(tensor.shape()[0]) == expert_count && expert_count <= kMaxExperts;
  };
  if (std::ranges::none_of(m.container.tensors, is_stacked)) return;
  std::vector<Tensor> tensors;
  for (const Tensor& tensor : m.container.tensors) {
    if (!is_stacked(tensor)) {
      tensors.push_back(tensor);
      continue;
    }
    const uint64_t rows = tensor.shape()[1];
    for (uint64_t expert = 0; expert < tensor.shape()[0]; ++expert) {
      std::string name = tensor.name();
      name.replace(name.find(kStacked), kStacked.size(), concat(".experts.", expert, '.'));
      tensors.push_back(slice(tensor, expert * rows, rows).renamed(std::move(name)));
    }
  }
  m.container.tensors = std::move(tensors);
  m.notes.emplace_back("reads MLX's layout, in which the experts of a layer are stacked");
}

// Its matrices are [outputs, inputs] there, as in every other family.
void mend_mlx_gpt2(Mending& m) {
  constexpr std::string_view kPrefix = "model.";
  if (m.container.metadata.text("format") != "mlx" || m.container.find_tensor("model.wte.weight") == nullptr)
    return;
  for (Tensor& tensor : m.container.tensors) {
    if (!tensor.name().starts_with(kPrefix)) continue;
    if (tensor.name().starts_with("model.h.") && tensor.shape().size() == 2) tensor = transposed(tensor);
    tensor = tensor.renamed(concat("transformer.", tensor.name().substr(kPrefix.size())));
  }
  m.notes.emplace_back("reads MLX's layout, in which the matrices of GPT-2 are transposed");
}

}  // namespace

void mend_mlx(Mending& mending) {
  const bool is_quantized = mending.settings.has("quantization");
  const size_t note_count = mending.notes.size();
  if (mending.settings.architecture().starts_with("qwen3_5")) mend_mlx_qwen35(mending);
  if (mending.settings.architecture() == "qwen3_moe") split_mlx_experts(mending);
  if (mending.settings.architecture() == "gpt2" && !is_quantized) mend_mlx_gpt2(mending);
  if (mending.notes.size() != note_count) mending.container.metadata.set("format", sdk::Value::of_text("pt"));
}

}  // namespace aprhost::model
