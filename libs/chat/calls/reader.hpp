// Reading one tool call, in one of the forms that syntaxes share.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "libs/chat/calls/cursor.hpp"
#include "libs/chat/calls/syntax.hpp"
#include "libs/chat/reply_parser.hpp"
#include "libs/chat/reply_syntax.hpp"

namespace aprhost::chat {

// Collects deltas, and joins those that follow one of their kind.
class DeltaSink {
 public:
  // Arguments go to the latest call.
  void add(Delta::Kind kind, std::string_view text);
  void begin_call(std::string_view name);

  std::vector<Delta> take() { return std::exchange(deltas_, {}); }
  const Reply& reply() const { return reply_; }

 private:
  std::vector<Delta> deltas_;
  Reply reply_;
};

struct CallContext {
  using Function = ReplySyntax::Functions::value_type;

  const CallMarkers& markers() const { return syntax.calls->markers; }
  // The one that the model means, also with a namespace in front or in another letter case. Null if none.
  const Function* find_function(std::string_view written) const;
  // It looks no further than the text agrees with some name.
  bool sees_function_name(Cursor at) const;
  // A marker, or the place where the model ended its reply.
  bool sees_end_of_call(const Cursor& at) const;
  void add_arguments(std::string_view json) const { sink.add(Delta::Kind::kArguments, json); }

  const ReplySyntax& syntax;
  DeltaSink& sink;
  bool is_marked = false;  // An opener has announced the call.
  bool is_listed = false;  // It stands between square brackets.
};

class CallReader {
 public:
  virtual ~CallReader() = default;
  // False once it is done. If it has not begun a call in the sink by then, the text was none. Once it has,
  // all that it passes belongs to the call, and the arguments end as a JSON object unless the reply was cut.
  virtual bool step(Cursor& at) = 0;
};

// {"name": "f", "arguments": {"x": 1}}
std::unique_ptr<CallReader> object_form(Cursor& at, const CallContext& context);
// f[ARGS]{"x": 1}, call:f{x:1} or f(x=1)
std::unique_ptr<CallReader> named_form(Cursor& at, const CallContext& context);
// <function=f><parameter=x>1</parameter></function>
std::unique_ptr<CallReader> tagged_form(Cursor& at, const CallContext& context);

constexpr std::string_view kCallPrefix = "call:";
constexpr std::string_view kCallIdMarker = "[CALL_ID]";
constexpr std::string_view kArgumentsMarker = "[ARGS]";
constexpr std::string_view kFunctionStart = "<function=";
constexpr std::string_view kFunctionEnd = "</function>";
constexpr std::string_view kParameterStart = "<parameter=";
constexpr std::string_view kParameterEnd = "</parameter>";

}  // namespace aprhost::chat
