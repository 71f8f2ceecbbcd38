#include "libs/chat/calls/tags.hpp"

#include <algorithm>

namespace aprhost::chat {

std::optional<std::string_view> take_tag(Cursor& at, std::string_view start) {
  Cursor next = at;
  start.remove_suffix(1);
  if (!next.skip(start) || !(next.skip(" name=") || next.skip_any("= "))) return std::nullopt;
  std::string_view name = next.take_until("<>\n", kMaxLookaheadBytes);
  if (name.empty() || !(next.skip(">") || next.sees("\n"))) return std::nullopt;
  if (name.size() > 2 && name.front() == '"' && name.back() == '"') name = name.substr(1, name.size() - 2);
  at = next;
  return name;
}

bool sees_next_proper_tag(const Cursor& at) {
  const Cursor next = at.after_space();
  return next.sees(kParameterStart) || next.sees(kFunctionEnd);
}

std::optional<size_t> ProperEnd::find(size_t from) {
  for (; at_.offset() < limit_ && !at_.at_end(); pass_byte()) {
    Cursor after = at_;
    if (open_parameters_ == 0 && at_.offset() >= from && after.skip("\n") && after.skip(kParameterEnd) &&
        sees_next_proper_tag(after)) {
      return at_.offset();
    }
  }
  return at_.offset() < limit_ && at_.at_cut() ? std::optional(at_.offset()) : std::nullopt;
}

// Other spellings of the tag are common in XML, and prose may mention it within a line.
bool ProperEnd::sees_parameter(Cursor at) const {
  const bool starts_line = at.text_before().ends_with('\n');
  const bool is_proper = at.sees(kParameterStart);
  const std::optional<std::string_view> name = take_tag(at, kParameterStart);
  if (!name) return false;
  const bool is_listed = types_->listed.contains(*name);
  return starts_line ? is_proper || is_listed : is_proper && is_listed && at.sees("\n");
}

// It looks past the "<", which a call may lack.
bool ProperEnd::sees_function(Cursor at) const {
  const bool is_proper = at.text_before().ends_with("\n<") && at.sees(kFunctionStart.substr(1));
  const std::optional<std::string_view> name = take_tag(at, kFunctionStart.substr(1));
  return name && (is_proper || context_->find_function(*name) != nullptr);
}

void ProperEnd::pass_byte() {
  const bool starts_line = at_.text_before().ends_with('\n');
  bool seems_over = false;
  if (sees_parameter(at_)) {
    ++open_parameters_;
  } else if (open_parameters_ > 0 && at_.sees(kParameterEnd)) {
    --open_parameters_;
  } else if (sees_function(at_)) {
    seems_over = std::exchange(is_in_call_, true);
    holds_call_ = true;
  } else if (starts_line && at_.sees(kFunctionEnd)) {
    seems_over = !std::exchange(is_in_call_, false);
  } else {
    seems_over = starts_line && !holds_call_ && at_.sees(context_->markers().closer);
  }
  if (seems_over) limit_ = std::min(limit_, at_.offset() + kMaxLookaheadBytes);
  at_.take();
}

}  // namespace aprhost::chat
