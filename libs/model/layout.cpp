#include "libs/model/layout.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "aprhost/sdk/error.hpp"
#include "libs/model/keys.hpp"
#include "libs/model/views.hpp"

namespace aprhost::model {
namespace {

using sdk::Tensor;

constexpr std::string_view kDraftingLayers = "the layers that predict further tokens";

// By the first part of a Hugging Face name.
constexpr std::pair<std::string_view, std::string_view> kOtherParts[] = {
    {"vision_tower.", "the vision encoder"},
    {"multi_modal_projector.", "the vision encoder"},
    {"embed_vision.", "the vision encoder"},
    {"vision_embedder.", "the vision encoder"},
    {"visual.", "the vision encoder"},
    {"audio_tower.", "the audio encoder"},
    {"embed_audio.", "the audio encoder"},
    {"v_head.", "the value head from training"},
    {"mtp.", kDraftingLayers}};

// Ollama keeps in one GGUF what llama.cpp keeps in a second file.
constexpr std::pair<std::string_view, std::string_view> kOtherGgufParts[] = {
    {"v.", "the vision encoder"},
    {"mm.", "the vision encoder"},
    {"model.vision_tower.", "the vision encoder"},
    {"a.", "the audio encoder"},
    {"mtp.", kDraftingLayers}};

// A multimodal checkpoint has its text model under "language_model.", before or after the usual prefix and
// sometimes repeatedly. torch.compile, data-parallel training and PEFT each wrap the whole model.
std::string_view without_prefixes(std::string_view name, const Architecture& architecture) {
  const std::string_view prefixes[] = {architecture.prefix, "language_model.", "_orig_mod.", "module.",
                                       "base_model."};
  for (size_t size = 0; size != name.size();) {
    size = name.size();
    for (const std::string_view prefix : prefixes) {
      if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
    }
  }
  return name;
}

struct Renaming {
  std::string name;
  Layout layout;
};

// A later row outranks an earlier one, so that a family can give a neutral name to another module.
std::optional<Renaming> rename(std::string_view name, const Architecture& architecture,
                               std::string_view ModuleName::*from, std::string_view ModuleName::*to) {
  const size_t dot = std::min(name.rfind('.'), name.size());
  for (auto row = architecture.modules.rbegin(); row != architecture.modules.rend(); ++row) {
    if (auto whole = translate(name, (*row).*from, (*row).*to))
      return Renaming{*std::move(whole), row->layout};
    if (const auto module = translate(name.substr(0, dot), (*row).*from, (*row).*to))
      return Renaming{sdk::concat(*module, name.substr(dot)), row->layout};
  }
  return std::nullopt;
}

// Blocks run along the inputs, so those of a quantized matrix have the neutral order in every dialect.
Layout for_tensor(Layout layout, const Tensor& tensor) {
  const bool moves_inputs = layout == Layout::kTransposed || layout == Layout::kValueColumns;
  return moves_inputs && (tensor.type().is_quantized() || tensor.name().ends_with(".bias")) ? Layout::kSame
                                                                                            : layout;
}

Layout layout_of(const Tensor& weight, const Architecture& architecture) {
  const auto row = rename(weight.name(), architecture, &ModuleName::neutral, &ModuleName::huggingface);
  return row ? for_tensor(row->layout, weight) : Layout::kSame;
}

bool gguf_interleaves(const Tensor& weight, const Architecture& architecture) {
  const std::string_view module = std::string_view(weight.name()).substr(0, weight.name().rfind('.'));
  return architecture.gguf_interleaves && (module.ends_with(".attn_q") || module.ends_with(".attn_k"));
}

// The value heads, as Hugging Face orders them or else as the neutral form does.
HeadGrid value_heads(const Settings& s, uint64_t head_size, bool by_key_head) {
  const uint64_t repeats = s.delta_value_heads / s.delta_key_heads;
  return by_key_head ? HeadGrid{s.delta_key_heads, repeats, head_size}
                     : HeadGrid{repeats, s.delta_key_heads, head_size};
}

Tensor reorder_value_rows(const Tensor& tensor, const Settings& s, bool by_key_head) {
  const bool one_each = !tensor.shape().empty() && tensor.shape()[0] == s.delta_value_heads;
  return with_output_heads_transposed(tensor, value_heads(s, one_each ? 1 : s.delta_value_size, by_key_head));
}

Tensor from_layout(const Tensor& tensor, Layout layout, const Settings& s) {
  switch (layout) {
    case Layout::kSame: break;
    case Layout::kTransposed: return transposed(tensor);
    case Layout::kLessOne: return with_values(tensor, [](float value) { return value + 1; });
    case Layout::kValueRows: return reorder_value_rows(tensor, s, true);
    case Layout::kValueColumns:
      return with_input_heads_transposed(tensor, value_heads(s, s.delta_value_size, true));
    case Layout::kConvolution:
      return reorder_value_rows(reshaped(tensor, {tensor.row_count(), tensor.row_values()}), s, true);
    case Layout::kLogRate:
      return with_values(reorder_value_rows(tensor, s, true),
                         [](float value) { return static_cast<float>(-std::exp(double{value})); });
  }
  return tensor;
}

Tensor to_layout(const Tensor& weight, Layout layout, const Settings& s) {
  switch (layout) {
    case Layout::kSame: break;
    case Layout::kTransposed: return transposed(weight);
    case Layout::kLessOne: return with_values(weight, [](float value) { return value - 1; });
    case Layout::kValueRows: return reorder_value_rows(weight, s, false);
    case Layout::kValueColumns:
      return with_input_heads_transposed(weight, value_heads(s, s.delta_value_size, false));
    case Layout::kConvolution:
      return reshaped(reorder_value_rows(weight, s, false), {weight.row_count(), 1, weight.row_values()});
    case Layout::kLogRate:
      return with_values(reorder_value_rows(weight, s, false),
                         [](float value) { return static_cast<float>(std::log(-double{value})); });
  }
  return weight;
}

std::optional<Tensor> from_huggingface(const Tensor& tensor, const Settings& settings) {
  const Architecture& architecture = *settings.architecture;
  const std::string_view name = without_prefixes(tensor.name(), architecture);
  for (const std::string_view pattern : architecture.ignorable) {
    if (translate(name, pattern, pattern)) return std::nullopt;
  }
  const auto row = rename(name, architecture, &ModuleName::huggingface, &ModuleName::neutral);
  if (!row) refuse_unused(tensor.name(), settings);
  return from_layout(tensor, for_tensor(row->layout, tensor), settings).renamed(row->name);
}

std::optional<Tensor> from_gguf(const Tensor& tensor, const Settings& settings) {
  const Architecture& architecture = *settings.architecture;
  if (is_rope_tensor(tensor.name()) && !architecture.learned_positions) return std::nullopt;
  if (gguf_interleaves(tensor, architecture))
    return with_pairing(tensor, settings.head_size, Pairing::kHalves);
  // The last bit of these may be one that Hugging Face's form cannot hold. Rounding it away here keeps the
  // logits the same after a conversion.
  const Layout layout = layout_of(tensor, architecture);
  if (layout != Layout::kLessOne && layout != Layout::kLogRate) return tensor;
  return from_layout(to_layout(tensor, layout, settings), layout, settings);
}

}  // namespace

std::string_view left_out_part(std::string_view name, std::string_view dialect, const Settings& settings) {
  if (dialect == sdk::kGgufDialect) {
    for (const auto& part : kOtherGgufParts) {
      if (name.starts_with(part.first)) return part.second;
    }
    uint32_t layer = 0;
    if (name.starts_with("blk.")) std::from_chars(name.data() + 4, name.data() + name.size(), layer);
    const bool spare =
        layer >= settings.layer_count && layer < settings.layer_count + settings.spare_layer_count;
    return spare ? kDraftingLayers : "";
  }
  for (const auto& part : kOtherParts) {
    if (without_prefixes(name, *settings.architecture).starts_with(part.first)) return part.second;
  }
  return "";
}

std::optional<Tensor> to_neutral(const Tensor& tensor, std::string_view dialect, const Settings& settings) {
  if (!left_out_part(tensor.name(), dialect, settings).empty()) return std::nullopt;
  return dialect == sdk::kGgufDialect ? from_gguf(tensor, settings) : from_huggingface(tensor, settings);
}

Tensor from_neutral(const Tensor& weight, std::string_view dialect, const Settings& settings) {
  const Architecture& architecture = *settings.architecture;
  if (dialect == sdk::kGgufDialect) {
    return gguf_interleaves(weight, architecture)
               ? with_pairing(weight, settings.head_size, Pairing::kNeighbours)
               : weight;
  }
  return to_layout(weight, layout_of(weight, architecture), settings)
      .renamed(dialect_name(weight.name(), dialect, architecture));
}

std::string dialect_name(std::string_view neutral, std::string_view dialect,
                         const Architecture& architecture) {
  const auto row = rename(neutral, architecture, &ModuleName::neutral, &ModuleName::huggingface);
  if (!row || dialect == sdk::kGgufDialect) return std::string(neutral);
  return sdk::concat(neutral.starts_with("output.") ? "" : architecture.prefix, row->name);
}

bool needs_f32(const Tensor& weight) {
  return weight.shape().size() == 1 || weight.name().ends_with(".ssm_conv1d.weight");
}

std::vector<std::string> describe_layout_change(std::span<const Tensor> weights, const Settings& settings) {
  const Architecture& architecture = *settings.architecture;
  std::vector<std::string> lines;
  const auto describe = [&](std::string_view before, std::string_view after, auto test) {
    if (const auto count = std::ranges::count_if(weights, test))
      lines.push_back(sdk::concat(before, count, after));
  };
  const auto is = [&](Layout layout) {
    return
        [&architecture, layout](const Tensor& weight) { return layout_of(weight, architecture) == layout; };
  };
  describe("reorders the rows of ", " Q and K tensors",
           [&](const Tensor& weight) { return gguf_interleaves(weight, architecture); });
  describe("transposes ", " float matrices", is(Layout::kTransposed));
  describe("shifts ", " norms by one, which only GGUF includes", is(Layout::kLessOne));
  describe("reorders the value heads of ", " recurrent layers, whose decay GGUF stores as -exp(A_log)",
           is(Layout::kLogRate));
  describe("regroups ", " tensors of experts, which GGUF stacks",
           [](const Tensor& weight) { return weight.shape().size() == 3; });
  return lines;
}

void refuse_unused(std::string_view name, const Settings& settings) {
  sdk::fail(sdk::Status::kCannotLoad, "the tensor '", name, "' has no use in this ",
            settings.architecture->name, " model, and leaving it out could change the answers");
}

}  // namespace aprhost::model
