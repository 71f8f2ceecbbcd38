#include "libs/model/origins/published.hpp"

#include <algorithm>

#include "libs/model/architecture.hpp"

namespace aprhost::model {
namespace {

constexpr std::string_view kLlama31 = R"({"rope_scaling": {"rope_type": "llama3", "factor": 8.0,
    "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 8192}})";
constexpr std::string_view kLlama32 = R"({"rope_scaling": {"rope_type": "llama3", "factor": 32.0,
    "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 8192}})";
constexpr std::string_view kLlama31Gguf = R"({"rope.scaling.type": "llama3", "rope.scaling.factor": 8})";
constexpr std::string_view kLlama32Gguf = R"({"rope.scaling.type": "llama3", "rope.scaling.factor": 32})";

constexpr std::string_view kNoWindow = R"({"sliding_window": null})";
constexpr std::string_view kUnscaled = R"({"sliding_window": null, "rope_scaling": null})";
constexpr std::string_view kUnscaledGguf = R"({"rope.scaling.type": "none"})";
constexpr std::string_view kNothing = "{}";

constexpr std::string_view kPhi4k =
    R"({"sliding_window": 2047, "partial_rotary_factor": 1.0, "rope_scaling": null})";
constexpr std::string_view kPhi4kGguf = R"({"attention.sliding_window": 2047})";
// Their factors are lists, which only GGUF keeps. Their windows are no shorter than their context.
constexpr std::string_view kPhiLong = R"({"sliding_window": 262144, "partial_rotary_factor": 1.0})";
constexpr std::string_view kPhiLongGguf = R"({"attention.sliding_window": 262144,
    "rope.scaling.original_context_length": 4096, "rope.scaling.attn_factor": 1.1902380714238083})";

constexpr std::string_view kGemma2 =
    R"({"rope_theta": 10000.0, "sliding_window": 4096, "query_pre_attn_scalar": 256,
    "attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0})";
constexpr std::string_view kGemma2Large = R"({"rope_theta": 10000.0, "sliding_window": 4096,
    "query_pre_attn_scalar": 144, "attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0})";
constexpr std::string_view kGemma2Gguf = R"({"rope.freq_base": 10000, "attention.sliding_window": 4096,
    "attn_logit_softcapping": 50, "final_logit_softcapping": 30})";

constexpr std::string_view kGemma3Small = R"({"rope_theta": 1000000.0, "rope_local_base_freq": 10000.0,
    "rope_scaling": null, "sliding_window": 512, "sliding_window_pattern": 6, "query_pre_attn_scalar": 256})";
constexpr std::string_view kGemma3 = R"({"rope_theta": 1000000.0, "rope_local_base_freq": 10000.0,
    "rope_scaling": {"rope_type": "linear", "factor": 8.0}, "sliding_window": 1024, "sliding_window_pattern": 6,
    "query_pre_attn_scalar": 256})";
constexpr std::string_view kGemma3Large = R"({"rope_theta": 1000000.0, "rope_local_base_freq": 10000.0,
    "rope_scaling": {"rope_type": "linear", "factor": 8.0}, "sliding_window": 1024, "sliding_window_pattern": 6,
    "query_pre_attn_scalar": 168})";
constexpr std::string_view kGemma3SmallGguf = R"({"rope.freq_base": 1000000, "rope.freq_base_swa": 10000,
    "rope.scaling.type": "none", "attention.sliding_window": 512})";
constexpr std::string_view kGemma3Gguf = R"({"rope.freq_base": 1000000, "rope.freq_base_swa": 10000,
    "rope.scaling.type": "linear", "rope.scaling.factor": 8, "attention.sliding_window": 1024})";

constexpr std::string_view kQwen3Experts = R"({"norm_topk_prob": true})";

constexpr std::string_view kMistralWords[] = {"mistral", "zephyr", "openchat", "starling", "neural-chat"};
constexpr std::string_view kPhiWords[] = {"phi"};

