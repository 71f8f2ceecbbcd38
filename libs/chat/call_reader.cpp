#include "libs/chat/call_reader.hpp"

#include "aprhost/sdk/json.hpp"

namespace aprhost::chat {
namespace {

using grammar::Types;

bool is_json(std::string_view text) {
  try {
    sdk::parse_json(text);
  } catch (const sdk::Error&) {
    return false;
  }
  return true;
}

}  // namespace

std::string json_escaped(std::string_view text) {
  std::string out;
  for (const char byte : text) {
    if (static_cast<uint8_t>(byte) >= ' ' && byte != '"' && byte != '\\') {
      out += byte;
    } else {
      const std::string quoted = sdk::Json(std::string(1, byte)).dump();
      out.append(quoted, 1, quoted.size() - 2);
    }
  }
  return out;
}

Types type_by_start(char first) {
  if (first == '{') return grammar::kObject;
  if (first == '[') return grammar::kArray;
  if (first == 'n') return grammar::kNull;
  if (first == 't' || first == 'f') return grammar::kBoolean;
  return first == '-' || (first >= '0' && first <= '9') ? grammar::kNumber : 0;
}

std::string bare_to_json(std::string_view text, Types types) {
  const bool may_be_string = (types & grammar::kString) != 0;
  std::string_view value = text;
  while (!may_be_string && !value.empty() && is_space(value.front())) value.remove_prefix(1);
  while (!may_be_string && !value.empty() && is_space(value.back())) value.remove_suffix(1);
  // The templates print single values as Python does.
  if (value == "None") value = "null";
  if (value == "True") value = "true";
  if (value == "False") value = "false";
  const bool may_be_json = !value.empty() && static_cast<uint8_t>(value.back()) > ' ' &&
                           (type_by_start(value[0]) & (may_be_string ? types : grammar::kAnyType)) != 0;
  return may_be_json && is_json(value) ? std::string(value) : sdk::concat('"', json_escaped(text), '"');
}

std::unique_ptr<CallReader> call_reader(const ReplySyntax& syntax, DeltaSink& sink) {
  if (syntax.calls == CallSyntax::kTagged) return tagged_call_reader(syntax, sink);
  return syntax.calls == CallSyntax::kGemma ? gemma_call_reader(syntax, sink)
                                            : json_call_reader(syntax, sink);
}

}  // namespace aprhost::chat
