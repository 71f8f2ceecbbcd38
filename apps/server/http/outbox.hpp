// What a connection has yet to write of one response.
#pragma once

#include <deque>
#include <string>
#include <string_view>

#include "apps/server/http/http.hpp"

namespace aprhost::server {

BodyPart text_part(std::string text);

class Outbox {
 public:
  // Call it while the outbox is empty.
  void begin(std::string head, bool is_chunked);
  // The start of the body, before any part.
  void add_text(std::string_view text);
  void add(BodyPart part);
  // Those of which nothing has been written yet.
  void drop_waiting_parts();
  void end() { owes_last_chunk_ = is_chunked_; }

  bool empty() const { return ready_.empty() && parts_.empty() && !owes_last_chunk_; }
  size_t held_bytes() const { return ready_.size() + part_bytes_; }

  // Makes more text if little is ready, and throws what a part throws. Valid until the outbox changes.
  std::string_view next_bytes();
  void consume(size_t byte_count);

 private:
  std::string ready_;
  size_t consumed_bytes_ = 0;  // Of `ready_`.
  std::deque<BodyPart> parts_;
  size_t part_bytes_ = 0;
  bool first_part_has_begun_ = false;
  bool is_chunked_ = false;
  bool owes_last_chunk_ = false;
};

}  // namespace aprhost::server
