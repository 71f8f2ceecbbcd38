// <tool_call>[{"name": "f", "arguments": {}}]</tool_call>, which SmolLM2 has learnt, and other models are
// told.
#include "libs/chat/calls/grammar.hpp"
#include "libs/chat/calls/reader.hpp"

namespace aprhost::chat {
namespace {

constexpr CallMarkers kGenericMarkers{"<tool_call>", "</tool_call>"};

CallGrammar::Id generic_grammar(CallGrammar& g) {
  return g.rules().sequence(
      {g.marker(kGenericMarkers.opener), g.object_list(g.literal("}")), g.marker(kGenericMarkers.closer)});
}

}  // namespace

const CallSyntax& generic_syntax() {
  static const CallSyntax syntax{
      .name = "generic",
      .markers = kGenericMarkers,
      .forms = {object_form, tagged_form, named_form},
      .write = [](auto calls, jinja::Text& text) { write_call_list(kGenericMarkers, calls, text); },
      .grammar = generic_grammar};
  return syntax;
}

}  // namespace aprhost::chat
