#include "libs/model/network.hpp"

#include <map>

#include "aprhost/sdk/error.hpp"
#include "libs/model/views.hpp"

namespace aprhost::model {
namespace {

using sdk::fail;
using sdk::Status;
using sdk::Tensor;

// "blk.0.attn_q.weight" -> "blk.0.attn_q", ".weight"
std::pair<std::string_view, std::string_view> split_name(std::string_view name) {
  const size_t dot = std::min(name.rfind('.'), name.size());
  return {name.substr(0, dot), name.substr(dot)};
}

[[noreturn]] void refuse_unused(std::string_view name, const Settings& settings) {
  fail(Status::kCannotLoad, "the tensor '", name, "' has no use in this ", settings.architecture->name,
       " model, and leaving it out could change the answers");
}

std::optional<Tensor> from_huggingface(const Tensor& tensor, const Settings& settings) {
  const Architecture& architecture = *settings.architecture;
  std::string_view name = tensor.name();
  if (name.starts_with(architecture.prefix)) name.remove_prefix(architecture.prefix.size());
  for (const std::string_view pattern : architecture.ignorable) {
    if (translate(name, pattern, pattern)) return std::nullopt;
  }
  const auto [module, suffix] = split_name(name);
  for (const ModuleName& names : architecture.modules) {
    if (const auto neutral = translate(module, names.huggingface, names.neutral)) {
      // Blocks run along the inputs, so a quantized matrix is [outputs, inputs] in every dialect.
      const bool transpose = names.transposed && suffix == ".weight" && !tensor.type().is_quantized();
      return (transpose ? transposed(tensor) : tensor).renamed(sdk::concat(*neutral, suffix));
    }
  }
  refuse_unused(tensor.name(), settings);
}

Tensor from_gguf(const Tensor& tensor, const Settings& settings) {
  const std::string_view module = split_name(tensor.name()).first;
  const bool interleaved =
      settings.architecture->gguf_interleaves && (module.ends_with(".attn_q") || module.ends_with(".attn_k"));
  return interleaved ? with_pairing(tensor, settings.head_size, Pairing::kHalves) : tensor;
}

// The neutral name and shape of every weight that the settings call for.
std::map<std::string, sdk::Shape> expected_shapes(const Settings& s) {
  const Architecture& architecture = *s.architecture;
  std::map<std::string, sdk::Shape> shapes;
  const auto linear = [&](const std::string& module, uint64_t outputs, uint64_t inputs, bool bias) {
    shapes[module + ".weight"] = {outputs, inputs};
    if (bias) shapes[module + ".bias"] = {outputs};
  };
  const auto norm = [&](const std::string& module) {
    shapes[module + ".weight"] = {s.width};
    if (architecture.layer_norm) shapes[module + ".bias"] = {s.width};
  };
  const uint64_t q_width = uint64_t{s.head_count} * s.head_size;
  const uint64_t kv_width = uint64_t{s.kv_head_count} * s.head_size;

  linear("token_embd", s.vocabulary_size, s.width, false);
  if (architecture.learned_positions) linear("position_embd", s.context_tokens, s.width, false);
  for (uint32_t layer = 0; layer < s.layer_count; ++layer) {
    const std::string block = sdk::concat("blk.", layer, '.');
    norm(block + "attn_norm");
    if (architecture.fused_qkv) {
      linear(block + "attn_qkv", q_width + 2 * kv_width, s.width, s.qkv_bias);
    } else {
      linear(block + "attn_q", q_width, s.width, s.qkv_bias);
      linear(block + "attn_k", kv_width, s.width, s.qkv_bias);
      linear(block + "attn_v", kv_width, s.width, s.qkv_bias);
    }
    linear(block + "attn_output", s.width, q_width, s.attention_output_bias);
    norm(block + "ffn_norm");
    if (architecture.gated) linear(block + "ffn_gate", s.feed_forward_width, s.width, s.feed_forward_bias);
    linear(block + "ffn_up", s.feed_forward_width, s.width, s.feed_forward_bias);
    linear(block + "ffn_down", s.width, s.feed_forward_width, s.feed_forward_bias);
  }
  norm("output_norm");
  linear("output", s.vocabulary_size, s.width, false);
  return shapes;
}

Network read_network(const sdk::Container& container) {
  if (container.tensors.empty()) fail(Status::kCannotLoad, "there are no weights in it");
  Network network{.settings = Settings::read(container)};
  std::map<std::string, sdk::Shape> missing = expected_shapes(network.settings);
  for (const Tensor& stored : container.tensors) {
    std::optional<Tensor> weight = to_neutral(stored, container.dialect, network.settings);
    if (!weight) continue;
    const auto expected = missing.extract(weight->name());
    if (!expected) refuse_unused(stored.name(), network.settings);
    if (weight->shape() != expected.mapped()) {
      fail(Status::kMalformed, "the tensor '", stored.name(), "' has shape ", sdk::to_string(weight->shape()),
           " as [outputs, inputs], but the model's settings call for ", sdk::to_string(expected.mapped()));
    }
    if (weight->type().decode == nullptr) {
      fail(Status::kCannotLoad, "the tensor '", stored.name(), "' has the type ", weight->type().name,
           ", which is not supported");
    }
    network.weights.push_back(*std::move(weight));
  }
  if (network.settings.tied) missing.erase("output.weight");
  if (!missing.empty()) {
    fail(Status::kMalformed, "the tensor '",
         dialect_name(missing.begin()->first, container.dialect, *network.settings.architecture),
         "' is missing", missing.size() > 1 ? sdk::concat(", and ", missing.size() - 1, " more") : "");
  }
  return network;
}

}  // namespace

Network Network::load(const core::ModelFile& file) {
  return sdk::with_subject(file.path, [&] { return read_network(file.container); });
}

Network Network::read(const sdk::Container& container) { return read_network(container); }

std::optional<Tensor> to_neutral(const Tensor& tensor, std::string_view dialect, const Settings& settings) {
  return dialect == sdk::kGgufDialect ? from_gguf(tensor, settings) : from_huggingface(tensor, settings);
}

std::string dialect_name(std::string_view neutral, std::string_view dialect,
                         const Architecture& architecture) {
  const auto [module, suffix] = split_name(neutral);
  for (const ModuleName& names : architecture.modules) {
    const auto name = translate(module, names.neutral, names.huggingface);
    if (name && dialect == sdk::kHuggingFaceDialect) {
      return sdk::concat(module == "output" ? "" : architecture.prefix, *name, suffix);
    }
  }
  return std::string(neutral);
}

}  // namespace aprhost::model
