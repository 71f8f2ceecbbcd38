// Mistral's three generations of calls. A model of one may write another, so all are read alike.
#include "libs/chat/calls/grammar.hpp"
#include "libs/chat/calls/reader.hpp"

namespace aprhost::chat {
namespace {

constexpr CallMarkers kMistralMarkers{"[TOOL_CALLS]"};

CallSyntax mistral_variant(std::string_view name, decltype(CallSyntax::is_shown_by) is_shown_by,
                           decltype(CallSyntax::grammar) grammar) {
  return {.name = name,
          .markers = kMistralMarkers,
          .needs_short_ids = true,
          .forms = {named_form, object_form},
          .is_shown_by = is_shown_by,
          .grammar = grammar};
}

CallGrammar::Id named_mistral_calls(CallGrammar& g, CallGrammar::Id between) {
  return g.several(g.rules().sequence({g.marker(kMistralMarkers.opener), g.rules().pattern("^ ?$"),
                                       g.name_and_arguments(between)}),
                   "");
}

}  // namespace

// [TOOL_CALLS][{"name": "f", "arguments": {}}]
const CallSyntax& mistral_list_syntax() {
  static const CallSyntax syntax = mistral_variant(
      "mistral-list", [](const TemplateSample& sample) { return sample.call.starts_with('['); },
      [](CallGrammar& g) {
        const CallGrammar::Id end = g.rules().pattern(R"(^(, "id": "[a-zA-Z0-9]{9}")?\}$)");
        return g.rules().sequence({g.marker(kMistralMarkers.opener), g.object_list(end)});
      });
  return syntax;
}

// [TOOL_CALLS]f[CALL_ID]a1b2c3d4e[ARGS]{}
const CallSyntax& mistral_id_syntax() {
  static const CallSyntax syntax = mistral_variant(
      "mistral-id",
      [](const TemplateSample& sample) { return sample.call.find(kCallIdMarker) != std::string_view::npos; },
      [](CallGrammar& g) {
        grammar::Grammar& rules = g.rules();
        const CallGrammar::Id id =
            rules.sequence({g.marker(kCallIdMarker), rules.pattern("^[a-zA-Z0-9]{9}$")});
        return named_mistral_calls(g, rules.sequence({rules.optional(id), g.marker(kArgumentsMarker)}));
      });
  return syntax;
}

// [TOOL_CALLS]f[ARGS]{}
const CallSyntax& mistral_syntax() {
  static const CallSyntax syntax = mistral_variant(
      "mistral",
      [](const TemplateSample& sample) {
        return sample.call.find(kArgumentsMarker) != std::string_view::npos;
      },
      [](CallGrammar& g) { return named_mistral_calls(g, g.marker(kArgumentsMarker)); });
  return syntax;
}

}  // namespace aprhost::chat
