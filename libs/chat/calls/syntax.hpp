// All that is particular to one way of writing tool calls. Each has a file in syntaxes/, and a line in the
// list of syntax.cpp.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

namespace aprhost::jinja {
class Text;
}

namespace aprhost::chat {

class CallGrammar;
class CallReader;
class Cursor;
struct CallContext;

// Each is empty if the syntax has none.
struct CallMarkers {
  std::string_view opener;
  std::string_view closer;
  std::string_view quote;  // Around strings, which then have no escapes.
};

// If a call of its form begins at the cursor, it gives the reader, and may move the cursor.
using CallForm = std::unique_ptr<CallReader> (*)(Cursor& at, const CallContext& context);

// What a template has made of a function `probe_function`.
struct TemplateSample {
  std::string_view prompt;  // Offers it.
  std::string_view call;    // The start of a call of it: after the opener, if the syntax needs one.
};

struct CallSyntax {
  std::string_view name;
  CallMarkers markers;
  CallMarkers
      result_markers;  // For a template that leaves results out. If empty, plain words introduce them.
  bool opener_is_optional = false;  // A reply that begins with a brace may be a call.
  std::string_view inner_opener;    // As sure a sign of a call as the opener, also within a line.
  bool needs_short_ids = false;     // The template takes only ids of nine letters and digits.

  // Its own, and then those that models slip into.
  std::vector<CallForm> forms;
  // For a template that writes earlier calls. What it wrote must also read back.
  bool (*is_shown_by)(const TemplateSample& sample) = nullptr;
  // For a template that only tells the model how to call. With it comes the means to write earlier calls,
  // given as JSON objects, after the text of their message.
  bool (*is_taught_by)(const TemplateSample& sample) = nullptr;
  void (*write)(std::span<const jinja::Text> calls, jinja::Text& text) = nullptr;
  // The rule for one or more calls.
  uint32_t (*grammar)(CallGrammar& calls) = nullptr;
};

// In the order in which they are tried on a template.
std::span<const CallSyntax* const> call_syntaxes();

const CallSyntax& hermes_syntax();
const CallSyntax& tagged_syntax();
const CallSyntax& gemma_syntax();
const CallSyntax& granite_syntax();
const CallSyntax& phi_syntax();
const CallSyntax& mistral_list_syntax();
const CallSyntax& mistral_id_syntax();
const CallSyntax& mistral_syntax();
const CallSyntax& llama3_syntax();
// For templates that know nothing of tools.
const CallSyntax& generic_syntax();

// For `write`: the calls as a JSON list between the markers.
void write_call_list(const CallMarkers& markers, std::span<const jinja::Text> calls, jinja::Text& text);

}  // namespace aprhost::chat
