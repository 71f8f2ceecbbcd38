// The model families, as tables. Loading and conversion share them.
//
// A weight's neutral name is its GGUF name. In the neutral form a linear weight is [outputs, inputs], and
// RoPE pairs the two halves of a head.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace aprhost::model {

struct Settings;

// A module, whose tensors add ".weight" or ".bias". '#' stands for a layer's number.
struct ModuleName {
  std::string_view neutral;
  std::string_view huggingface;
  bool transposed = false;  // Hugging Face stores the float weight as [inputs, outputs].
};

// One of the sizes in Settings, and a dialect's key for it.
struct SizeKey {
  uint32_t Settings::*size;
  std::string_view key;
  bool required = true;
};

struct Architecture {
  std::string_view name;  // GGUF's general.architecture and Hugging Face's model_type.

  // The computation.
  bool layer_norm = false;         // With a bias; else RMS norm.
  bool learned_positions = false;  // Else RoPE.
  bool gated = false;              // A SiLU-gated feed-forward; else plain GELU.
  bool fused_qkv = false;
  // What holds unless the model's settings say otherwise.
  bool qkv_bias = false;
  bool other_biases = false;
  bool tied = false;
  float epsilon = 0;

  // GGUF: whether the rows of Q and K are ordered so that RoPE pairs neighbours.
  bool gguf_interleaves = false;

  // Hugging Face.
  std::string_view class_name;
  std::string_view prefix;  // In front of every module but the output; a bare base model lacks it.
  std::span<const ModuleName> modules;
  std::span<const std::string_view> ignorable;  // Buffers that checkpoints hold and nothing needs.
  std::span<const SizeKey> size_keys;
  std::string_view epsilon_key;
  std::string_view activation_key;
  std::span<const std::string_view> activations;  // Names of the one that is implemented.
  bool configurable_biases = false;               // By attention_bias and mlp_bias.
};

std::span<const Architecture> architectures();

// Throws kCannotLoad, listing the supported ones.
const Architecture& architecture(std::string_view name);

// If `name` fits the pattern `from`, the pattern `to` with the same layer number.
std::optional<std::string> translate(std::string_view name, std::string_view from, std::string_view to);

}  // namespace aprhost::model
