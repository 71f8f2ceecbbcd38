// A stage that edits a tokenizer: `set=KEY=VALUE` for a key, whose type its name decides, or
// `file=NAME=TEXT`.
#include <algorithm>

#include "aprhost/sdk/plugin.hpp"
#include "aprhost/sdk/stage.hpp"

namespace aprhost {
namespace {

struct Editing {
  static constexpr std::string_view kDialect = "";
  static constexpr std::string_view kOptions[] = {"set", "file"};

  static sdk::Value value_of(std::string_view key, const std::string& text) {
    if (key.ends_with("_id")) return sdk::Value::of<uint32_t>(std::stoul(text));
    return key.ends_with("_token") ? sdk::Value::of(text == "true") : sdk::Value::of_text(text);
  }

  static sdk::StageResult apply(sdk::Container model, const sdk::StageOptions& options) {
    for (const std::string& edit : options.all("set")) {
      const std::string key = edit.substr(0, edit.find('='));
      model.metadata.set(key, value_of(key, edit.substr(key.size() + 1)));
    }
    for (const std::string& edit : options.all("file")) {
      const std::string name = edit.substr(0, edit.find('='));
      std::erase_if(model.assets, [&](const sdk::Asset& asset) { return asset.name == name; });
      model.assets.push_back(sdk::Asset::owned(name, edit.substr(name.size() + 1)));
    }
    return {std::move(model), {"edits the tokenizer"}};
  }
};

}  // namespace
}  // namespace aprhost

APRH_PLUGIN(APRH_STAGE_ID, aprhost::sdk::stage_api<aprhost::Editing>())
