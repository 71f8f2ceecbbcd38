// Where each dialect keeps its chat templates.
#pragma once

#include <map>
#include <string>

#include "aprhost/sdk/container.hpp"

namespace aprhost::tokenizer {

// Jinja by name: "default", "tool_use", ...
using Templates = std::map<std::string, std::string>;

// An empty key or JSON string means that there is no template. An empty file is a damaged one, and is kept so
// that it is refused when it is used.
Templates read_gguf_templates(const sdk::Metadata& metadata);
Templates read_folder_templates(const sdk::Container& container);
// A file of Jinja, or a JSON file with the key "chat_template", such as tokenizer_config.json.
Templates read_template_file(const std::string& path);

// Each removes the templates that were there.
void write_gguf_templates(const Templates& templates, sdk::Metadata& metadata);
void write_folder_templates(const Templates& templates, sdk::Container& container);

}  // namespace aprhost::tokenizer
