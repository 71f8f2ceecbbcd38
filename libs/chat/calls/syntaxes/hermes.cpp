// <tool_call>{"name": "f", "arguments": {}}</tool_call>, as in Qwen2.5, Qwen3 and SmolLM3.
#include "libs/chat/calls/grammar.hpp"
#include "libs/chat/calls/reader.hpp"
#include "libs/jinja/text.hpp"

namespace aprhost::chat {
namespace {

constexpr CallMarkers kHermesMarkers{"<tool_call>", "</tool_call>"};

bool teaches_hermes(const TemplateSample& sample) {
  return sample.prompt.find(kHermesMarkers.opener) != std::string_view::npos &&
         sample.prompt.find("\"arguments\"") != std::string_view::npos;
}

void write_hermes(std::span<const jinja::Text> calls, jinja::Text& text) {
  for (const jinja::Text& call : calls) {
    if (text.size() != 0) text.append("\n");
    text.append(kHermesMarkers.opener);
    text.append("\n");
    text.append(call.view());
    text.append("\n");
    text.append(kHermesMarkers.closer);
  }
}

CallGrammar::Id hermes_grammar(CallGrammar& g) {
  return g.several(g.rules().sequence({g.marker(kHermesMarkers.opener), g.literal("\n"), g.open_object(),
                                       g.literal("}\n"), g.marker(kHermesMarkers.closer)}),
                   "\n");
}

}  // namespace

const CallSyntax& hermes_syntax() {
  static const CallSyntax syntax{
      .name = "hermes",
      .markers = kHermesMarkers,
      .result_markers = {"<tool_response>\n", "\n</tool_response>"},
      .forms = {object_form, tagged_form, named_form},
      .is_shown_by = [](const TemplateSample& sample) { return sample.call.starts_with('{'); },
      .is_taught_by = teaches_hermes,
      .write = write_hermes,
      .grammar = hermes_grammar};
  return syntax;
}

}  // namespace aprhost::chat
