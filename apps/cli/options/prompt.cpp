#include "apps/cli/options/prompt.hpp"

#include "apps/cli/input_file.hpp"
#include "apps/cli/io.hpp"
#include "apps/cli/options/generation.hpp"
#include "apps/cli/options/user_text.hpp"
#include "aprhost/sdk/exact_json.hpp"
#include "aprhost/sdk/log.hpp"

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

constexpr std::string_view kTokensStayText =
    "special tokens written in the text stay plain text; to have them parsed, write the whole prompt "
    "yourself and run it with --raw";

sdk::Json parse_variable(const std::string& name, std::string_view text) {
  try {
    return sdk::parse_exact_json(text);
  } catch (const sdk::Error& error) {
    fail(Status::kBadArgument, "--template-var ", name, ": ", error.what(),
         "; a string needs its quotes, as in ", name, "='\"text\"'");
  }
}

// Runs `body`, whose errors then name the --messages file, if there is one.
template <class Body>
auto naming_the_file(const Invocation& invocation, const Body& body) {
  const std::optional<std::string> path = invocation.text("messages");
  return path ? sdk::with_subject(input_name(*path), body) : body();
}

runtime::Request read_messages_file(const Invocation& invocation, const runtime::Request& base) {
  refuse_any(invocation, {"prompt", "file", "input", "system", "system-file"},
             "cannot go with --messages, which gives the whole conversation");
  const std::string path = invocation.text("messages").value();
  sdk::Json content = read_request(path);
  runtime::Request request = naming_the_file(invocation, [&] {
    content = as_request_object(std::move(content));
    openai::Fields fields(content);
    return request_from_file(invocation, base, fields, input_name(path));
  });
  set_template_variables(invocation, request);
  return request;
}

runtime::Request read_question(const Invocation& invocation, const runtime::Model& model,
                               runtime::Request base, std::optional<std::string_view> otherwise) {
  uses_template(invocation, model);  // A conflict of flags shows before stdin is read.
  if (invocation.operands().size() > 1)
    refuse_any(invocation, {"prompt", "messages"}, "cannot go with a prompt given by position");
  if (invocation.has("messages")) return read_messages_file(invocation, base);
  // First, since it may be what standard input holds.
  const std::optional<std::string> system = read_system_message(invocation);
  set_text(invocation, model, read_prompt_text(invocation, otherwise), system, base);
  const auto* plain = std::get_if<runtime::PlainText>(&base.input);
  if (plain != nullptr && plain->text.empty() && runtime::render(model, base).tokens.empty())
    fail(Status::kBadArgument, "the prompt is empty");
  return base;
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

bool gives_prompt(const Invocation& invocation) {
  return invocation.operands().size() > 1 || invocation.has("prompt") || invocation.has("file") ||
         invocation.has("input") || invocation.has("messages");
}

bool uses_template(const Invocation& invocation, const runtime::Model& model) {
  const bool is_raw = invocation.has("raw");
  if (!is_raw && !model.vocabulary().chat_templates.empty()) return true;
  refuse_any(invocation, {"messages", "system", "system-file", "no-think", "template-var", "chat"},
             is_raw ? "needs the chat template, which --raw turns off"
                    : "needs a chat template, and this model has none");
  return false;
}

void set_text(const Invocation& invocation, const runtime::Model& model, std::string text,
              const std::optional<std::string>& system, runtime::Request& request) {
  if (!uses_template(invocation, model)) {
    const core::Origin origin = invocation.has("raw") ? core::Origin::kTemplate : core::Origin::kMessage;
    request.input = runtime::PlainText{std::move(text), origin};
    return;
  }
  auto& conversation = request.input.emplace<chat::Conversation>();
  if (system) conversation.add_text("system", *system);
  conversation.add_text("user", text);
  set_template_variables(invocation, request);
}

void set_template_variables(const Invocation& invocation, runtime::Request& request) {
  const auto set = [&](const std::string& name, const sdk::Json& value) {
    std::get<chat::Conversation>(request.input).set_variable(name, value);
    request.hints.push_back(name);
  };
  for (const std::string& setting : invocation.texts("template-var")) {
    require_utf8("--template-var", setting);
    const size_t sign = setting.find('=');
    if (sign == 0 || sign == std::string::npos) {
      fail(Status::kBadArgument, "--template-var needs NAME=JSON, not '", setting, "'");
    }
    const std::string name = setting.substr(0, sign);
    if (name == "enable_thinking") refuse_any(invocation, {"no-think"}, "already sets enable_thinking");
    set(name, parse_variable(name, setting.substr(sign + 1)));
  }
  if (invocation.has("no-think")) set("enable_thinking", false);
}

sdk::Json as_request_object(sdk::Json content) {
  if (content.is_array()) return sdk::Json::object({{"messages", std::move(content)}});
  if (!content.contains("messages") || !content["messages"].is_array())
    fail(Status::kMalformed, "expected a JSON object with 'messages', which is an array");
  return content;
}

runtime::Plan read_plan(const Invocation& invocation, const runtime::Model& model, runtime::Request base) {
  runtime::Request request = read_question(invocation, model, std::move(base), std::nullopt);
  runtime::Plan plan =
      naming_the_file(invocation, [&] { return runtime::prepare(model, std::move(request)); });
  RequestWarnings warnings(invocation);
  warnings.of_variables(plan.turn.prompt);
  warnings.of_special_tokens(plan.turn.prompt, model);
  warnings.of_sampling(plan);
  return plan;
}

chat::Prompt read_prompt(const Invocation& invocation, const runtime::Model& model,
                         std::optional<std::string_view> otherwise) {
  const runtime::Request request = read_question(invocation, model, {}, otherwise);
  chat::Prompt prompt = naming_the_file(invocation, [&] { return runtime::render(model, request); });
  RequestWarnings warnings(invocation);
  warnings.of_variables(prompt);
  warnings.of_special_tokens(prompt, model);
  return prompt;
}

void RequestWarnings::of_variables(const chat::Prompt& prompt) {
  for (const std::string& name : prompt.unread) {
    const bool is_switch = name == "enable_thinking" && invocation_.has("no-think");
    warn_once(sdk::concat("the chat template never reads '", name, "', so ", is_switch ? "--no-think" : "it",
                          " has no effect"));
  }
}

// They show as a difference from what the text gives when all of it counts as the template's.
void RequestWarnings::of_special_tokens(const chat::Prompt& prompt, const runtime::Model& model) {
  if (prompt.spans.empty() || given_.contains(kTokensStayText)) return;
  const tokenizer::Vocabulary& vocabulary = model.vocabulary();
  const bool is_plain = vocabulary.chat_templates.empty();
  if (vocabulary.tokenizer.encode(prompt.text, {.add_special = is_plain}) != prompt.tokens)
    warn_once(std::string(kTokensStayText));
}

void RequestWarnings::of_sampling(const runtime::Plan& plan) {
  const runtime::SamplingOptions& given = plan.request.sampling;
  const bool narrows =
      given.top_k.value_or(0) > 1 || given.top_p.value_or(1) < 1 || given.min_p.value_or(0) > 0;
  if (narrows && plan.sampling.temperature == 0)
    warn_once("--top-k, --top-p and --min-p have no effect unless --temperature is above 0");
}

void RequestWarnings::warn_once(const std::string& warning) {
  if (given_.insert(warning).second) sdk::warn(warning);
}

}  // namespace aprhost::app
