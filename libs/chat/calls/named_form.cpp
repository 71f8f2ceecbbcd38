// A call as the function's name, and then its arguments in braces or parentheses.
#include "libs/chat/calls/loose_json.hpp"
#include "libs/chat/calls/reader.hpp"

namespace aprhost::chat {
namespace {

class NamedReader final : public CallReader {
 public:
  NamedReader(const CallContext& context, const std::string& name, char closer, bool is_wrapped)
      : context_(context), arguments_(context.markers()), is_wrapped_(is_wrapped) {
    context.sink.begin_call(name);
    arguments_.enter_object(closer);
  }

  bool step(Cursor& at) override {
    if (is_whole_) {
      if (Cursor next = at.after_space(); next.skip(")")) at = next;
      return false;
    }
    is_whole_ = !arguments_.step(at);
    context_.add_arguments(arguments_.take());
    return !is_whole_ || is_wrapped_;
  }

 private:
  const CallContext context_;
  LooseJson arguments_;
  const bool is_wrapped_;  // As in f({"x": 1}).
  bool is_whole_ = false;
};

}  // namespace

std::unique_ptr<CallReader> named_form(Cursor& at, const CallContext& context) {
  Cursor next = at;
  const bool has_prefix = next.skip(kCallPrefix);
  if (!context.is_marked && !has_prefix && !context.sees_function_name(next)) return nullptr;
  next = next.after_space();
  // A name may hold parentheses.
  const bool is_whole_word = context.syntax.functions.contains(Cursor(next).take_until("{[< \t\r\n"));
  const std::string_view name = next.take_until(is_whole_word ? "{[< \t\r\n" : "{[(< \t\r\n");
  const CallContext::Function* function = context.find_function(name);
  // As Llama calls its built-in tools.
  if (function == nullptr && name.ends_with(".call"))
    function = context.find_function(name.substr(0, name.rfind('.')));
  if (function == nullptr) return nullptr;

  // On their own, "f {" is prose and f(x=1) is code.
  const bool is_announced = context.is_marked || has_prefix;
  if (is_announced) next = next.after_space();
  if (next.skip(kCallIdMarker)) next.take_until("{[");
  if (next.skip(kArgumentsMarker)) next = next.after_space();
  const bool has_parenthesis = (is_announced || context.is_listed) && next.skip("(");
  if (has_parenthesis) next = next.after_space();
  const bool has_brace = next.skip("{");
  if (!has_brace) {
    Cursor first = next;
    const bool is_call = has_parenthesis ? first.sees(")") || take_key(first).has_value()
                                         : context.is_marked && context.sees_end_of_call(first);
    if (!is_call) return nullptr;
  }
  at = next;
  return std::make_unique<NamedReader>(context, function->first, has_brace ? '}' : ')',
                                       has_brace && has_parenthesis);
}

}  // namespace aprhost::chat
