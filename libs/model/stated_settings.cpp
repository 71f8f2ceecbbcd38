#include "libs/model/stated_settings.hpp"

#include <algorithm>

#include "aprhost/sdk/error.hpp"

namespace aprhost::model {
namespace {

using sdk::Status;
using sdk::Value;

[[noreturn]] void refuse_contradiction(std::string_view key, const Config& values) {
  sdk::fail(Status::kCheckFailed, "it contradicts the model: it gives ", key, " as ", values.json(key),
            ", but the model states another value");
}

// llama.cpp refuses a whole number where it expects a real one.
bool is_real(std::string_view key) {
  constexpr std::string_view kWords[] = {"freq_base", "factor", "softcapping", "epsilon", "scale", "beta"};
  return std::ranges::any_of(kWords, [&](auto word) { return key.find(word) != std::string_view::npos; });
}

Value gguf_value(std::string_view key, const Config& values) {
  const std::string json = values.json(key);
  if (json.starts_with('"')) return Value::of_text(values.text(key).value_or(""));
  if (json == "true" || json == "false") return Value::of(json == "true");
  if (json.starts_with('[')) return Value::of_numbers(values.sizes(key));
  if (json.starts_with('{'))
    sdk::fail(Status::kMalformed, "'", key, "' is a table; put a GGUF key with dots in quotes");
  if (is_real(key)) return Value::of(static_cast<float>(values.number(key).value_or(0)));
  return Value::of(values.size(key, 0).value_or(0));
}

}  // namespace

StatedSettings::StatedSettings(sdk::Container& container) : container_(container) {
  if (is_gguf()) {
    architecture_ = container.metadata.text("general.architecture").value_or("");
    return;
  }
  sdk::with_subject(kConfigName, [&] {
    whole_ = Config::of(container);
    text_ = whole_.child("text_config").value_or(whole_);
    architecture_ = whole_.text("model_type").value_or("");
  });
}

bool StatedSettings::has(std::string_view key) const {
  return is_gguf() ? find(key) != nullptr : text_.has(key);
}

std::optional<double> StatedSettings::number(std::string_view key) const {
  if (!is_gguf()) return sdk::with_subject(kConfigName, [&] { return text_.number(key); });
  const Value* value = find(key);
  return value != nullptr ? value->number() : std::nullopt;
}

void StatedSettings::supply(std::string_view key, const Config& values) {
  if (is_gguf()) return supply_gguf(key, values);
  supply_config(key, values);
}

void StatedSettings::supply_gguf(std::string_view key, const Config& values) {
  Value value = gguf_value(key, values);
  const Value* present = find(key);
  if (present == nullptr) return set(key, std::move(value));
  if (value.number() ? present->number() != value.number() : *present != value)
    refuse_contradiction(key, values);
}

void StatedSettings::supply_config(std::string_view key, const Config& values) {
  Config wanted;
  wanted.copy(key, values);
  if (values.json(key) == R"("none")") wanted.set_null(key);
  if (text_.has(key)) {
    if (!text_.agrees(key, wanted)) refuse_contradiction(key, values);
    return;
  }
  text_.copy(key, wanted);
  whole_.store(container_);
}

}  // namespace aprhost::model
