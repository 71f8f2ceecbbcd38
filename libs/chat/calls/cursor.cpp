#include "libs/chat/calls/cursor.hpp"

#include <algorithm>

namespace aprhost::chat {

size_t Cursor::skip_common_start(std::string_view text) {
  size_t count = 0;
  for (; count < text.size() && peek() == text[count]; ++count) ++offset_;
  return count;
}

bool Cursor::skip(std::string_view text) {
  Cursor next = *this;
  if (text.empty() || next.skip_common_start(text) < text.size()) return false;
  *this = next;
  return true;
}

bool Cursor::skip_any(std::string_view bytes) {
  if (!sees_any(bytes)) return false;
  ++offset_;
  return true;
}

bool Cursor::skip_marker(std::string_view marker, bool must_be_token) {
  if (!sees(marker)) return false;
  if (must_be_token) {
    const auto end = std::ranges::upper_bound(text_->token_ends, offset_);
    if (end == text_->token_ends.end() || *end < offset_ + marker.size()) return false;
  }
  offset_ += marker.size();
  return true;
}

bool Cursor::skip_unfinished(std::string_view marker) {
  Cursor next = *this;
  const size_t count = next.skip_common_start(marker);
  if (count == 0 || count == marker.size() || !next.at_end()) return false;
  *this = next;
  return true;
}

std::string_view Cursor::take_until(std::string_view bytes, size_t max_bytes) {
  Cursor next = *this;
  while (next.offset_ - offset_ < max_bytes && !next.at_end() && !next.sees_any(bytes)) ++next.offset_;
  const std::string_view taken = next.text_before().substr(offset_);
  *this = next;
  return taken;
}

Cursor Cursor::after_space() const {
  Cursor next = *this;
  while (next.offset_ - offset_ < kMaxWordBytes && is_space(next.peek())) ++next.offset_;
  return next;
}

}  // namespace aprhost::chat
