// Both dialects are read as one JSON object, each under its own names.
#include "libs/model/sampling_advice.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/python_json.hpp"
#include "libs/model/settings.hpp"

namespace aprhost::model {
namespace {

using sdk::Json;

constexpr const char* kGenerationFile = "generation_config.json";
constexpr std::string_view kSamplingPrefix = "general.sampling.";
// llama.cpp's, for a file that states a penalty and no window.
constexpr uint32_t kGgufWindowTokens = 64;

struct AdviceName {
  const char* folder;
  const char* gguf;
};

constexpr AdviceName kTemperatureName{"temperature", "general.sampling.temp"};
constexpr AdviceName kTopKName{"top_k", "general.sampling.top_k"};
constexpr AdviceName kTopPName{"top_p", "general.sampling.top_p"};
constexpr AdviceName kMinPName{"min_p", "general.sampling.min_p"};
constexpr AdviceName kPenaltyName{"repetition_penalty", "general.sampling.penalty_repeat"};
// transformers has no window. llama.cpp's converter reads this name from the file.
constexpr AdviceName kWindowName{"penalty_last_n", "general.sampling.penalty_last_n"};
constexpr AdviceName kSuppressedName{"suppress_tokens", "tokenizer.ggml.suppress_tokens"};
// llama.cpp has no such key.
constexpr AdviceName kSuppressedFirstName{"begin_suppress_tokens", "general.sampling.begin_suppress_tokens"};

// They would change the tokens, and are not implemented. Each is off at this value, and when it is empty or
// false.
constexpr std::pair<const char*, double> kUnusedAdvice[] = {{"typical_p", 1},
                                                            {"top_h", 0},
                                                            {"epsilon_cutoff", 0},
                                                            {"eta_cutoff", 0},
                                                            {"no_repeat_ngram_size", 0},
                                                            {"encoder_no_repeat_ngram_size", 0},
                                                            {"encoder_repetition_penalty", 1},
                                                            {"presence_penalty", 0},
                                                            {"frequency_penalty", 0},
                                                            {"min_length", 0},
                                                            {"min_new_tokens", 0},
                                                            {"num_beams", 1},
                                                            {"penalty_alpha", 0},
                                                            {"guidance_scale", 1},
                                                            {"forced_bos_token_id", -1},
                                                            {"forced_eos_token_id", -1},
                                                            {"sequence_bias", 0},
                                                            {"force_words_ids", 0},
                                                            {"stop_strings", 0},
                                                            {"exponential_decay_length_penalty", 0},
                                                            {"dola_layers", 0},
                                                            {"token_healing", 0},
                                                            {"watermarking_config", 0},
                                                            {"general.sampling.xtc_probability", 0},
                                                            {"general.sampling.mirostat", 0},
                                                            {"general.sampling.sequence", 0}};

Json json_of_gguf_value(const sdk::Value& value) {
  if (const auto integer = value.integer()) return *integer;
  if (const auto number = value.number()) return *number;
  if (!value.is_array()) return value.text().value_or("?");
  Json items = Json::array();
  for (uint64_t i = 0; i < value.size(); ++i) items.push_back(json_of_gguf_value(value[i]));
  return items;
}

Json object_in_file(const sdk::Container& container, const char* name) {
  const sdk::Asset* file = container.find_asset(name);
  if (file == nullptr) return Json::object();
  Json object = sdk::with_subject(name, [&] { return sdk::parse_python_json(file->content); });
  if (!object.is_object()) sdk::fail(sdk::Status::kMalformed, name, " must hold a JSON object");
  return object;
}

bool is_token_id(const Json& id) { return id.is_number_integer() && id >= 0 && id <= INT32_MAX; }

class AdviceReader {
 public:
  AdviceReader(const sdk::Container& container, std::vector<std::string>* notes)
      : is_gguf_(container.dialect == sdk::kGgufDialect), notes_(notes) {
    if (is_gguf_) {
      for (const auto& [key, value] : container.metadata) {
        if (key.starts_with(kSamplingPrefix) || key == kSuppressedName.gguf)
          stated_[key] = json_of_gguf_value(value);
      }
      return;
    }
    const bool has_file = container.find_asset(kGenerationFile) != nullptr;
    file_name_ = has_file ? kGenerationFile : "config.json";
    try {
      stated_ = object_in_file(container, file_name_);
    } catch (const sdk::Error& error) {
      note(sdk::concat("ignoring the sampling defaults: ", error.what()));
    }
    // Older versions of transformers saved every default there, which is no advice.
    if (!has_file && stated("do_sample") != true) {
      for (const char* name : {"do_sample", "temperature", "top_k", "top_p"}) stated_.erase(name);
    }
  }

