// <|tool_call|>[{"name": "f", "arguments": {}}], as in Granite 3.3.
#include "libs/chat/calls/grammar.hpp"
#include "libs/chat/calls/reader.hpp"

namespace aprhost::chat {
namespace {

constexpr CallMarkers kGraniteMarkers{"<|tool_call|>"};

bool teaches_granite(const TemplateSample& sample) {
  return sample.prompt.find(kGraniteMarkers.opener) != std::string_view::npos;
}

CallGrammar::Id granite_grammar(CallGrammar& g) {
  return g.rules().sequence({g.marker(kGraniteMarkers.opener), g.object_list(g.literal("}"))});
}

}  // namespace

const CallSyntax& granite_syntax() {
  static const CallSyntax syntax{
      .name = "granite",
      .markers = kGraniteMarkers,
      .forms = {object_form, named_form},
      .is_shown_by = [](const TemplateSample& sample) { return sample.call.starts_with('['); },
      .is_taught_by = teaches_granite,
      .write = [](auto calls, jinja::Text& text) { write_call_list(kGraniteMarkers, calls, text); },
      .grammar = granite_grammar};
  return syntax;
}

}  // namespace aprhost::chat
