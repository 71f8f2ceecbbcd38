// <|tool_call>call:f{x:1,y:<|"|>text<|"|>}<tool_call|>, as in Gemma 4.
#include "libs/chat/calls/grammar.hpp"
#include "libs/chat/calls/reader.hpp"
#include "libs/grammar/json_rules.hpp"

namespace aprhost::chat {
namespace {

constexpr CallMarkers kGemmaMarkers{"<|tool_call>", "<tool_call|>", "<|\"|>"};

CallGrammar::Id gemma_grammar(CallGrammar& g) {
  const grammar::Quote quote{kGemmaMarkers.quote, g.marker(kGemmaMarkers.quote)};
  const CallGrammar::Id call = g.name_and_arguments(
      g.rules().sequence({}),
      [&](const nlohmann::ordered_json& schema) { return grammar::terse_object(g.rules(), schema, quote); });
  return g.several(g.rules().sequence({g.marker(kGemmaMarkers.opener), g.literal(kCallPrefix), call,
                                       g.marker(kGemmaMarkers.closer)}),
                   "");
}

}  // namespace

const CallSyntax& gemma_syntax() {
  static const CallSyntax syntax{
      .name = "gemma",
      .markers = kGemmaMarkers,
      .forms = {named_form, object_form},
      .is_shown_by = [](const TemplateSample& sample) { return sample.call.starts_with(kCallPrefix); },
      .grammar = gemma_grammar};
  return syntax;
}

}  // namespace aprhost::chat
