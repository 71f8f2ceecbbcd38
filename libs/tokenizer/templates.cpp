#include "libs/tokenizer/templates.hpp"

#include "aprhost/sdk/mapped_file.hpp"
#include "aprhost/sdk/model_files.hpp"
#include "aprhost/sdk/python_json.hpp"
#include "aprhost/sdk/text.hpp"
#include "libs/tokenizer/json.hpp"

namespace aprhost::tokenizer {
namespace {

constexpr std::string_view kTemplateKey = "tokenizer.chat_template";
constexpr std::string_view kNamedTemplateKey = "tokenizer.chat_template.";
constexpr std::string_view kTemplateNamesKey = "tokenizer.chat_templates";

// The template's name, if the key holds one.
std::optional<std::string> template_in_key(std::string_view key) {
  if (key == kTemplateKey) return "default";
  if (key.starts_with(kNamedTemplateKey)) return std::string(key.substr(kNamedTemplateKey.size()));
  return std::nullopt;
}

std::optional<std::string> template_in_file(std::string_view name) {
  if (name == "chat_template.jinja") return "default";
  if (!name.starts_with(sdk::kChatTemplateFolder) || !name.ends_with(".jinja")) return std::nullopt;
  name.remove_prefix(sdk::kChatTemplateFolder.size());
  return std::string(name.substr(0, name.rfind('.')));
}

// One template, or a list or object of named ones.
Templates templates_in_json(const Json& file) {
  const Json& json = member(file, "chat_template");
  Templates templates;
  if (json.is_array()) {
    for (const Json& entry : json) {
      templates.emplace(text_of(member(entry, "name"), "a template's name"),
                        text_of(member(entry, "template"), "a template"));
    }
  } else if (json.is_object()) {
    for (const auto& [name, source] : object_of(json, ""))
      templates.emplace(name, text_of(source, "a template"));
  } else if (!json.is_null()) {
    templates.emplace("default", text_of(json, "chat_template"));
  }
  std::erase_if(templates, [](const auto& entry) { return entry.second.empty(); });
  return templates;
}

}  // namespace

Json templates_json(const Templates& templates) {
  if (templates.size() == 1 && templates.contains("default")) return templates.at("default");
  Json list;
  for (const auto& [name, source] : templates)
    list.push_back(Json::object({{"name", name}, {"template", source}}));
  return list;
}

Templates read_gguf_templates(const sdk::Metadata& metadata) {
  Templates templates;
  for (const sdk::Metadata::Entry& entry : metadata) {
    const std::optional<std::string> name = template_in_key(entry.key);
    if (name && !metadata.text(entry.key)->empty()) templates[*name] = *metadata.text(entry.key);
  }
  return templates;
}

// Files of their own outrank tokenizer_config.json. Where there is neither, a processor's file counts.
Templates read_folder_templates(const sdk::Container& container) {
  Templates templates;
  for (const sdk::Asset& asset : container.assets) {
    if (const auto name = template_in_file(asset.name)) templates[*name] = sdk::without_bom(asset.content);
  }
  for (const char* name : {"tokenizer_config.json", "chat_template.json"}) {
    if (!templates.empty()) break;
    const Json file = read_json_file(container, name);
    templates = sdk::with_subject(name, [&] { return templates_in_json(file); });
  }
  return templates;
}

Templates read_template_file(const std::string& path) {
  const auto file = sdk::MappedFile::open(path);
  if (!sdk::lower_case(path).ends_with(".json"))
    return {{"default", std::string(sdk::without_bom(file->content()))}};
  return sdk::with_subject(path, [&] {
    Templates templates = templates_in_json(sdk::parse_python_json(file->content()));
    if (templates.empty()) sdk::fail(sdk::Status::kMalformed, "it has no chat_template");
    return templates;
  });
}

void write_gguf_templates(const Templates& templates, sdk::Metadata& metadata) {
  for (const sdk::Metadata::Entry& entry : sdk::Metadata(metadata)) {
    if (template_in_key(entry.key) || entry.key == kTemplateNamesKey) metadata.erase(entry.key);
  }
  std::vector<std::string> names;
  for (const auto& [name, source] : templates) {
    if (name != "default") names.push_back(name);
    metadata.set(name == "default" ? std::string(kTemplateKey) : sdk::concat(kNamedTemplateKey, name),
                 sdk::Value::of_text(source));
  }
  if (!names.empty()) metadata.set(std::string(kTemplateNamesKey), sdk::Value::of_texts(std::move(names)));
}

void write_folder_templates(const Templates& templates, sdk::Container& container) {
  std::erase_if(container.assets, [](const sdk::Asset& asset) {
    return template_in_file(asset.name) || asset.name == "chat_template.json";
  });
  Json config = read_json_file(container, "tokenizer_config.json");
  if (templates.empty() && !config.contains("chat_template")) return;
  config["chat_template"] = templates_json(templates);
  write_json_file(container, "tokenizer_config.json", config, 2);
}

}  // namespace aprhost::tokenizer
