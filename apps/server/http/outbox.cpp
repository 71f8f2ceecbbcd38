#include "apps/server/http/outbox.hpp"

#include <array>
#include <charconv>
#include <utility>

namespace aprhost::server {

BodyPart text_part(std::string text) {
  const size_t held_bytes = text.size();
  return {held_bytes, [text = std::move(text)](std::string& out) {
            out += text;
            return true;
          }};
}

void Outbox::begin(std::string head, bool is_chunked) {
  ready_ = std::move(head);
  is_chunked_ = is_chunked;
}

void Outbox::add_text(std::string_view text) {
  if (text.empty()) return;  // An empty chunk would end the body.
  if (!is_chunked_) {
    ready_ += text;
    return;
  }
  std::array<char, 2 * sizeof(size_t)> size{};
  ready_.append(size.data(), std::to_chars(size.data(), size.data() + size.size(), text.size(), 16).ptr);
  ready_.append("\r\n").append(text).append("\r\n");
}

void Outbox::add(BodyPart part) {
  part_bytes_ += part.held_bytes;
  parts_.push_back(std::move(part));
}

void Outbox::drop_waiting_parts() {
  for (; parts_.size() > (first_part_has_begun_ ? 1 : 0); parts_.pop_back())
    part_bytes_ -= parts_.back().held_bytes;
}

std::string_view Outbox::next_bytes() {
  if (ready_.size() < BodyPart::kSliceBytes) {
    std::string slice;
    while (!parts_.empty() && slice.size() < BodyPart::kSliceBytes) {
      first_part_has_begun_ = !parts_.front().write(slice);
      if (first_part_has_begun_) break;
      part_bytes_ -= parts_.front().held_bytes;
      parts_.pop_front();
    }
    add_text(slice);
    if (parts_.empty() && std::exchange(owes_last_chunk_, false)) ready_ += "0\r\n\r\n";
  }
  return std::string_view(ready_).substr(consumed_bytes_);
}

void Outbox::consume(size_t byte_count) {
  consumed_bytes_ += byte_count;
  if (consumed_bytes_ < ready_.size()) return;
  std::string().swap(ready_);  // A large response must not keep its memory.
  consumed_bytes_ = 0;
}

}  // namespace aprhost::server
