#include "libs/hub/templates.hpp"

#include <algorithm>

#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/mapped_file.hpp"
#include "aprhost/sdk/model_files.hpp"
#include "libs/hub/gguf_names.hpp"

namespace aprhost::hub {
namespace {

constexpr std::string_view kChatWords[] = {"instruct", "chat", "it"};
constexpr std::string_view kEndsOfTurn[] = {"<|im_end|>", "<|eot_id|>", "<end_of_turn>", "<|end|>",
                                            "<|return|>"};

// Null if there is none. Opening the model reports a damaged file.
sdk::Json tokenizer_setting(const Catalog& catalog, const std::string& folder, const char* key) {
  const std::string name = sdk::concat(folder, kTokenizerConfigFile);
  if (!catalog.names.contains(name)) return nullptr;
  const std::string path = catalog.open(name);
  try {
    sdk::Json config = sdk::parse_json(sdk::MappedFile::open(path)->content());
    return config.is_object() ? config[key] : sdk::Json();
  } catch (const sdk::Error&) {
    return nullptr;
  }
}

}  // namespace

bool is_template_file(const std::string& name) {
  const std::string file = name.substr(name.rfind('/') + 1);
  return file == kUsualTemplateFile || file == kLastResortTemplateFile ||
         name.ends_with(sdk::concat(sdk::kChatTemplateFolder, file));
}

bool has_usual_template(const Catalog& catalog, const std::string& folder) {
  return catalog.names.contains(sdk::concat(folder, kUsualTemplateFile)) ||
         !tokenizer_setting(catalog, folder, "chat_template").is_null();
}

bool is_made_for_chats(const std::string& repository, const Catalog& catalog, const std::string& folder) {
  const std::vector<std::string> words = words_of(repository.substr(repository.find('/')));
  if (std::ranges::find_first_of(words, kChatWords) != words.end()) return true;
  sdk::Json stop = tokenizer_setting(catalog, folder, "eos_token");
  if (stop.is_object()) stop = stop.value("content", sdk::Json());
  return stop.is_string() && std::ranges::count(kEndsOfTurn, stop.get<std::string>()) != 0;
}

}  // namespace aprhost::hub