// Name, family; layers, width, heads, key heads, RoPE base, context; settings.
constexpr Published kPublished[] = {
    {"Llama 3.2 1B", "llama", 16, 2048, 32, 8, 5e5, 0, kLlama32, kLlama32Gguf},
    {"Llama 3.2 3B", "llama", 28, 3072, 24, 8, 5e5, 0, kLlama32, kLlama32Gguf},
    {"Llama 3.1 8B", "llama", 32, 4096, 32, 8, 5e5, 131072, kLlama31, kLlama31Gguf},
    {"Llama 3.1 or 3.3 70B", "llama", 80, 8192, 64, 8, 5e5, 131072, kLlama31, kLlama31Gguf},
    {"Llama 3.1 405B", "llama", 126, 16384, 128, 8, 5e5, 0, kLlama31, kLlama31Gguf},

    {"Mistral 7B v0.1", "llama", 32, 4096, 32, 8, 1e4, 0, R"({"sliding_window": 4096, "rope_scaling": null})",
     R"({"attention.sliding_window": 4096, "rope.scaling.type": "none"})", kMistralWords},
    {"Mistral 7B v0.2 or v0.3", "llama", 32, 4096, 32, 8, 1e6, 0, kNoWindow, kNothing},
    {"Mistral-Nemo", "llama", 40, 5120, 32, 8, 1e6, 0, kUnscaled, kUnscaledGguf},
    // Ministral 3 14B differs from these only in its length, and has YaRN and an attention temperature.
    {"Mistral Small 3", "llama", 40, 5120, 32, 8, 1e8, 32768, kNoWindow, kNothing},
    {"Mistral Small 3.1", "llama", 40, 5120, 32, 8, 1e9, 131072, kNoWindow, kNothing},

    {"Phi-3-mini-4k", "phi3", 32, 3072, 32, 32, 1e4, 4096, kPhi4k, kPhi4kGguf, kPhiWords},
    {"Phi-3-medium-4k", "phi3", 40, 5120, 40, 10, 1e4, 4096, kPhi4k, kPhi4kGguf, kPhiWords},
    {"Phi-3-mini-128k or Phi-3.5-mini", "phi3", 32, 3072, 32, 32, 1e4, 131072, kPhiLong, kPhiLongGguf},
    {"Phi-3-medium-128k", "phi3", 40, 5120, 40, 10, 1e4, 131072, kPhiLong, kPhiLongGguf},
    {"Phi-4-mini", "phi3", 32, 3072, 24, 8, 1e4, 131072,
     R"({"sliding_window": 262144, "partial_rotary_factor": 0.75})", kPhiLongGguf},
    {"Phi-4", "phi3", 40, 5120, 40, 10, 2.5e5, 16384,
     R"({"sliding_window": null, "partial_rotary_factor": 1.0, "rope_scaling": null})",
     R"({"attention.sliding_window": 0})"},

    {"Gemma 2 2B", "gemma2", 26, 2304, 8, 4, 1e4, 0, kGemma2, kGemma2Gguf},
    {"Gemma 2 9B", "gemma2", 42, 3584, 16, 8, 1e4, 0, kGemma2, kGemma2Gguf},
    {"Gemma 2 27B", "gemma2", 46, 4608, 32, 16, 1e4, 0, kGemma2Large, kGemma2Gguf},

    {"Gemma 3 270M", "gemma3", 18, 640, 4, 1, 1e6, 0, kGemma3Small, kGemma3SmallGguf},
    {"Gemma 3 1B", "gemma3", 26, 1152, 4, 1, 1e6, 0, kGemma3Small, kGemma3SmallGguf},
    {"Gemma 3 4B", "gemma3", 34, 2560, 8, 4, 1e6, 0, kGemma3, kGemma3Gguf},
    {"Gemma 3 12B", "gemma3", 48, 3840, 16, 8, 1e6, 0, kGemma3, kGemma3Gguf},
    {"Gemma 3 27B", "gemma3", 62, 5376, 32, 16, 1e6, 0, kGemma3Large, kGemma3Gguf},

    {"Qwen3-30B-A3B", "qwen3moe", 48, 2048, 32, 4, 1e6, 0, kQwen3Experts, kNothing},
    {"Qwen3-30B-A3B-2507", "qwen3moe", 48, 2048, 32, 4, 1e7, 0, kQwen3Experts, kNothing},
    {"Qwen3-235B-A22B", "qwen3moe", 94, 4096, 64, 4, 1e6, 0, kQwen3Experts, kNothing},
    {"Qwen3-235B-A22B-2507", "qwen3moe", 94, 4096, 64, 4, 5e6, 0, kQwen3Experts, kNothing},
    {"Qwen3-Coder-480B-A35B", "qwen3moe", 62, 6144, 96, 8, 1e7, 0, kQwen3Experts, kNothing},
};

}  // namespace

std::span<const Published> published_models() { return kPublished; }

bool resembles_llama31(std::string_view family, double rope_base, double context_tokens) {
  return family == "llama" && rope_base == 5e5 && context_tokens == 131072;
}

bool resembles_a_windowed_model(const Settings& s) {
  return std::ranges::any_of(kPublished, [&](const Published& model) {
    return !model.name_words.empty() && model.family == s.architecture->name &&
           model.layer_count == s.layer_count && model.width == s.width &&
           model.kv_head_count == s.kv_head_count && model.rope_base == s.rope.base;
  });
}

}  // namespace aprhost::model
