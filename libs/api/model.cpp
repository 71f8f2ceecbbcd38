// Loading, tokenizing and converting.
#include <mutex>

#include "aprhost/sdk/utf8.hpp"
#include "core/host.hpp"
#include "core/plugin_folders.hpp"
#include "libs/api/options.hpp"
#include "libs/api/parts.hpp"
#include "libs/chat/prompt.hpp"
#include "libs/chat/template_check.hpp"
#include "libs/chat/whole_prompt.hpp"
#include "libs/convert/conversion.hpp"
#include "libs/hub/opening.hpp"

namespace aprhost {
namespace {

void silence_by_default() {
  static std::once_flag once;
  std::call_once(once, [] { core::redirect_log({}); });
}

std::shared_ptr<const core::Registry> find_plugins(const std::vector<std::string>& added) {
  silence_by_default();
  return std::make_shared<core::Registry>(core::SearchPath{core::default_plugin_folders(), added});
}

core::ModelFile open_model(const core::Registry& registry, const std::string& name, hub::OpenOptions options,
                           const std::string& template_path) {
  options.needs_template = template_path.empty();
  core::ModelFile file = hub::open_model(registry, name, options);
  if (!template_path.empty()) chat::use_template_file(template_path, file.container);
  return file;
}

}  // namespace

Model::Model(const std::string& name, const LoadOptions& options) {
  const LoadOptions all = api::completed(options);
  const auto registry = find_plugins(all.plugin_folders);
  // The manifest and the template are not those of a draft model.
  const auto open = [registry, name, all](const std::string& file) {
    return open_model(
        *registry, file,
        {.local = {.manifest = file == name ? all.manifest : std::nullopt, .no_lora = all.no_lora}},
        file == name ? all.chat_template : "");
  };
  parts_ = std::make_unique<Parts>(registry, open, name, all);
  parts_->engine();
}

Model::Model(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}
Model::Model(Model&& other) noexcept = default;
Model& Model::operator=(Model&& other) noexcept = default;
Model::~Model() = default;

std::vector<Token> Model::tokenize(std::string_view text, bool parse_special) const {
  return chat::plain_prompt(parts_->vocabulary, std::string(text),
                            parse_special ? core::Origin::kTemplate : core::Origin::kMessage)
      .tokens;
}

std::string Model::lost_bytes(std::string_view text) const {
  std::string lost;
  parts_->vocabulary.tokenizer.encode(text, {.lost = &lost});
  return lost;
}

std::string Model::detokenize(std::span<const Token> tokens) const {
  return parts_->vocabulary.tokenizer.decode(tokens);
}

std::vector<Token> Model::chat_prompt(const std::vector<Message>& messages) const {
  chat::Conversation conversation;
  for (const auto& [role, content] : messages) {
    // A template may leave out a message whose role it does not know.
    if (role != "system" && role != "user" && role != "assistant") {
      sdk::fail(sdk::Status::kBadArgument, "the role '", role, "' is not system, user or assistant");
    }
    if (const size_t valid = sdk::valid_utf8_bytes(content); valid != content.size()) {
      sdk::fail(sdk::Status::kBadArgument, "a message is not UTF-8 at byte ", valid);
    }
    conversation.add_text(role, content);
  }
  return chat::whole_prompt(parts_->vocabulary, conversation).tokens;
}

void convert_model(const std::string& source, const std::string& destination, const ConvertOptions& options) {
  const ConvertOptions all = api::completed(options);
  const auto registry = find_plugins(all.plugin_folders);
  convert::Request request{.replace = all.replace};
  if (!all.quantize.empty()) request.stages.push_back(convert::stage_to_type(all.quantize));
  hub::OpenOptions opening{.local = {.no_lora = all.no_lora}, .card = true};
  // Without a format plugin, opening the source says so.
  if (!registry->of_kind("format").empty())
    opening.copied_dialects = convert::choose_target(*registry, destination, request).dialects();
  convert::Conversion(*registry, open_model(*registry, source, opening, all.chat_template), destination,
                      std::move(request))
      .run([](std::string_view, uint64_t, uint64_t) {});
}

void set_log(std::function<void(bool is_warning, std::string_view message)> receive) {
  silence_by_default();
  core::redirect_log(std::move(receive));
}

}  // namespace aprhost
