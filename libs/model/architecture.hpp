// What describes a model family. families/ has the tables, which loading and conversion share.
//
// The neutral form of a weight is GGUF's, in name, layout and value, except that RoPE always pairs the two
// halves of what it turns. A linear weight is [outputs, inputs].
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "libs/model/settings.hpp"

namespace aprhost::model {

class Config;
class GgufReader;
class GgufWriter;

// How Hugging Face stores a weight, compared with the neutral form.
enum class Layout : uint8_t {
  kSame,
  kTransposed,  // As [inputs, outputs].
  kLessOne,     // A norm's weight, to which the model adds one.
  // The next four also order value heads by their key head, where the neutral form takes the key heads in
  // turn.
  kValueRows,     // The heads are the last rows.
  kValueColumns,  // They are the inputs.
  kConvolution,   // As [channels, 1, taps].
  kLogRate,       // As log(-rate).
};

// A module, whose tensors add ".weight" or ".bias"; or one tensor. '#' stands for the number of a layer, and
// a second one for that of an expert.
struct ModuleName {
  std::string_view neutral;
  std::string_view huggingface;
  Layout layout = Layout::kSame;
};

// A field of Settings and its key in each dialect, or "" where that has none.
struct SettingKey {
  enum class Kind : uint8_t {
    kSize,     // Above zero, and required unless it has a default.
    kDerived,  // Above zero if it is given.
    kCount,    // May be zero.
    kOption,   // Zero is null in a config.
  };

  std::variant<uint32_t Settings::*, float Settings::*, bool Settings::*> field;
  std::string_view gguf;  // Follows "ARCHITECTURE.".
  std::string_view config;
  Kind kind = Kind::kSize;
  bool llama_cpp_reads = true;  // Else only its default is right there, and a conversion says so.
};

struct Architecture {
  // The row with this key in GGUF, for a family that differs from the one that it was copied from.
  SettingKey& key(std::string_view gguf);
  void add_keys(std::initializer_list<SettingKey> more) { keys.insert(keys.end(), more); }
  // These take the place of rows with the same Hugging Face name.
  void add_modules(std::initializer_list<ModuleName> more);
  // Makes the layout of all its norms so far kLessOne.
  void offset_norms();

  std::string_view name;  // GGUF's general.architecture.
  Settings defaults;      // For what a file leaves out.
  std::vector<SettingKey> keys;

  // The computation.
  bool layer_norm = false;         // With a bias; else RMS norm.
  bool learned_positions = false;  // Else RoPE.
  bool partial_rope = false;       // It may turn only a part of each head.
  uint32_t rope_gap = 0;           // Each layer whose number from 1 is a multiple of this has no RoPE.
  bool gelu = false;               // In its tanh form; else SiLU.
  bool gated = false;              // The feed-forward.
  bool fused_qkv = false;
  bool fused_gate = false;        // ffn_up holds the gate's rows, then its own.
  bool qk_norms = false;          // Of each head.
  bool value_norm = false;        // Of each head, without a weight.
  bool gated_attention = false;   // Each head of attn_q is followed by a gate for its result.
  bool post_norms = false;        // Attention and the feed-forward also have a norm after them.
  bool scaled_embedding = false;  // By the root of the width.
  bool scaled_layers = false;     // A layer's result is multiplied by its layer_output_scale.
  std::string_view feed_forward_norm = "ffn_norm";

  // Unless the file lists the layers, the last of each `period` is full, and the others are of this kind.
  LayerKind other_layers = LayerKind::kWindowed;
  uint32_t period = 0;            // With none, a window applies to all layers.
  bool windows_by_layer = false;  // Unless the file lists the layers, in such a family.

  // GGUF.
  std::vector<std::string_view> other_names;  // Further values of general.architecture.
  bool gguf_interleaves = false;  // The rows of Q and K are ordered so that RoPE pairs neighbours.

  // Hugging Face.
  std::vector<std::string_view> config_types;  // Values of model_type. The first is the one to write.
  std::string_view class_name;
  std::string_view prefix;  // In front of every module but the output; a bare base model lacks it.
  std::vector<ModuleName> modules;
  std::vector<std::string_view> ignorable;  // Buffers that checkpoints hold and nothing needs.
  std::string_view activation_key;
  bool switched_window = false;               // It has a window if use_sliding_window says so.
  uint32_t usual_context = 0;                 // What transformers takes if the config states none.
  bool configurable_biases = false;           // By attention_bias and mlp_bias.
  std::vector<std::string_view> stated_keys;  // No real config lacks these, so their absence means a loss.
  // Keys that are implemented for these JSON values only, and for null.
  std::vector<std::pair<std::string_view, std::string_view>> fixed_keys;

  // For what the tables cannot say. They run after the keys and the layers, and before RoPE.
  void (*read_config)(const Config& config, Settings& settings) = nullptr;
  void (*write_config)(const Settings& settings, Config& config) = nullptr;
  void (*read_gguf)(GgufReader& keys, Settings& settings) = nullptr;
  void (*write_gguf)(const Settings& settings, GgufWriter& keys) = nullptr;
};

std::span<const Architecture> architectures();

// By a dialect's name for it; null if it is not supported.
const Architecture* find_architecture(std::string_view name, std::string_view dialect);
// Throws kCannotLoad, listing the supported ones.
[[noreturn]] void refuse_architecture(std::string_view name, std::string_view dialect);

// If `name` fits the pattern `from`, the pattern `to` with the same numbers.
std::optional<std::string> translate(std::string_view name, std::string_view from, std::string_view to);

}  // namespace aprhost::model
