#include "libs/chat/chat_template.hpp"

#include "aprhost/sdk/text.hpp"

namespace aprhost::chat {
namespace {

using jinja::Value;

std::string choose(const ChatTemplate::Named& sources, bool has_tools) {
  if (has_tools && sources.contains("tool_use")) return "tool_use";
  if (sources.contains("default")) return "default";
  if (sources.empty()) sdk::fail(sdk::Status::kBadArgument, "the model has no chat template");
  std::vector<std::string> names;
  for (const auto& source : sources) names.push_back(source.first);
  sdk::fail(sdk::Status::kCannotLoad, "the model has no default chat template, only: ", sdk::join(names));
}

std::string describe(const std::string& name) {
  return name == "default" ? "chat template" : sdk::concat("chat template '", name, "'");
}

}  // namespace

ChatTemplate::ChatTemplate(const Named& sources, const Named& special_tokens, bool has_tools)
    : ChatTemplate(
          choose(sources, has_tools),
          [&](const std::string& name) { return jinja::Template(sdk::without_bom(sources.at(name))); },
          special_tokens) {}

ChatTemplate::ChatTemplate(const tokenizer::Vocabulary& vocabulary, const Conversation& conversation)
    : ChatTemplate(
          choose(vocabulary.chat_templates, !conversation.tools().is(jinja::Kind::kNone)),
          [&](const std::string& name) { return vocabulary.parsed_template(name); },
          vocabulary.special_tokens) {}

ChatTemplate::ChatTemplate(const std::string& name, const Parser& parse, const Named& special_tokens)
    : subject_(describe(name)), template_(sdk::with_subject(subject_, [&] { return parse(name); })) {
  for (const auto& [role, text] : special_tokens) defaults_.set(Value::of_text(role), Value::of_text(text));
  defaults_.set(Value::of_text("documents"), Value());
  defaults_.set(Value::of_text("add_generation_prompt"), Value::of_boolean(true));
}

jinja::Text ChatTemplate::render(const Conversation& conversation,
                                 const jinja::OutputWatcher& watcher) const {
  jinja::Dict variables = defaults_;
  for (const auto& [name, value] : conversation.variables().entries()) variables.set(name, value);
  variables.set(Value::of_text("messages"), Value::of_items(conversation.messages()));
  variables.set(Value::of_text("tools"), conversation.tools());
  if (conversation.continues() != Continues::kNothing)
    variables.set(Value::of_text("add_generation_prompt"), Value::of_boolean(false));
  try {
    return template_.render(variables, {}, watcher);
  } catch (const jinja::LimitPassed& error) {
    throw jinja::LimitPassed(sdk::concat(subject_, ": ", error.what()));
  } catch (const sdk::Error& error) {
    sdk::fail(error.status(), subject_, ": ", error.what());
  }
}

std::vector<std::string> ChatTemplate::unread(const Conversation& conversation) const {
  std::vector<std::string> names;
  if (conversation.tools().truthy() && !template_.mentions("tools")) names.emplace_back("tools");
  for (const auto& variable : conversation.variables().entries()) {
    const std::string_view name = variable.first.bytes();
    if (name == "add_generation_prompt" && conversation.continues() != Continues::kNothing) continue;
    if (!template_.mentions(name)) names.emplace_back(name);
  }
  return names;
}

}  // namespace aprhost::chat
