// <|tool_call|>[{"name": "f", "arguments": {}}]<|/tool_call|>, as in Phi-4-mini.
#include "libs/chat/calls/grammar.hpp"
#include "libs/chat/calls/reader.hpp"

namespace aprhost::chat {
namespace {

constexpr CallMarkers kPhiMarkers{"<|tool_call|>", "<|/tool_call|>"};

// Its template shows only the markers around the tools.
bool teaches_phi(const TemplateSample& sample) {
  return sample.prompt.find("<|/tool|>") != std::string_view::npos;
}

CallGrammar::Id phi_grammar(CallGrammar& g) {
  return g.rules().sequence({g.marker(kPhiMarkers.opener), g.object_list(g.literal("}")),
                             g.rules().optional(g.marker(kPhiMarkers.closer))});
}

}  // namespace

const CallSyntax& phi_syntax() {
  static const CallSyntax syntax{
      .name = "phi",
      .markers = kPhiMarkers,
      .forms = {object_form, named_form},
      .is_taught_by = teaches_phi,
      .write = [](auto calls, jinja::Text& text) { write_call_list(kPhiMarkers, calls, text); },
      .grammar = phi_grammar};
  return syntax;
}

}  // namespace aprhost::chat
