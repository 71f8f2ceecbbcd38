#include "libs/chat/calls/syntax.hpp"

#include "libs/jinja/text.hpp"

namespace aprhost::chat {

std::span<const CallSyntax* const> call_syntaxes() {
  static const CallSyntax* const all[] = {
      &hermes_syntax(),       &tagged_syntax(),     &gemma_syntax(),   &phi_syntax(),    &granite_syntax(),
      &mistral_list_syntax(), &mistral_id_syntax(), &mistral_syntax(), &llama3_syntax(), &generic_syntax()};
  return all;
}

void write_call_list(const CallMarkers& markers, std::span<const jinja::Text> calls, jinja::Text& text) {
  text.append(markers.opener);
  for (const jinja::Text& call : calls) {
    text.append(&call == calls.data() ? "[" : ", ");
    text.append(call.view());
  }
  text.append("]");
  text.append(markers.closer);
}

}  // namespace aprhost::chat
