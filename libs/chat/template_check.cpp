#include "libs/chat/template_check.hpp"

#include <algorithm>

#include "aprhost/sdk/text.hpp"
#include "aprhost/sdk/utf8.hpp"
#include "libs/tokenizer/export.hpp"
#include "libs/tokenizer/templates.hpp"

namespace aprhost::chat {
namespace {

// It survives escaping, trimming and a change of case.
constexpr std::string_view kUserProbe = "7305186429";

std::string_view text_in(const jinja::Value& message, std::string_view key) {
  const jinja::Value* value = message.dict().find(jinja::Value::of_text(key));
  return value != nullptr && value->is(jinja::Kind::kString) ? value->bytes() : std::string_view();
}

bool shows_as_it_is(const Prompt& prompt, std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
  text = text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
  // A search for all of a long text could take quadratic time.
  text = text.substr(0, 64);
  return !text.empty() &&
         std::any_of(prompt.spans.rbegin(), prompt.spans.rend(), [&](const core::TextSpan& span) {
           const std::string_view part =
               std::string_view(prompt.text).substr(span.begin, span.end - span.begin);
           return span.origin == core::Origin::kMessage && part.find(text) != std::string_view::npos;
         });
}

void require_probe(const ChatTemplate& chosen, const Conversation& conversation) {
  std::string text;
  try {
    text = chosen.render(conversation).view().bytes();
  } catch (const sdk::Error&) {
    return;  // A template that fails sends the model nothing.
  }
  if (text.find(kUserProbe) != std::string::npos) return;
  const std::string_view start = std::string_view(text).substr(0, 60);
  sdk::fail(sdk::Status::kCannotLoad, "the chat template leaves out the user's text: it gives ",
            text.empty() ? "nothing"
                         : sdk::concat('"', sdk::printable(start.substr(0, sdk::valid_utf8_bytes(start))),
                                       start.size() < text.size() ? "...\"" : "\""),
            "; name a sound one with --chat-template FILE");
}

Conversation probe_conversation() {
  Conversation conversation;
  conversation.add_text("user", kUserProbe);
  return conversation;
}

}  // namespace

void require_user_text(const ChatTemplate& chosen, const Conversation& conversation, const Prompt& prompt) {
  const jinja::Values& messages = conversation.messages();
  const auto last = std::find_if(messages.rbegin(), messages.rend(), [](const jinja::Value& message) {
    return text_in(message, "role") == "user";
  });
  if (last == messages.rend()) return require_probe(chosen, probe_conversation());
  if (shows_as_it_is(prompt, text_in(*last, "content"))) return;
  // The template may have changed the text, so it is asked again with one that it will not.
  jinja::Dict message = last->dict();
  message.set(jinja::Value::of_text("content"), jinja::Value::of_text(kUserProbe, core::Origin::kMessage));
  jinja::Values changed = messages;
  changed[messages.rend() - last - 1] = jinja::Value::of_dict(std::move(message));
  Conversation probe = conversation;
  probe.replace_messages(std::move(changed));
  require_probe(chosen, probe);
}

void require_sound_templates(const tokenizer::Vocabulary& vocabulary) {
  for (const bool has_tools : {false, true}) {
    std::optional<ChatTemplate> chosen;
    try {
      chosen.emplace(vocabulary.chat_templates, vocabulary.special_tokens, has_tools);
    } catch (const sdk::Error&) {
      continue;  // Using it reports that.
    }
    sdk::with_subject(vocabulary.template_source, [&] { require_probe(*chosen, probe_conversation()); });
  }
}

void use_template_file(const std::string& path, sdk::Container& model) {
  const tokenizer::Templates templates = tokenizer::read_template_file(path);
  sdk::with_subject(path, [&] {
    require_probe(ChatTemplate(templates, {{"bos_token", ""}, {"eos_token", ""}}, false),
                  probe_conversation());
  });
  tokenizer::replace_chat_templates(templates, model);
}

}  // namespace aprhost::chat
