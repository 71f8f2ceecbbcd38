#include "core/model_manifest.hpp"

#include <algorithm>
#include <filesystem>
#include <sstream>

#include "aprhost/sdk/cursor.hpp"
#include "aprhost/sdk/mapped_file.hpp"
#include "aprhost/sdk/text.hpp"
#include "core/manifest_settings.hpp"
#include "core/toml_file.hpp"

namespace aprhost::core {
namespace {

using sdk::Status;

constexpr uint64_t kMaxTableEntries = 4096;  // Each may cost a search of the vocabulary.
constexpr uint64_t kMaxSettings = 256;

constexpr std::pair<std::string_view, std::string ModelManifest::*> kTokenizerTexts[] = {
    {"algorithm", &ModelManifest::algorithm},
    {"fingerprint", &ModelManifest::fingerprint},
    {"pre", &ModelManifest::pre},
    {"pattern", &ModelManifest::pattern},
    {"plugin", &ModelManifest::plugin}};

toml::table section(const toml::table& table, std::string_view key) {
  if (!table.contains(key)) return {};
  if (!table[key].is_table()) sdk::fail(Status::kMalformed, "'", key, "' must be a table");
  return *table[key].as_table();
}

void allow_only(const toml::table& table, std::initializer_list<std::string_view> keys) {
  for (const auto& entry : table) {
    if (std::ranges::count(keys, entry.first.str()) == 0) {
      sdk::fail(Status::kMalformed, "unknown key '", entry.first.str(), "'; expected ", sdk::join(keys));
    }
  }
}

template <class Value>
std::map<std::string, Value> read_map(const toml::table& parent, std::string_view key) {
  const toml::table table = section(parent, key);
  sdk::require_at_most(sdk::concat("entries in ", key), table.size(), kMaxTableEntries);
  std::map<std::string, Value> values;
  for (const auto& entry : table)
    values.emplace(entry.first.str(), *toml_value<Value>(table, entry.first.str()));
  return values;
}

std::string format(const toml::node& node) {
  const auto with = [&](toml::format_flags flags) {
    std::ostringstream out;
    out << toml::toml_formatter(node, flags | toml::format_flags::indent_array_elements) << '\n';
    return out.str();
  };
  // The library escapes the controls from U+0080 on only along with all that is not ASCII.
  const std::string text = with(toml::format_flags::allow_unicode_strings);
  return sdk::printable(text, "\n") == text ? text : with(toml::format_flags::none);
}

// toml++ 3.3 does not quote a key for an apostrophe, a tab or a line break, so keys are written as strings.
std::string format_key(const std::string& key) {
  if (!key.empty() && key.find_first_not_of("abcdefghijklmnopqrstuvwxyz_") == std::string::npos) return key;
  std::string text = format(toml::value(key));
  text.pop_back();
  return text;
}

template <class Value>
std::string format_map(std::string_view name, const std::map<std::string, Value>& values) {
  std::string text = values.empty() ? "" : sdk::concat("\n[", name, "]\n");
  for (const auto& [key, value] : values) text += format_key(key) + " = " + format(toml::value<Value>(value));
  return text;
}

void agree(std::string_view key, std::string_view stated, std::string_view derived) {
  if (!stated.empty() && stated != derived) {
    sdk::fail(Status::kCheckFailed, "it contradicts the model: it gives ", key, " as '", stated,
              "', but the model has ", derived.empty() ? "none" : sdk::concat("'", derived, "'"));
  }
}

template <class Value>
void agree(const std::map<std::string, Value>& stated, const std::map<std::string, Value>& derived) {
  for (const auto& [key, value] : stated) {
    agree(key, sdk::concat(value), derived.contains(key) ? sdk::concat(derived.at(key)) : "");
  }
}

}  // namespace

std::string usual_manifest_path(const std::string& model_path) {
  std::error_code ignored;  // Opening the model reports it.
  if (!std::filesystem::is_directory(model_path, ignored)) return model_path + ".manifest.toml";
  return std::filesystem::path(model_path) / "manifest.toml";
}

std::string read_manifest_settings(const std::string& path) {
  const auto file = sdk::MappedFile::open(path);
  return sdk::with_subject(path, [&] {
    const toml::table settings = section(section(parse_toml(file->content()), "model"), "settings");
    sdk::require_at_most("entries in settings", settings.size(), kMaxSettings);
    std::ostringstream json;
    json << toml::json_formatter(settings);
    return json.str();
  });
}

ModelManifest ModelManifest::read(const std::string& path) {
  const auto file = sdk::MappedFile::open(path);
  return sdk::with_subject(path, [&] {
    const toml::table root = parse_toml(file->content());
    const toml::table model = section(root, "model");
    const toml::table tokenizer = section(root, "tokenizer");
    allow_only(root, {"model", "tokenizer"});
    allow_only(model, {"architecture", "sizes", "settings"});
    allow_only(tokenizer, {"algorithm", "fingerprint", "pre", "pattern", "plugin", "steps", "special_tokens",
                           "added_tokens"});
    ModelManifest manifest{.architecture = toml_value<std::string>(model, "architecture").value_or(""),
                           .sizes = read_map<int64_t>(model, "sizes"),
                           .steps = toml_strings(tokenizer, "steps"),
                           .special_tokens = read_map<std::string>(tokenizer, "special_tokens"),
                           .added_tokens = read_map<int64_t>(tokenizer, "added_tokens")};
    for (const auto& [key, field] : kTokenizerTexts) {
      manifest.*field = toml_value<std::string>(tokenizer, key).value_or("");
    }
    return manifest;
  });
}

std::string ModelManifest::to_toml() const {
  toml::table model;
  if (!architecture.empty()) model.insert("architecture", architecture);

  toml::table tokenizer;
  for (const auto& [key, field] : kTokenizerTexts) {
    if (!(this->*field).empty()) tokenizer.insert(key, this->*field);
  }
  toml::array names;
  for (const std::string& step : steps) names.push_back(step);
  tokenizer.insert("steps", std::move(names));

  return sdk::concat(format(toml::table{{"model", std::move(model)}}), format_map("model.sizes", sizes), "\n",
                     format(toml::table{{"tokenizer", std::move(tokenizer)}}),
                     format_map("tokenizer.added_tokens", added_tokens),
                     format_map("tokenizer.special_tokens", special_tokens));
}

void ModelManifest::require_agreement(const ModelManifest& stated) const {
  agree("architecture", stated.architecture, architecture);
  agree(stated.sizes, sizes);
  for (const auto& [key, field] : kTokenizerTexts) agree(key, stated.*field, this->*field);
  agree("steps", sdk::join(stated.steps), sdk::join(steps));
  agree(stated.special_tokens, special_tokens);
  agree(stated.added_tokens, added_tokens);
}

}  // namespace aprhost::core