  SamplingAdvice read() const {
    SamplingAdvice advice{read_draw(), read_penalty(), token_ids(kSuppressedName),
                          token_ids(kSuppressedFirstName)};
    add_bad_words(advice.suppressed_tokens);
    for (const auto& [name, off] : kUnusedAdvice) {
      const Json& value = stated(name);
      if (!value.empty() && value != off && value != false) ignore(name, "is not implemented");
    }
    return advice;
  }

 private:
  const char* name_of(const AdviceName& name) const { return is_gguf_ ? name.gguf : name.folder; }

  const Json& stated(const char* name) const {
    static const Json absent;
    const auto found = stated_.find(name);
    return found != stated_.end() ? *found : absent;
  }

  void note(std::string sentence) const {
    if (notes_ != nullptr) notes_->push_back(std::move(sentence));
  }

  void ignore(const char* name, std::string_view reason) const {
    note(sdk::concat("ignoring '", name, is_gguf_ ? "'" : "' of ", file_name_, ", which ", reason));
  }

  std::optional<float> number(const AdviceName& name, float least, float most) const {
    const Json& value = stated(name_of(name));
    if (value.is_number() && value.get<float>() >= least && value.get<float>() <= most)
      return value.get<float>();
    if (!value.is_null()) ignore(name_of(name), sdk::concat("must be a number from ", least, " to ", most));
    return std::nullopt;
  }

  // -1 for any that is negative.
  std::optional<int32_t> count(const AdviceName& name) const {
    const Json& value = stated(name_of(name));
    if (value.is_number() && value.get<double>() == std::trunc(value.get<double>()))
      return static_cast<int32_t>(std::clamp<double>(value.get<double>(), -1, INT32_MAX));
    if (!value.is_null()) ignore(name_of(name), "must be a whole number");
    return std::nullopt;
  }

  std::vector<int32_t> token_ids(const AdviceName& name) const {
    const Json& ids = stated(name_of(name));
    std::vector<int32_t> tokens;
    if (!ids.is_array() || !std::ranges::all_of(ids, &Json::is_number_integer)) {
      if (!ids.is_null()) ignore(name_of(name), "must be a list of token ids");
      return tokens;
    }
    for (const Json& id : ids) {
      if (is_token_id(id)) tokens.push_back(id.get<int32_t>());
    }
    return tokens;
  }

  std::optional<SamplingAdvice::Draw> read_draw() const {
    const Json& samples = stated("do_sample");
    if (!samples.is_null() && !samples.is_boolean()) ignore("do_sample", "must be true or false");
    const auto temperature = number(kTemperatureName, 0, 100);
    const auto top_k = count(kTopKName);
    const auto top_p = number(kTopPName, 0, 1);
    const auto min_p = number(kMinPName, 0, 1);
    if (!samples.is_boolean() && !temperature && !top_k && !top_p && !min_p) return std::nullopt;
    const SamplingAdvice::Draw usual;
    return SamplingAdvice::Draw{samples == false ? 0 : temperature.value_or(usual.temperature),
                                top_k ? static_cast<uint32_t>(std::max(*top_k, 0)) : usual.top_k,
                                top_p.value_or(usual.top_p), min_p.value_or(usual.min_p)};
  }

  std::optional<SamplingAdvice::Penalty> read_penalty() const {
    const float factor = number(kPenaltyName, 0.01F, 100).value_or(1);
    const int32_t window = count(kWindowName).value_or(is_gguf_ ? kGgufWindowTokens : -1);
    if (factor == 1 || window == 0) return std::nullopt;
    return SamplingAdvice::Penalty{factor, window < 0 ? std::nullopt : std::optional<uint32_t>(window)};
  }

