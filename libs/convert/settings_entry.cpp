#include "libs/convert/settings_entry.hpp"

#include <map>

#include "aprhost/sdk/entries.hpp"
#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/python_json.hpp"

namespace aprhost::convert {
namespace {

using sdk::Metadata;

// In the order of their names. A config's members are JSON text, so the way that it was saved does not count.
Metadata settings_of(const sdk::Container& container) {
  std::map<std::string, sdk::Value> sorted;
  if (container.dialect == sdk::kGgufDialect) {
    constexpr std::string_view kArchitectureKey = "general.architecture";
    const std::string prefix = sdk::concat(container.metadata.text(kArchitectureKey).value_or(""), '.');
    for (const Metadata::Entry& entry : container.metadata) {
      if (entry.key == kArchitectureKey || entry.key.starts_with(prefix))
        sorted.emplace(entry.key, entry.value);
    }
  } else if (const sdk::Asset* file = container.find_asset("config.json")) {
    const sdk::Json config =
        sdk::with_subject(file->name, [&] { return sdk::parse_python_json(file->content); });
    for (const auto& member : config.items())
      sorted.emplace(member.key(), sdk::Value::of_text(member.value().dump()));
  }
  Metadata settings;
  for (const auto& [key, value] : sorted) settings.append(key, value);
  return settings;
}

}  // namespace

void write_settings_entry(sdk::Container& container) {
  const Metadata settings = settings_of(container);
  if (settings.size() == 0) return;
  container.metadata.set(
      std::string(kSettingsKey),
      sdk::make_entry(sdk::fingerprint({.tensors = container.tensors}), sdk::encode_payload(settings)));
}

bool check_settings_entry(const sdk::Container& container) {
  const sdk::Value* entry = container.metadata.find(kSettingsKey);
  if (entry == nullptr) return false;
  const auto payload =
      sdk::read_entry(kSettingsKey, *entry, sdk::fingerprint({.tensors = container.tensors}));
  if (!payload) return false;
  const Metadata written = sdk::with_subject(kSettingsKey, [&] { return sdk::decode_payload(*payload); });
  const Metadata present = settings_of(container);
  const auto require_among = [](const Metadata& settings, const Metadata& others) {
    for (const Metadata::Entry& setting : settings) {
      const sdk::Value* other = others.find(setting.key);
      if (other != nullptr && *other == setting.value) continue;
      sdk::fail(sdk::Status::kCheckFailed, "the setting '", setting.key,
                "' has changed since the file was written; if that was meant, convert the model again");
    }
  };
  require_among(written, present);
  require_among(present, written);
  return true;
}

}  // namespace aprhost::convert
