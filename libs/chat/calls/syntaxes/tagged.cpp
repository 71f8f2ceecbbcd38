// <tool_call><function=f><parameter=x>1</parameter></function></tool_call>, as in Qwen3-Coder and Qwen3.5.
#include "libs/chat/calls/grammar.hpp"
#include "libs/chat/calls/reader.hpp"
#include "libs/grammar/json_rules.hpp"

namespace aprhost::chat {
namespace {

constexpr CallMarkers kTaggedMarkers{"<tool_call>", "</tool_call>"};

CallGrammar::Id tagged_grammar(CallGrammar& g) {
  const CallGrammar::Id call =
      g.name_and_arguments(g.literal(">\n"), [&](const nlohmann::ordered_json& schema) {
        return grammar::tagged_members(g.rules(), schema, {kParameterStart, kParameterEnd});
      });
  const CallGrammar::Id line_break = g.literal("\n");
  return g.several(
      g.rules().sequence({g.marker(kTaggedMarkers.opener), line_break, g.literal(kFunctionStart), call,
                          g.literal(kFunctionEnd), line_break, g.marker(kTaggedMarkers.closer)}),
      "\n");
}

}  // namespace

const CallSyntax& tagged_syntax() {
  static const CallSyntax syntax{
      .name = "tagged",
      .markers = kTaggedMarkers,
      .inner_opener = kFunctionStart,
      .forms = {tagged_form, object_form, named_form},
      .is_shown_by = [](const TemplateSample& sample) { return sample.call.starts_with(kFunctionStart); },
      .grammar = tagged_grammar};
  return syntax;
}

}  // namespace aprhost::chat
