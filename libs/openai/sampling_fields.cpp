#include "libs/openai/sampling_fields.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "aprhost/sdk/json.hpp"

namespace aprhost::openai {
namespace {

constexpr size_t kMaxStops = 64;
constexpr size_t kMaxStopBytes = 1024;
constexpr double kMaxBias = 100;

// Some clients send one setting under the name that each server has for it. Gives the first that is there.
std::string_view agreed_name(Fields& fields, std::initializer_list<std::string_view> names) {
  std::string_view first = *names.begin();
  const Json* agreed = nullptr;
  for (const std::string_view name : names) {
    const Json* value = fields.find(name);
    if (value == nullptr) continue;
    if (agreed == nullptr) {
      first = name;
      agreed = value;
    } else if (*value != *agreed) {
      refuse_field(fields.full_name(name), "differs from '", first, "', which is another name for it");
    }
  }
  return first;
}

template <class Given, class Option>
void set_if_given(const std::optional<Given>& given, std::optional<Option>& option) {
  if (given) option = static_cast<Option>(*given);
}

// llama.cpp bans a token with false.
float read_bias(const Json& bias, int32_t token) {
  if (bias == false) return -kMaxBias;
  if (!bias.is_number() || std::abs(bias.get<double>()) > kMaxBias)
    refuse_field("logit_bias", "needs a number from -100 to 100 for token ", token);
  return bias.get<float>();
}

int32_t read_token_key(const std::string& key) {
  int32_t token = -1;
  const auto [end, problem] = std::from_chars(key.data(), key.data() + key.size(), token);
  if (problem != std::errc() || end != key.data() + key.size() || token < 0)
    refuse_field("logit_bias", "needs token ids as keys, not '", key, "'");
  return token;
}

// An object, or llama.cpp's array of pairs.
std::vector<std::pair<int32_t, float>> read_logit_bias(const Json& given) {
  std::vector<std::pair<int32_t, float>> biases;
  if (given.is_object()) {
    for (const auto& [key, bias] : given.get_ref<const Json::object_t&>()) {
      const int32_t token = read_token_key(key);
      biases.emplace_back(token, read_bias(bias, token));
    }
    return biases;
  }
  const auto is_pair = [](const Json& pair) {
    return pair.is_array() && pair.size() == 2 && pair[0].is_number_unsigned();
  };
  if (!given.is_array() || !std::all_of(given.begin(), given.end(), is_pair))
    refuse_field("logit_bias", "must be an object that maps token ids to numbers");
  for (const Json& pair : given) {
    const int32_t token = read_token_key(pair[0].dump());
    biases.emplace_back(token, read_bias(pair[1], token));
  }
  return biases;
}

void read_repeat_penalty(Fields& fields, runtime::SamplingOptions& sampling) {
  const std::string_view name = agreed_name(fields, {"repeat_penalty", "repetition_penalty", "rep_pen"});
  set_if_given(fields.number(name, 0.01, 100), sampling.repeat_penalty);
  // In transformers and vLLM the penalty of this name covers the whole text.
  if (name == "repetition_penalty") sampling.repeat_window = runtime::kWholeText;

  const std::string_view window_name =
      agreed_name(fields, {"repeat_last_n", "repetition_penalty_range", "rep_pen_range"});
  const std::optional<int64_t> window = fields.integer(window_name, -1, INT32_MAX);
  if (!window) return;
  // Zero switches the penalty off in llama.cpp, and lifts its limit in the servers that say "range".
  const bool has_range = fields.find("repetition_penalty_range") || fields.find("rep_pen_range");
  const bool is_whole = *window == -1 || (*window == 0 && has_range);
  sampling.repeat_window = is_whole ? runtime::kWholeText : static_cast<uint32_t>(*window);
}

void read_seed(Fields& fields, runtime::SamplingOptions& sampling) {
  const std::string_view name = agreed_name(fields, {"seed", "sampler_seed"});
  const Json* given = fields.find(name);
  if (given == nullptr) return;
  if (given->is_number_unsigned()) {
    sampling.seed = given->get<uint64_t>();
  } else if (const int64_t seed = fields.integer(name, INT64_MIN, INT64_MAX).value_or(-1); seed != -1) {
    sampling.seed = static_cast<uint64_t>(seed);
  } else {
    sampling.seed.reset();  // Clients made for llama.cpp ask for a random seed with -1.
  }
}

// The smallest counts.
void read_max_tokens(Fields& fields, runtime::Request& request, int64_t least) {
  std::optional<int64_t> smallest;
  for (const std::string_view name :
       {"max_tokens", "max_completion_tokens", "max_new_tokens", "n_predict", "num_predict"}) {
    const Json* given = fields.find(name);
    if (given == nullptr) continue;
    const bool lifts = given->is_number() && given->get<double>() == -1;
    const int64_t limit = lifts ? INT64_MAX : fields.integer(name, least, INT64_MAX).value_or(least);
    smallest = std::min(limit, smallest.value_or(limit));
  }
  if (!smallest) return;
  request.max_tokens = *smallest < UINT32_MAX ? std::optional<uint32_t>(*smallest) : std::nullopt;
}

void read_stops(Fields& fields, runtime::Request& request) {
  const std::string_view name = agreed_name(fields, {"stop", "stopping_strings"});
  const Json* given = fields.find(name);
  if (given == nullptr) return;
  request.stops.clear();
  const auto add = [&](const Json& stop) {
    if (stop.is_null() || stop == Json("")) return;  // A form whose box was left empty.
    const std::string* text = stop.get_ptr<const std::string*>();
    if (text == nullptr || text->size() > kMaxStopBytes || request.stops.size() == kMaxStops) {
      refuse_field(fields.full_name(name), "must be a string of up to ", kMaxStopBytes,
                   " bytes, or an array of up to ", kMaxStops, " of them");
    }
    request.stops.push_back(*text);
  };
  if (!given->is_array()) return add(*given);
  for (const Json& stop : *given) add(stop);
}

}  // namespace

void read_sampling_fields(Fields& fields, runtime::Request& request, int64_t least_tokens) {
  runtime::SamplingOptions& sampling = request.sampling;
  set_if_given(fields.number("temperature", 0, 100), sampling.temperature);
  set_if_given(fields.number("top_p", 0, 1), sampling.top_p);
  set_if_given(fields.number("min_p", 0, 1), sampling.min_p);
  if (const auto top_k = fields.integer("top_k", -1, INT32_MAX))
    sampling.top_k = std::max<int64_t>(*top_k, 0);
  set_if_given(fields.number("presence_penalty", -2, 2), sampling.presence_penalty);
  set_if_given(fields.number("frequency_penalty", -2, 2), sampling.frequency_penalty);
  read_repeat_penalty(fields, sampling);
  read_seed(fields, sampling);
  if (const Json* biases = fields.find("logit_bias")) sampling.logit_bias = read_logit_bias(*biases);

  read_max_tokens(fields, request, least_tokens);
  read_stops(fields, request);
  request.ignores_eos =
      fields.flag(agreed_name(fields, {"ignore_eos", "ban_eos_token"})).value_or(request.ignores_eos);
}

}  // namespace aprhost::openai
