// The tags of a call as Qwen3-Coder writes it.
#pragma once

#include <optional>

#include "libs/chat/calls/reader.hpp"

namespace aprhost::chat {

// The name in <KIND=NAME>, also if it is quoted, written as an attribute, or lacks its ">". `start` is
// "<KIND=". If there is none, the cursor stays.
std::optional<std::string_view> take_tag(Cursor& at, std::string_view start);
inline bool sees_tag(Cursor at, std::string_view start) { return take_tag(at, start).has_value(); }

// What the template writes after a parameter.
bool sees_next_proper_tag(const Cursor& at);

// Searches for the line that ends a value as the template would, past the tags and whole calls that the value
// holds as text. It reads each byte once, however the text arrives. Borrows the context and the types.
class ProperEnd {
 public:
  ProperEnd(const CallContext& context, const grammar::MemberTypes& types, const Cursor& value_start)
      : context_(&context), types_(&types), at_(value_start) {}

  // The offset of the line break before that line, at `from` or later. Empty if the value has none. If a
  // limit has cut the reply first, it might have had one, and this is the offset of the cut.
  std::optional<size_t> find(size_t from);

 private:
  bool sees_parameter(Cursor at) const;
  bool sees_function(Cursor at) const;
  void pass_byte();

  const CallContext* context_;
  const grammar::MemberTypes* types_;
  Cursor at_;
  size_t limit_ = SIZE_MAX;  // Set where the call seems to be over.
  size_t open_parameters_ = 0;
  bool holds_call_ = false;
  bool is_in_call_ = false;  // One that it holds.
};

}  // namespace aprhost::chat
