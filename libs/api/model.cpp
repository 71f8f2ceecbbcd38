// Model, but for `generate` and `chat`.
#include "libs/api/conversation.hpp"
#include "libs/api/loaded_model.hpp"
#include "libs/api/options.hpp"

namespace aprhost {

Model::Model(const std::string& name, const LoadOptions& options)
    : parts_(std::make_unique<Parts>(name, api::completed(options))) {}

Model::Model(Model&& other) noexcept = default;
Model& Model::operator=(Model&& other) noexcept = default;
Model::~Model() = default;

std::vector<Token> Model::tokenize(std::string_view text, bool parse_special) const {
  return parts_->tokenize(text, parse_special);
}

std::string Model::lost_bytes(std::string_view text) const {
  std::string lost;
  parts_->tokenizer().encode(text, {.lost = &lost});
  return lost;
}

std::string Model::detokenize(std::span<const Token> tokens) const {
  return parts_->tokenizer().decode(tokens);
}

std::vector<Token> Model::chat_prompt(const std::vector<Message>& messages) const {
  chat::Conversation conversation;
  for (const auto& [role, content] : messages) conversation.add_message(api::text_message(role, content));
  return runtime::render(parts_->model(), {.input = std::move(conversation)}).tokens;
}

void Model::cancel() noexcept { parts_->cancel_all(); }

void Model::swap_backend(const std::string& name) { parts_->runner().swap(name); }

std::string Model::backend() { return parts_->runner().status().backend; }

}  // namespace aprhost
