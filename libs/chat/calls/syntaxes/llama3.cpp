// {"name": "f", "parameters": {}} as the whole reply, or after <|python_tag|>, as in Llama 3.1 to 3.3.
#include "libs/chat/calls/grammar.hpp"
#include "libs/chat/calls/reader.hpp"

namespace aprhost::chat {
namespace {

constexpr CallMarkers kLlama3Markers{"<|python_tag|>"};

// Its template refuses a message with two calls.
CallGrammar::Id llama3_grammar(CallGrammar& g) {
  return g.rules().sequence(
      {g.rules().optional(g.marker(kLlama3Markers.opener)), g.open_object("parameters"), g.literal("}")});
}

bool shows_llama3(const TemplateSample& sample) {
  return sample.call.starts_with('{') || sample.call.starts_with(kLlama3Markers.opener);
}

}  // namespace

const CallSyntax& llama3_syntax() {
  static const CallSyntax syntax{.name = "llama3",
                                 .markers = kLlama3Markers,
                                 .opener_is_optional = true,
                                 .inner_opener = kFunctionStart,
                                 .forms = {object_form, tagged_form, named_form},
                                 .is_shown_by = shows_llama3,
                                 .grammar = llama3_grammar};
  return syntax;
}

}  // namespace aprhost::chat
