#include "apps/cli/options/prompt.hpp"

#include "apps/cli/input_file.hpp"
#include "apps/cli/io.hpp"
#include "apps/cli/options/user_text.hpp"
#include "aprhost/sdk/exact_json.hpp"
#include "aprhost/sdk/log.hpp"
#include "libs/chat/whole_prompt.hpp"

namespace aprhost::app {
namespace {

using sdk::fail;
using sdk::Status;
using OptionNames = std::initializer_list<std::string_view>;

void refuse_any(const Invocation& invocation, OptionNames options, std::string_view reason) {
  for (const std::string_view option : options) {
    if (invocation.has(option)) fail(Status::kBadArgument, "--", option, " ", reason);
  }
}

void refuse_template_options(const Invocation& invocation, std::string_view reason) {
  refuse_any(invocation, {"messages", "system", "system-file", "no-think", "template-var", "chat"}, reason);
}

void check_flags(const Invocation& invocation, const tokenizer::Vocabulary& vocabulary) {
  if (invocation.has("raw"))
    refuse_template_options(invocation, "needs the chat template, which --raw turns off");
  if (vocabulary.chat_templates.empty()) {
    refuse_template_options(invocation, "needs a chat template, and this model has none");
  }
}

// CRLF reads as LF, unless the text is to be taken as it is.
std::string read_prompt_text(const Invocation& invocation, std::optional<std::string_view> otherwise) {
  const std::optional<std::string> written =
      invocation.operands().size() > 1 ? invocation.operands()[1] : invocation.text("prompt");
  std::optional<std::string> text = read_user_text(
      invocation, written, invocation.has("raw") ? LineEnds::kAsTheyAre : LineEnds::kLineFeeds);
  if (!text && otherwise) return std::string(*otherwise);
  if (!text)
    fail(Status::kBadArgument,
         "there is no prompt; give -p TEXT, -f FILE or --messages FILE, or pipe text in");
  if (text->empty() && !written) {
    fail(Status::kBadArgument, "the prompt is empty: there is no text in ",
         input_name(invocation.text(invocation.has("input") ? "input" : "file").value()));
  }
  return std::move(*text);
}

// They show as a difference from what the text gives when all of it counts as the template's.
void warn_of_tokens_kept_as_text(const chat::Prompt& prompt, const core::Tokenizer& tokenizer,
                                 bool add_special) {
  if (prompt.spans.empty()) return;
  if (tokenizer.encode(prompt.text, {.add_special = add_special}) == prompt.tokens) return;
  sdk::warn(
      "special tokens written in the text stay plain text; to have them parsed, write the whole prompt "
      "yourself and run it with --raw");
}

chat::Prompt render(const Invocation& invocation, const tokenizer::Vocabulary& vocabulary,
                    chat::Conversation conversation) {
  set_template_variables(invocation, conversation);
  chat::Prompt prompt = chat::whole_prompt(vocabulary, conversation);
  for (const std::string& name : prompt.unread) warn_of_unread(invocation, name);
  warn_of_tokens_kept_as_text(prompt, vocabulary.tokenizer, false);
  return prompt;
}

}  // namespace

Options messages_options() {
  return {{"messages", "FILE", "a JSON object with OpenAI-style messages and optional tools; - is stdin"},
          {"no-think", "", "ask the chat template for a reply without reasoning"},
          {"template-var", "NAME=JSON", "set a variable of the chat template", true}};
}

Options system_options() {
  return {{"system", "TEXT", "the system message"}, {"system-file", "FILE", "read the system message here"}};
}

std::optional<std::string> read_system_message(const Invocation& invocation) {
  if (const std::optional<std::string> path = invocation.text("system-file")) {
    refuse_any(invocation, {"system"}, "cannot go with --system-file");
    std::string text = with_line_feeds(read_text(*path));
    text.erase(text.find_last_not_of('\n') + 1);  // As in --system "$(cat FILE)".
    if (text.empty()) fail(Status::kBadArgument, "--system-file: there is no text in ", input_name(*path));
    return text;
  }
  std::optional<std::string> text = invocation.text("system");
  if (text) require_utf8("--system", *text);
  return text;
}

Options prompt_options() {
  return Options{{"prompt,p", "TEXT", "the prompt; text from --file and from a pipe goes after it"},
                 {"file,f", "FILE", "add this file to the prompt; - is stdin; repeatable", true},
                 {"input,i", "FILE", "the same as --file", true},
                 {"chat", "", "insist on the chat template, which is used whenever there is one"},
                 {"raw", "", "use no chat template, and parse special tokens written in the text"}} +
         stdin_options() + system_options() + messages_options();
}

chat::Prompt read_messages_prompt(const Invocation& invocation, const tokenizer::Vocabulary& vocabulary) {
  refuse_any(invocation, {"prompt", "file", "input", "system", "system-file"},
             "cannot go with --messages, which gives the whole conversation");
  check_flags(invocation, vocabulary);
  const std::string path = invocation.text("messages").value();
  const sdk::Json request = read_request(path);
  return render(invocation, vocabulary,
                sdk::with_subject(input_name(path), [&] { return chat::Conversation::from_json(request); }));
}

void set_template_variables(const Invocation& invocation, chat::Conversation& conversation) {
  for (const std::string& setting : invocation.texts("template-var")) {
    require_utf8("--template-var", setting);
    const size_t sign = setting.find('=');
    if (sign == 0 || sign == std::string::npos) {
      fail(Status::kBadArgument, "--template-var needs NAME=JSON, not '", setting, "'");
    }
    const std::string name = setting.substr(0, sign);
    if (name == "enable_thinking") refuse_any(invocation, {"no-think"}, "already sets enable_thinking");
    sdk::Json value;
    try {
      value = sdk::parse_exact_json(setting.substr(sign + 1));
    } catch (const sdk::Error& error) {
      fail(Status::kBadArgument, "--template-var ", name, ": ", error.what(),
           "; a string needs its quotes, as in ", name, "='\"text\"'");
    }
    conversation.set_variable(name, value);
  }
  if (invocation.has("no-think")) conversation.set_variable("enable_thinking", false);
}

void warn_of_unread(const Invocation& invocation, const std::string& name) {
  const bool is_switch = name == "enable_thinking" && invocation.has("no-think");
  sdk::warn("the chat template never reads '", name, "', so ", is_switch ? "--no-think" : "it",
            " has no effect");
}

bool gives_prompt(const Invocation& invocation) {
  return invocation.operands().size() > 1 || invocation.has("prompt") || invocation.has("file") ||
         invocation.has("input") || invocation.has("messages");
}

chat::Prompt prompt_for_text(const Invocation& invocation, const tokenizer::Vocabulary& vocabulary,
                             const std::string& text, const std::optional<std::string>& system) {
  check_flags(invocation, vocabulary);
  if (invocation.has("raw")) return chat::plain_prompt(vocabulary, text, core::Origin::kTemplate);
  if (vocabulary.chat_templates.empty()) {
    chat::Prompt prompt = chat::plain_prompt(vocabulary, text, core::Origin::kMessage);
    warn_of_tokens_kept_as_text(prompt, vocabulary.tokenizer, true);
    return prompt;
  }
  chat::Conversation conversation;
  if (system) conversation.add_text("system", *system);
  conversation.add_text("user", text);
  return render(invocation, vocabulary, std::move(conversation));
}

chat::Prompt read_prompt(const Invocation& invocation, const tokenizer::Vocabulary& vocabulary,
                         std::optional<std::string_view> otherwise) {
  check_flags(invocation, vocabulary);
  if (invocation.operands().size() > 1)
    refuse_any(invocation, {"prompt", "messages"}, "cannot go with a prompt given by position");
  // First, since it may be what standard input holds.
  const std::optional<std::string> system = read_system_message(invocation);
  chat::Prompt prompt =
      invocation.has("messages")
          ? read_messages_prompt(invocation, vocabulary)
          : prompt_for_text(invocation, vocabulary, read_prompt_text(invocation, otherwise), system);
  if (prompt.tokens.empty()) fail(Status::kBadArgument, "the prompt is empty");
  return prompt;
}

}  // namespace aprhost::app
