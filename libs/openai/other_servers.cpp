#include "libs/openai/other_servers.hpp"

#include <algorithm>

#include "aprhost/sdk/json.hpp"

namespace aprhost::openai {
namespace {

// Any value passes.
constexpr std::string_view kHints[] = {
    // Bookkeeping and routing.
    "metadata", "store", "service_tier", "prompt_cache_retention", "prompt_cache_options", "request_id",
    "session_id", "priority", "provider", "usage", "api_type", "api_server", "legacy_api",
    // Wishes for a style, which no server promises to meet.
    "verbosity", "skip_special_tokens", "spaces_between_special_tokens", "guided_whitespace_pattern",
    // Speed, memory and progress reports.
    "prediction", "keep_alive", "num_ctx", "num_keep", "num_batch", "num_gpu", "main_gpu", "num_thread",
    "use_mmap", "use_mlock", "truncation_length", "id_slot", "n_keep", "n_discard", "n_cache_reuse",
    "backend_sampling", "speculative_ngram", "speculative.n_max", "speculative.n_min", "speculative.p_min",
    "guided_decoding_backend", "stream_interval", "sse_ping_interval", "timings_per_token", "return_progress",
    "max_tokens_second",
    // The settings of a feature whose switch is below.
    "mirostat_tau", "mirostat_eta", "dry_base", "dry_allowed_length", "dry_penalty_last_n",
    "dry_sequence_breakers", "xtc_threshold", "dynatemp_exponent", "dynatemp_low", "dynatemp_high",
    "adaptive_decay", "smoothing_curve", "negative_prompt", "grammar_lazy", "grammar_triggers",
    "preserved_tokens", "length_penalty", "early_stopping", "truncation_side", "reasoning_budget_message",
    // The order of the steps of sampling, which is fixed here.
    "samplers", "sampler_order", "sampler_priority", "temperature_last"};

struct Switch {
  std::string_view name;
  std::string_view off;  // A JSON array of the values that ask for nothing.
};

// clang-format off
constexpr Switch kSwitches[] = {
    {"modalities", R"([["text"]])"},
    {"suffix", R"([""])"},
    {"echo", "[false]"},
    // Samplers.
    {"typical_p", "[1]"}, {"typical", "[1]"}, {"tfs", "[1]"}, {"tfs_z", "[1]"}, {"top_a", "[0]"},
    {"top_n_sigma", "[-1, 0]"}, {"nsigma", "[0]"}, {"min_keep", "[0, 1]"}, {"mirostat", "[0]"},
    {"mirostat_mode", "[0]"}, {"dry_multiplier", "[0]"}, {"xtc_probability", "[0]"}, {"dynatemp_range", "[0]"},
    {"dynamic_temperature", "[false]"}, {"adaptive_target", "[-1]"}, {"smoothing_factor", "[0]"},
    {"skew", "[0]"}, {"epsilon_cutoff", "[0]"}, {"eta_cutoff", "[0]"}, {"do_sample", "[true]"},
    {"guidance_scale", "[1]"}, {"penalty_alpha", "[0]"}, {"encoder_repetition_penalty", "[1]"},
    {"no_repeat_ngram_size", "[0]"}, {"rep_pen_slope", "[1]"}, {"repetition_decay", "[0]"},
    {"penalize_newline", "[true]"}, {"use_beam_search", "[false]"}, {"num_beams", "[1]"},
    // What a reply may hold, and where it ends.
    {"grammar", R"([""])"}, {"grammar_string", R"([""])"}, {"guided_grammar", R"([""])"},
    {"guided_regex", R"([""])"}, {"guided_choice", "[[]]"}, {"bad_words", "[[]]"}, {"banned_strings", "[[]]"},
    {"custom_token_bans", R"(["", []])"}, {"stop_token_ids", "[[]]"}, {"min_tokens", "[0]"},
    {"min_length", "[0]"}, {"n_indent", "[0]"}, {"t_max_predict_ms", "[0, -1]"},
    {"thinking_budget_tokens", "[-1]"}, {"reasoning_budget_tokens", "[-1]"}, {"thinking_token_budget", "[-1]"},
    // The prompt and the model.
    {"add_bos_token", "[true]"}, {"truncate", "[false]"}, {"shift", "[false]"}, {"transforms", "[[]]"},
    {"lora", "[[]]"},
    // The form of the response.
    {"include_reasoning", "[true]"}, {"reasoning_format", R"(["auto", "deepseek"])"},
    {"parse_tool_calls", "[true]"}, {"include_stop_str_in_output", "[false]"}, {"n_probs", "[0]"},
    {"post_sampling_probs", "[false]"}, {"return_tokens", "[false]"},
    {"return_tokens_as_token_ids", "[false]"}, {"response_fields", "[[]]"}};
// clang-format on

void require_off(Fields& fields, const Switch& feature) {
  const Json off = sdk::parse_json(feature.off);
  if (std::ranges::count(off, *fields.find(feature.name)) != 0) return;
  refuse_field(fields.full_name(feature.name), "is not supported, except as ", off.front().dump());
}

}  // namespace

void pass_harmless_fields(Fields& fields) {
  for (const auto& [name, value] : fields.object().get_ref<const Json::object_t&>()) {
    if (value.is_null() || fields.was_read(name)) continue;
    if (std::ranges::count(kHints, name) != 0) fields.allow({name});
    const auto* feature = std::ranges::find(kSwitches, name, &Switch::name);
    if (feature != std::end(kSwitches)) require_off(fields, *feature);
  }
}

}  // namespace aprhost::openai
