// A model's reply, read in every syntax of tool calls.
// clang-format off
// Links: aprhost_chat
// Words: libs/chat/reply_syntax.hpp libs/chat/json_call_reader.cpp libs/chat/tagged_call_reader.cpp
// Seed: <think>é</think> a <tool_call>\n{"name": "f", "arguments": {"a": ["\\u00e9", 1.5]}}\n</tool_call>
// Seed: <tool_call>\n<function=f>\n<parameter=s>\na"\n</parameter>\n<parameter=x>\n[True]\n</parameter>\n</function>\n</tool_call>
// Seed: <|python_tag|>{"parameters": "{}", "name": "f"}; {"name": "g"}
// Seed: <|tool_call|>[{"name": "f", "arguments": {}}, {"name": "g", "arguments": {}}] [TOOL_CALLS][{"name": "f"}]
// Seed: <|tool_call>call:f{a:[1,None,{b:true}],s:<|"|>é"<|"|>}<tool_call|>
// Seed: <|tool_call>call:f{"a": "é\\"}", b:'it\\'s'}<tool_call|>
// Seed: [TOOL_CALLS]f[ARGS]{"a": null}[TOOL_CALLS]g[CALL_ID]a1b2c3d4e[ARGS]{}
// clang-format on
#include "aprhost/sdk/utf8.hpp"
#include "libs/chat/reply_parser.hpp"
#include "libs/chat/reply_syntax.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace aprhost::fuzz {
namespace {

std::vector<std::string> read(const chat::ReplySyntax& syntax, std::string_view text, bool whole) {
  chat::ReplyParser parser(syntax);
  while (!text.empty()) {
    const size_t count = whole ? text.size() : sdk::character_at(text, 0).bytes;
    for (const chat::Delta& delta : parser.push(text.substr(0, count))) {
      require(!delta.text.empty() && sdk::valid_utf8_bytes(delta.text) == delta.text.size(),
              "a delta is whole characters");
    }
    text.remove_prefix(count);
  }
  parser.finish();
  std::vector<std::string> parts = {parser.reply().content, parser.reply().reasoning};
  for (const chat::ToolCall& call : parser.reply().calls)
    parts.insert(parts.end(), {call.name, call.arguments});
  return parts;
}

}  // namespace

void try_input(std::string_view input) {
  const std::string_view text = input.substr(0, sdk::valid_utf8_bytes(input));
  chat::ReplySyntax syntax{.reasoning = {"<think>", "</think>", input.size() % 5 == 0},
                           .functions = {{"f", {.listed = {{"s", grammar::kString}}}}, {"g", {}}},
                           .is_json = input.size() % 3 == 0};
  for (int calls = 0; calls <= static_cast<int>(chat::CallSyntax::kMistralWithId); ++calls) {
    syntax.calls = static_cast<chat::CallSyntax>(calls);
    require(read(syntax, text, true) == read(syntax, text, false),
            "a reply does not depend on how it is cut");
  }
}

}  // namespace aprhost::fuzz
