#include "libs/chat/template_traits.hpp"

#include <algorithm>

#include "aprhost/sdk/json.hpp"
#include "libs/chat/chat_template.hpp"
#include "libs/chat/reply_parser.hpp"

namespace aprhost::chat {
namespace {

using sdk::Json;

constexpr std::string_view kTools = R"([{"type": "function", "function": {"name": "probe_function",
    "description": "Probes", "parameters": {"type": "object", "required": ["x"],
    "properties": {"x": {"type": "string", "description": "Any"}}}}}])";
constexpr std::string_view kSystem = R"({"role": "system", "content": "probe_system"})";
constexpr std::string_view kQuestion = R"({"role": "user", "content": "Hello"})";
constexpr std::string_view kCallAndResult = R"({"role": "assistant", "content": "", "tool_calls": [
    {"id": "a1b2c3d4e", "type": "function", "function": {"name": "probe_function",
    "arguments": {"x": "probe_argument"}}}]},
    {"role": "tool", "tool_call_id": "a1b2c3d4e", "name": "probe_function", "content": "probe_result"})";

bool holds(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

// Empty if the template refuses.
std::string render(const tokenizer::Vocabulary& vocabulary, std::string_view messages, bool with_tools) {
  const Json request = sdk::parse_json(
      sdk::concat(R"({"messages": [)", messages, R"(], "tools": )", with_tools ? kTools : "null", "}"));
  try {
    const ChatTemplate chosen(vocabulary.chat_templates, vocabulary.special_tokens, with_tools);
    return std::string(chosen.render(Conversation::from_json(request)).view().bytes());
  } catch (const sdk::Error&) {
    return {};
  }
}

bool reads_back(CallSyntax syntax, std::string_view text) {
  ReplyParser parser({.calls = syntax, .functions = {{"probe_function", {}}}});
  parser.push(text);
  const std::vector<ToolCall>& calls = parser.reply().calls;
  return !calls.empty() && holds(calls[0].arguments, "\"probe_argument\"");
}

// `history` has a call, and `prompt` is what came before it.
std::optional<CallSyntax> syntax_of_call(std::string_view prompt, std::string_view history) {
  const size_t argument = history.find("probe_argument");
  for (const CallSyntax syntax : {CallSyntax::kHermes, CallSyntax::kTagged, CallSyntax::kGranite,
                                  CallSyntax::kGemma, CallSyntax::kMistral}) {
    const size_t start = history.rfind(opening_marker(syntax), argument);
    if (start == std::string_view::npos || !reads_back(syntax, history.substr(start))) continue;
    if (syntax != CallSyntax::kMistral) return syntax;
    const std::string_view call = history.substr(start, argument - start);
    if (holds(call, kMistralId)) return CallSyntax::kMistralWithId;
    return holds(call, kMistralArguments) ? CallSyntax::kMistral : CallSyntax::kMistralList;
  }
  if (history.starts_with(prompt) && reads_back(CallSyntax::kLlama, history.substr(prompt.size()))) {
    return CallSyntax::kLlama;
  }
  return std::nullopt;
}

// For a template that tells the model how to call, and expects earlier calls as an assistant's content.
std::optional<CallSyntax> syntax_of_instructions(std::string_view prompt) {
  if (holds(prompt, kCallStart) && holds(prompt, "\"arguments\"")) return CallSyntax::kHermes;
  if (holds(prompt, opening_marker(CallSyntax::kGranite))) return CallSyntax::kGranite;
  return std::nullopt;
}

}  // namespace

ToolTraits ToolTraits::of(const tokenizer::Vocabulary& vocabulary) {
  ToolTraits traits;
  traits.takes_system =
      holds(render(vocabulary, sdk::concat(kSystem, ',', kQuestion), false), "probe_system");
  const std::string prompt = render(vocabulary, kQuestion, true);
  traits.describes_tools = holds(prompt, "probe_function");
  if (!traits.describes_tools) {
    traits.syntax = CallSyntax::kHermes;
    return traits;
  }
  const std::string dialogue = sdk::concat(kQuestion, ',', kCallAndResult);
  const std::string history = render(vocabulary, dialogue, true);
  const std::string bare_history = render(vocabulary, dialogue, false);
  const std::string guided = render(vocabulary, sdk::concat(kSystem, ',', dialogue), true);
  traits.loses_system_before_a_result =
      traits.takes_system && holds(guided, "probe_result") && !holds(guided, "probe_system");
  traits.with_tools = {holds(history, "probe_argument"), holds(history, "probe_result")};
  traits.without_tools = {holds(bare_history, "probe_argument"), holds(bare_history, "probe_result")};
  traits.syntax = traits.with_tools.calls ? syntax_of_call(prompt, history) : syntax_of_instructions(prompt);
  return traits;
}

bool templates_mention(const tokenizer::Vocabulary& vocabulary, std::string_view text) {
  return std::any_of(vocabulary.chat_templates.begin(), vocabulary.chat_templates.end(),
                     [&](const auto& named) { return holds(named.second, text); });
}

ReasoningMarkers reasoning_markers(const tokenizer::Vocabulary& vocabulary, const Prompt& prompt) {
  constexpr ReasoningMarkers kKnown[] = {
      {"<think>", "</think>"}, {"[THINK]", "[/THINK]"}, {"<|channel>thought", "<channel|>"}};
  // Only the template's own text opens or closes the reasoning.
  std::string_view end =
      std::string_view(prompt.text).substr(prompt.spans.empty() ? 0 : prompt.spans.back().end);
  end = end.substr(0, end.find_last_not_of(" \n") + 1);
  for (const ReasoningMarkers& markers : kKnown) {
    if (!templates_mention(vocabulary, markers.start) && !templates_mention(vocabulary, markers.end))
      continue;
    if (end.ends_with(markers.end)) break;
    return {markers.start, markers.end, end.ends_with(markers.start)};
  }
  return {};
}

}  // namespace aprhost::chat