  // A word of one token is a suppressed token, except that transformers never bans the end of a reply.
  void add_bad_words(std::vector<int32_t>& suppressed) const {
    const Json& ends = stated("eos_token_id");  // One id, or a list.
    bool has_others = false;
    for (const Json& word : stated("bad_words_ids")) {
      if (!word.is_array() || word.size() != 1 || !is_token_id(word[0])) {
        has_others = true;
      } else if (std::find(ends.begin(), ends.end(), word[0]) == ends.end()) {
        suppressed.push_back(word[0].get<int32_t>());
      }
    }
    if (has_others)
      note(sdk::concat("ignoring those 'bad_words_ids' of ", file_name_, " that are not one token"));
  }

  bool is_gguf_;
  std::vector<std::string>* notes_;
  const char* file_name_ = "";
  Json stated_ = Json::object();
};

// 0.7, and not 0.699999988079071.
Json shortest_json(float number) {
  char digits[32];
  return sdk::parse_json(
      {digits, std::to_chars(digits, std::end(digits), number, std::chars_format::scientific).ptr});
}

// llama.cpp has other defaults, and no word for the whole text, so every value is stated.
void write_advice_keys(const SamplingAdvice& advice, sdk::Container& container) {
  const auto set = [&](const AdviceName& name, sdk::Value value) {
    container.metadata.set(name.gguf, std::move(value));
  };
  const auto as_count = [](uint64_t count) {
    return sdk::Value::of(static_cast<int32_t>(std::min<uint64_t>(count, INT32_MAX)));
  };
  if (const auto& draw = advice.draw) {
    set(kTemperatureName, sdk::Value::of(draw->temperature));
    set(kTopKName, as_count(draw->top_k));
    set(kTopPName, sdk::Value::of(draw->top_p));
    set(kMinPName, sdk::Value::of(draw->min_p));
  }
  if (const auto& penalty = advice.penalty) {
    set(kPenaltyName, sdk::Value::of(penalty->factor));
    if (penalty->window_tokens) {
      set(kWindowName, as_count(*penalty->window_tokens));
    } else if (!container.tensors.empty()) {
      set(kWindowName, as_count(Settings::read(container).context_tokens));
    }
  }
  if (!advice.suppressed_tokens.empty())
    set(kSuppressedName, sdk::Value::of_numbers(advice.suppressed_tokens));
  if (!advice.suppressed_first_tokens.empty())
    set(kSuppressedFirstName, sdk::Value::of_numbers(advice.suppressed_first_tokens));
}

// Defaults are left out, since transformers objects to a greedy config that states a cut-off.
void write_advice_file(const SamplingAdvice& advice, sdk::Container& container) {
  Json config = object_in_file(container, kGenerationFile);
  if (const auto& draw = advice.draw) {
    const SamplingAdvice::Draw usual;
    config["do_sample"] = draw->temperature != 0;
    if (draw->temperature != 0) config[kTemperatureName.folder] = shortest_json(draw->temperature);
    if (draw->top_k != usual.top_k) config[kTopKName.folder] = draw->top_k;
    if (draw->top_p != usual.top_p) config[kTopPName.folder] = shortest_json(draw->top_p);
    if (draw->min_p != usual.min_p) config[kMinPName.folder] = shortest_json(draw->min_p);
  }
  if (const auto& penalty = advice.penalty) {
    config[kPenaltyName.folder] = shortest_json(penalty->factor);
    if (penalty->window_tokens) config[kWindowName.folder] = *penalty->window_tokens;
  }
  if (!advice.suppressed_tokens.empty()) config[kSuppressedName.folder] = advice.suppressed_tokens;
  if (!advice.suppressed_first_tokens.empty())
    config[kSuppressedFirstName.folder] = advice.suppressed_first_tokens;
  std::erase_if(container.assets, [](const sdk::Asset& asset) { return asset.name == kGenerationFile; });
  container.assets.push_back(sdk::Asset::owned(kGenerationFile, config.dump(2) + '\n'));
}

}  // namespace

SamplingAdvice SamplingAdvice::read(const sdk::Container& container, std::vector<std::string>* notes) {
  return AdviceReader(container, notes).read();
}

void SamplingAdvice::write(sdk::Container& container) const {
  if (*this == SamplingAdvice()) return;
  if (container.dialect == sdk::kGgufDialect) {
    write_advice_keys(*this, container);
  } else {
    write_advice_file(*this, container);
  }
}

}  // namespace aprhost::model
