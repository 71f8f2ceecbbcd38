// What a folder's files say of its chat template, without which a prompt would reach the model raw.
#pragma once

#include <string>

#include "libs/hub/selection.hpp"

namespace aprhost::hub {

constexpr std::string_view kUsualTemplateFile = "chat_template.jinja";
// It counts only if there is no other template, and transformers' tokenizers never ask for it.
constexpr std::string_view kLastResortTemplateFile = "chat_template.json";
constexpr std::string_view kTokenizerConfigFile = "tokenizer_config.json";

// Whether the file holds templates and nothing else.
bool is_template_file(const std::string& name);

// Whether kUsualTemplateFile is among the catalog's names, or the tokenizer's settings hold a template.
bool has_usual_template(const Catalog& catalog, const std::string& folder);

// Whether the repository's name, or a stop token that ends a turn, shows that the model was made for chats.
bool is_made_for_chats(const std::string& repository, const Catalog& catalog, const std::string& folder);

}  // namespace aprhost::hub
