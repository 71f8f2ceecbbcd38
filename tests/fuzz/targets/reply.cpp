// A model's reply, read in every syntax of tool calls.
// clang-format off
// Links: aprhost_chat
// Words: libs/chat/calls/reader.hpp libs/chat/calls/block.cpp libs/chat/calls/object_form.cpp libs/chat/calls/loose_json.cpp
// Seed: <think>é</think> a <tool_call>\n{"name": "f", "arguments": {"a": ["\\u00e9", 1.5]}}\n</tool_call>
// Seed: <tool_call>\n<function=f>\n<parameter=s>\na"\n</parameter>\n<parameter=x>\n[True]\n</parameter>\n</function>\n</tool_call>
// Seed: <|python_tag|>{"parameters": "{}", "name": "f"}; {"name": "g"}
// Seed: <|tool_call|>[{"name": "f", "arguments": {}}, {"name": "g", "arguments": {}}] [TOOL_CALLS][{"name": "f"}]
// Seed: <|tool_call>call:f{a:[1,None,{b:true}],s:<|"|>é"<|"|>}<tool_call|>
// Seed: <|tool_call>call:f{"a": "é\\"}", b:'it\\'s'}<tool_call|>
// Seed: [TOOL_CALLS]f[ARGS]{"a": null}[TOOL_CALLS]g[CALL_ID]a1b2c3d4e[ARGS]{}
// Seed: <think><tool_call><function=f><parameter=s>\n<parameter=x>\n{'k': (None,)}</function></think>
// Seed: ```json\n[{name: 'x.f', "s": "a "b"\n\\d\\ud83d", // c\n x = [1,},] [g(a=""" """)]\n```
// Seed: a `<tool_call>` "b\n  ~~~\n<tool_call>{"name": "g"}</tool_call>\n~~~\n> <function=g></function>
// Seed: <tool_call><function=f><parameter=s>\n</parameter> </tool_call>\n<function=g>\n</function>\n</parameter>\n</function>
// clang-format on
#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/utf8.hpp"
#include "libs/chat/calls/syntax.hpp"
#include "libs/chat/reply_parser.hpp"
#include "libs/chat/reply_syntax.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace aprhost::fuzz {
namespace {

using Ending = chat::ReplyParser::Ending;

std::string without_space(std::string text) {
  std::erase_if(text, [](char c) { return c == ' ' || c == '\n' || c == '\t' || c == '\r'; });
  return text;
}

// The library takes no integer that is too long for a double, so long runs of digits are shortened.
bool is_object(std::string_view json) {
  std::string shortened;
  size_t digit_count = 0;
  for (const char byte : json) {
    digit_count = byte >= '0' && byte <= '9' ? digit_count + 1 : 0;
    if (digit_count <= 300) shortened += byte;
  }
  return json.starts_with('{') && sdk::Json::accept(shortened);
}

std::vector<std::string> read(const chat::ReplySyntax& syntax, std::string_view text, bool whole,
                              Ending ending) {
  chat::ReplyParser parser(syntax);
  while (!text.empty()) {
    const size_t count = whole ? text.size() : sdk::character_at(text, 0).bytes;
    for (const chat::Delta& delta : parser.push(text.substr(0, count))) {
      require(!delta.text.empty() && sdk::valid_utf8_bytes(delta.text) == delta.text.size(),
              "a delta is whole characters");
    }
    text.remove_prefix(count);
  }
  parser.finish(ending);
  std::vector<std::string> parts = {parser.reply().content, parser.reply().reasoning};
  for (const chat::ToolCall& call : parser.reply().calls) {
    require(syntax.functions.contains(call.name), "a call is of a function that was offered");
    require(ending == Ending::kCut || is_object(call.arguments),
            "the arguments of a finished call are a JSON object");
    parts.insert(parts.end(), {call.name, call.arguments});
  }
  return parts;
}

}  // namespace

void try_input(std::string_view input) {
  const std::string_view text = input.substr(0, sdk::valid_utf8_bytes(input));
  chat::ReplySyntax syntax{.reasoning = {"<think>", "</think>", input.size() % 5 == 0},
                           .functions = {{"f", {.listed = {{"s", grammar::kString}}}}, {"g", {}}},
                           .is_json = input.size() % 3 == 0,
                           .is_constrained = input.size() % 7 == 0};
  const Ending ending = input.size() % 4 == 0 ? Ending::kCut : Ending::kStopped;
  // Brackets may be an empty list of calls.
  const bool is_all_text =
      text.find("think>") == std::string_view::npos && text.find(']') == std::string_view::npos;
  for (const chat::CallSyntax* calls : chat::call_syntaxes()) {
    syntax.calls = calls;
    const std::vector<std::string> parts = read(syntax, text, true, ending);
    require(parts == read(syntax, text, false, ending), "a reply does not depend on how it is cut");
    require(parts.size() > 2 || !is_all_text ||
                without_space(parts[1] + parts[0]) == without_space(std::string(text)),
            "a reply without a call loses no text");
  }
}

}  // namespace aprhost::fuzz
