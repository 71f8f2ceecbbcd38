#include "apps/cli/terminal/reply_printer.hpp"

#include <cstdio>
#include <utility>

#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/text.hpp"
#include "libs/openai/writer.hpp"

namespace aprhost::app {

void ReplyPrinter::show(const chat::Delta& delta) {
  if (delta.kind == chat::Delta::Kind::kReasoning) return show_reasoning(delta.text);
  end_reasoning();
  if (delta.kind == chat::Delta::Kind::kContent)
    print(output_is_terminal_ ? sdk::printable(delta.text, "\n\t") : delta.text);
}

void ReplyPrinter::finish(const chat::Reply& reply, bool is_sound) {
  end_reasoning();
  if (!reply.content.empty() || (reply.calls.empty() && is_sound)) print("\n");
  for (const chat::ToolCall& call : reply.calls) {
    if (output_is_terminal_) {
      print(sdk::printable(sdk::concat("call: ", call.name, '(', call.arguments, ")\n"), "\n\t"));
    } else {
      print_json(openai::call_json(call));
    }
  }
}

// Each piece ends its own dimming, so the terminal is left as it was however the program ends.
void ReplyPrinter::show_reasoning(const std::string& text) {
  std::string shown = std::exchange(is_in_reasoning_, true) ? "" : "reasoning: ";
  shown += sdk::printable(text, "\n\t");
  std::fputs(dimmed(shown, Stream::kError).c_str(), stderr);
  reasoning_ends_line_ = text.ends_with('\n');
}

void ReplyPrinter::end_reasoning() {
  if (std::exchange(is_in_reasoning_, false)) std::fputs(reasoning_ends_line_ ? "\n" : "\n\n", stderr);
}

}  // namespace aprhost::app
