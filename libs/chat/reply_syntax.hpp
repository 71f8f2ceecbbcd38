// How a model marks its reasoning and its tool calls.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "libs/grammar/json_types.hpp"

namespace aprhost::chat {

enum class CallSyntax : uint8_t {
  kHermes,         // <tool_call>{"name": "f", "arguments": {}}</tool_call>
  kTagged,         // <tool_call><function=f><parameter=x>1</parameter></function></tool_call>
  kLlama,          // {"name": "f", "parameters": {}} as the whole reply, or after <|python_tag|>
  kGranite,        // <|tool_call|>[{"name": "f", "arguments": {}}]
  kGemma,          // <|tool_call>call:f{x:1,y:<|"|>text<|"|>}<tool_call|>
  kMistralList,    // [TOOL_CALLS][{"name": "f", "arguments": {}}]
  kMistral,        // [TOOL_CALLS]f[ARGS]{}
  kMistralWithId,  // [TOOL_CALLS]f[CALL_ID]a1b2c3d4e[ARGS]{}
};

constexpr std::string_view kCallStart = "<tool_call>";
constexpr std::string_view kCallEnd = "</tool_call>";
constexpr std::string_view kFunctionStart = "<function=";
constexpr std::string_view kFunctionEnd = "</function>";
constexpr std::string_view kParameterStart = "<parameter=";
constexpr std::string_view kParameterEnd = "</parameter>";
constexpr std::string_view kGemmaCall = "call:";
constexpr std::string_view kGemmaCallEnd = "<tool_call|>";
constexpr std::string_view kGemmaQuote = "<|\"|>";
constexpr std::string_view kMistralId = "[CALL_ID]";
constexpr std::string_view kMistralArguments = "[ARGS]";

constexpr bool is_mistral(CallSyntax syntax) { return syntax >= CallSyntax::kMistralList; }

constexpr std::string_view opening_marker(CallSyntax syntax) {
  if (is_mistral(syntax)) return "[TOOL_CALLS]";
  if (syntax == CallSyntax::kLlama) return "<|python_tag|>";
  if (syntax == CallSyntax::kGemma) return "<|tool_call>";
  return syntax == CallSyntax::kGranite ? "<|tool_call|>" : kCallStart;
}

// A word may follow the part of a marker that can be a token, as in "<|channel>thought".
constexpr std::string_view token_part(std::string_view marker) {
  return marker.substr(0, marker.find_last_of(">]") + 1);
}

struct ReasoningMarkers {
  std::string_view start;  // Both are empty if the model does not reason here.
  std::string_view end;
  bool started = false;  // By the prompt.
};

// Of one reply.
struct ReplySyntax {
  ReasoningMarkers reasoning;
  CallSyntax calls = CallSyntax::kHermes;
  // Those that may be called, by name. Only kTagged needs the types.
  std::map<std::string, grammar::MemberTypes, std::less<>> functions;
  // The content is one JSON value, so a marker within it is only text.
  bool is_json = false;
  // The opening marker is a token, so where other tokens spell it, it is only text. A constraint never lets
  // them.
  bool opens_with_token = false;
  // Likewise only its token ends the reasoning, so that a model can quote the marker while it reasons. But
  // one that has spelled the start although that is a token will spell the end too.
  bool reasoning_ends_with_token = false;
  bool reasoning_starts_with_token = false;
};

}  // namespace aprhost::chat
