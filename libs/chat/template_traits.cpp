#include "libs/chat/template_traits.hpp"

#include <algorithm>

#include "aprhost/sdk/json.hpp"
#include "libs/chat/calls/cursor.hpp"
#include "libs/chat/calls/syntax.hpp"
#include "libs/chat/chat_template.hpp"
#include "libs/chat/reply_parser.hpp"

namespace aprhost::chat {
namespace {

using sdk::Json;

constexpr std::string_view kSystem = R"({"role": "system", "content": "probe_system"})";
constexpr std::string_view kSystemWithTools =
    R"({"role": "system", "content": "Hello", "tools": "probe_function"})";
constexpr std::string_view kQuestion = R"({"role": "user", "content": "Hello"})";
constexpr std::string_view kGreeting = R"({"role": "assistant", "content": "Hello"})";
constexpr std::string_view kSecondCall = R"(, {"id": "f5g6h7i8j", "type": "function",
    "function": {"name": "probe_function", "arguments": {"x": "probe_second"}}})";
constexpr std::string_view kPlainSchema = R"({"type": "string", "description": "probe_parameter"})";

// A function with one parameter.
std::string tools_with(std::string_view name = "x", std::string_view schema = kPlainSchema,
                       std::string_view more_keywords = "") {
  return sdk::concat(R"([{"type": "function", "function": {"name": "probe_function", "description": "Probes",
      "parameters": {"type": "object", "required": [")",
                     name, R"("], "properties": {")", name, "\": ", schema, '}', more_keywords, "}}}]");
}

// A question, a call and its result.
std::string dialogue_with(std::string_view content = "", std::string_view more_calls = "") {
  return sdk::concat(kQuestion, R"(, {"role": "assistant", "content": ")", content, R"(", "tool_calls": [
      {"id": "a1b2c3d4e", "type": "function", "function": {"name": "probe_function",
      "arguments": {"x": "probe_argument"}}})",
                     more_calls, R"(]},
      {"role": "tool", "tool_call_id": "a1b2c3d4e", "name": "probe_function", "content": "probe_result"})");
}

bool contains_text(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// Empty if the template refuses.
std::string render(const tokenizer::Vocabulary& vocabulary, std::string_view messages,
                   std::string_view tools) {
  const Json request =
      sdk::parse_json(sdk::concat(R"({"messages": [)", messages, R"(], "tools": )", tools, "}"));
  try {
    const ChatTemplate chosen(vocabulary.chat_templates, vocabulary.special_tokens, tools != "null");
    return std::string(chosen.render(Conversation::from_json(request)).view().bytes());
  } catch (const sdk::Error&) {
    return {};
  }
}

ToolTraits::History history_of(const tokenizer::Vocabulary& vocabulary, std::string_view tools) {
  const auto text_of = [&](std::string_view messages) { return render(vocabulary, messages, tools); };
  const std::string text = text_of(dialogue_with());
  ToolTraits::History history{contains_text(text, "probe_argument"), contains_text(text, "probe_result")};
  if (!history.calls || !history.results) return history;
  history.result_ids = text.find("a1b2c3d4e") != text.rfind("a1b2c3d4e");
  history.one_call_a_message = !contains_text(text_of(dialogue_with("", kSecondCall)), "probe_second");
  const std::string spoken = text_of(dialogue_with("probe_content"));
  history.content_after_results =
      contains_text(spoken, "probe_content") && spoken.find("probe_content") > spoken.find("probe_result");
  history.needs_reply_to_results = text_of(sdk::concat(dialogue_with(), ',', kQuestion)).empty();
  return history;
}

void probe_parameters(const tokenizer::Vocabulary& vocabulary, ToolTraits& traits) {
  const auto shows = [&](const std::string& tools) {
    return contains_text(render(vocabulary, kQuestion, tools), "probe_parameter");
  };
  if (!shows(tools_with())) return;
  traits.loses_references = !shows(
      tools_with("x", R"({"$ref": "#/$defs/x"})", sdk::concat(R"(, "$defs": {"x": )", kPlainSchema, '}')));
  for (const std::string_view name : {"description", "type", "properties", "required", "nullable"}) {
    if (!shows(tools_with(name))) traits.lost_parameter_names.push_back(name);
  }
}

bool reads_back(const CallSyntax& syntax, std::string_view text) {
  ReplyParser parser({.calls = &syntax, .functions = {{"probe_function", {}}}});
  parser.push(text);
  parser.finish(ReplyParser::Ending::kCut);
  const std::vector<ToolCall>& calls = parser.reply().calls;
  return !calls.empty() && contains_text(calls[0].arguments, "\"probe_argument\"");
}

// `history` has a call, and `prompt` is what came before it.
const CallSyntax* syntax_of_call(std::string_view prompt, std::string_view history) {
  for (const CallSyntax* syntax : call_syntaxes()) {
    const std::string_view opener = syntax->opener_is_optional ? "" : syntax->markers.opener;
    const size_t start = opener.empty()
                             ? (history.starts_with(prompt) ? prompt.size() : std::string_view::npos)
                             : history.rfind(opener, history.find("probe_argument"));
    if (syntax->is_shown_by == nullptr || start == std::string_view::npos) continue;
    std::string_view call = history.substr(start + opener.size());
    while (!call.empty() && is_space(call.front())) call.remove_prefix(1);
    call = call.substr(0, call.find("probe_argument"));
    if (syntax->is_shown_by({prompt, call}) && reads_back(*syntax, history.substr(start))) return syntax;
  }
  return nullptr;
}

// For a template that tells the model how to call, and expects earlier calls as an assistant's content.
const CallSyntax* syntax_of_instructions(std::string_view prompt) {
  for (const CallSyntax* syntax : call_syntaxes()) {
    if (syntax->is_taught_by != nullptr && syntax->is_taught_by({prompt})) return syntax;
  }
  return nullptr;
}

}  // namespace

ToolTraits ToolTraits::of(const tokenizer::Vocabulary& vocabulary) {
  ToolTraits traits;
  traits.takes_system =
      contains_text(render(vocabulary, sdk::concat(kSystem, ',', kQuestion), "null"), "probe_system");
  const std::string tools = tools_with();
  const std::string prompt = render(vocabulary, kQuestion, tools);
  traits.describes_tools = contains_text(prompt, "probe_function");
  if (!traits.describes_tools) {
    const std::string offer = render(vocabulary, sdk::concat(kSystemWithTools, ',', kQuestion), "null");
    if (contains_text(offer, "probe_function")) traits.syntax = syntax_of_instructions(offer);
    traits.takes_tools_from_system = traits.describes_tools = traits.syntax != nullptr;
    if (traits.syntax == nullptr) {
      traits.syntax = &generic_syntax();
    } else {
      traits.with_tools = traits.without_tools = history_of(vocabulary, "null");
    }
    return traits;
  }
  const std::string guided = render(vocabulary, sdk::concat(kSystem, ',', dialogue_with()), tools);
  traits.loses_system_before_a_result =
      traits.takes_system && contains_text(guided, "probe_result") && !contains_text(guided, "probe_system");
  traits.gives_first_message_to_user = render(vocabulary, kGreeting, tools) == prompt;
  probe_parameters(vocabulary, traits);
  traits.with_tools = history_of(vocabulary, tools);
  traits.without_tools = history_of(vocabulary, "null");
  traits.syntax = traits.with_tools.calls ? syntax_of_call(prompt, render(vocabulary, dialogue_with(), tools))
                                          : syntax_of_instructions(prompt);
  return traits;
}

bool templates_mention(const tokenizer::Vocabulary& vocabulary, std::string_view text) {
  return std::any_of(vocabulary.chat_templates.begin(), vocabulary.chat_templates.end(),
                     [&](const auto& named) { return contains_text(named.second, text); });
}

ReasoningMarkers reasoning_markers(const tokenizer::Vocabulary& vocabulary, const Prompt& prompt) {
  static constexpr std::string_view kGemmaStrays[] = {"<|channel>thought\n<channel|>", "<channel|>"};
  constexpr ReasoningMarkers kKnown[] = {
      {"<think>", "</think>"},
      {"[THINK]", "[/THINK]"},
      {.start = "<|channel>thought", .end = "<channel|>", .strays = kGemmaStrays}};
  // Only the template's own text opens or closes the reasoning.
  std::string_view end =
      std::string_view(prompt.text).substr(prompt.spans.empty() ? 0 : prompt.spans.back().end);
  end = end.substr(0, end.find_last_not_of(" \n") + 1);
  for (ReasoningMarkers markers : kKnown) {
    if (!templates_mention(vocabulary, markers.start) && !templates_mention(vocabulary, markers.end))
      continue;
    markers.continued = prompt.continues == Continues::kReasoning;
    markers.started = markers.continued || end.ends_with(markers.start);
    const bool is_over = prompt.continues == Continues::kContent || end.ends_with(markers.end);
    return is_over && !markers.continued ? ReasoningMarkers{.strays = markers.strays} : markers;
  }
  return {};
}

}  // namespace aprhost::chat
