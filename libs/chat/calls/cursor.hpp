// Reading the text of a reply while it is still arriving.
#pragma once

#include <exception>
#include <string>
#include <string_view>
#include <vector>

namespace aprhost::chat {

constexpr bool is_space(char byte) { return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r'; }

// How far a reader may look ahead for a name or over white space, and for what decides between two readings.
constexpr size_t kMaxWordBytes = 256;
constexpr size_t kMaxLookaheadBytes = 4096;

struct ReplyText {
  std::string bytes;
  std::vector<size_t> token_ends;  // Ascending.
  bool has_ended = false;
  bool was_cut = false;  // By a limit, and not by the model.
};

// A cursor was asked about text that has not arrived. Reading goes in steps, each of which looks first and
// changes its state afterwards, so the step is simply taken again with more text. That is why the result
// cannot depend on how the text is cut.
struct NeedsMoreText : std::exception {};

// Borrows the text. Looking ahead is moving a copy. Views that it returns last until the text grows.
class Cursor {
 public:
  explicit Cursor(const ReplyText& text) : text_(&text) {}

  size_t offset() const { return offset_; }
  // All that has arrived is read, and more will come. It never throws.
  bool is_waiting() const { return offset_ == text_->bytes.size() && !text_->has_ended; }
  bool at_end() const {
    if (is_waiting()) throw NeedsMoreText();
    return offset_ == text_->bytes.size();
  }
  // The model itself ended its reply here.
  bool at_stop() const { return at_end() && !text_->was_cut; }
  bool at_cut() const { return at_end() && text_->was_cut; }
  // Zero at the end.
  char peek() const { return at_end() ? '\0' : text_->bytes[offset_]; }
  // Not at the end.
  char take() { return text_->bytes[offset_++]; }

  // These are false for an empty text. If they are false, the cursor stays.
  bool sees(std::string_view text) const { return Cursor(*this).skip(text); }
  bool sees_any(std::string_view bytes) const { return bytes.find(peek()) != std::string_view::npos; }
  bool skip(std::string_view text);
  bool skip_any(std::string_view bytes);
  // Only if it lies within one token, where that is asked for.
  bool skip_marker(std::string_view marker, bool must_be_token);
  // Only if the reply ends before the marker does.
  bool skip_unfinished(std::string_view marker);

  // Up to one of the bytes, the end, or the limit.
  std::string_view take_until(std::string_view bytes, size_t max_bytes = kMaxWordBytes);
  // Passes at most kMaxWordBytes.
  Cursor after_space() const;
  std::string_view text_before() const { return std::string_view(text_->bytes).substr(0, offset_); }

 private:
  size_t skip_common_start(std::string_view text);

  const ReplyText* text_;
  size_t offset_ = 0;
};

}  // namespace aprhost::chat
