#include "libs/chat/calls/block.hpp"

namespace aprhost::chat {
namespace {

// What models write in place of their own markers.
constexpr CallMarkers kWrappers[] = {{"<tool_call>", "</tool_call>"},
                                     {"<tool_calls>", "</tool_calls>"},
                                     {"<tools>", "</tools>"},
                                     {"<function_call>", "</function_call>"},
                                     {R"({"tool_calls":)"},
                                     {"functools["},
                                     {{}, kFunctionEnd}};
constexpr std::string_view kCodeFence = "```";
constexpr std::string_view kFenceLanguages[] = {"json", "xml", "tool_call", "tool_code"};

}  // namespace

bool CallBlock::step(Cursor& at) {
  if (reader_ != nullptr) return read_call(at);
  if (at.at_end()) return false;
  if (!is_space(at.peek()))
    return read_marker(at) || read_wrapper(at) || begin_call(at) || read_punctuation(at);
  at.take();
  return true;
}

bool CallBlock::read_call(Cursor& at) {
  const bool goes_on = reader_->step(at);
  const bool has_begun = context_.sink.reply().calls.size() > earlier_call_count_;
  if (has_begun) {
    has_calls_ = true;
    is_closed_ = false;
    rest_ = at;
  }
  if (!goes_on) reader_.reset();
  return goes_on || has_begun;
}

// What has been passed is part of the calls, if there are any.
bool CallBlock::keep(const Cursor& at) {
  if (has_calls_) rest_ = at;
  return has_calls_;
}

bool CallBlock::read_marker(Cursor& at) {
  const CallMarkers& markers = context_.markers();
  if (Cursor next = at; next.skip_marker(markers.opener, context_.syntax.opens_with_token)) {
    // Some models write it for the closer.
    if (has_calls_ && next.after_space().at_stop()) rest_ = next;
    context_.is_marked = true;
    context_.is_listed = false;
    at = next;
    return true;
  }
  if (!has_calls_ || !(at.skip(markers.closer) || at.skip_unfinished(markers.closer))) return false;
  is_closed_ = true;
  context_.is_marked = context_.is_listed = false;
  return keep(at);
}

bool CallBlock::read_wrapper(Cursor& at) {
  if (Cursor next = at; (is_fenced_ || !needs_opener()) && next.skip(kCodeFence)) {
    for (const std::string_view language : kFenceLanguages) {
      if (is_fenced_ || next.skip(language)) break;
    }
    at = next;
    is_fenced_ = !is_fenced_;
    has_outer_fence_ |= is_fenced_ && !has_calls_ && !context_.is_marked;
    return is_fenced_ || keep(at);
  }
  for (const CallMarkers& wrapper : kWrappers) {
    if (wrapper.opener != context_.markers().opener && at.skip(wrapper.opener)) {
      context_.is_listed |= wrapper.opener.ends_with('[');
      return true;
    }
    if (has_calls_ && at.skip(wrapper.closer)) return keep(at);
  }
  return false;
}

bool CallBlock::read_punctuation(Cursor& at) {
  if (!context_.is_listed && at.skip("[")) {
    context_.is_listed = true;
    return true;
  }
  if ((context_.is_listed || (context_.is_marked && has_calls_)) && at.skip("]")) {
    has_calls_ |= context_.is_marked && context_.is_listed && !is_closed_;
    context_.is_listed = false;
    return keep(at);
  }
  if (has_calls_ && !is_closed_ && at.skip("}")) return keep(at);
  return has_calls_ && at.skip_any(",;");
}

bool CallBlock::begin_call(Cursor& at) {
  if (needs_opener()) return false;
  earlier_call_count_ = context_.sink.reply().calls.size();
  for (const CallForm form : context_.syntax.calls->forms) {
    reader_ = form(at, context_);
    if (reader_ != nullptr) return true;
  }
  return false;
}

}  // namespace aprhost::chat
