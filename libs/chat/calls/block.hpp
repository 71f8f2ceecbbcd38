// A run of tool calls, with the markers, brackets and code fences around and between them.
#pragma once

#include "libs/chat/calls/reader.hpp"

namespace aprhost::chat {

// Borrows the syntax and the sink.
class CallBlock {
 public:
  // If the sink's calls are final, it goes on after a closer only with an opener.
  CallBlock(const ReplySyntax& syntax, DeltaSink& sink, const Cursor& start, bool is_final)
      : context_{syntax, sink}, rest_(start), is_final_(is_final) {}

  // False once the block is over.
  bool step(Cursor& at);

  // What was read from here on belongs to no call.
  const Cursor& rest() const { return rest_; }
  bool is_within_call() const { return reader_ != nullptr; }
  // A closer follows its last call, and no fence stands around the markers.
  bool is_closed() const { return is_closed_ && !has_outer_fence_; }

 private:
  bool read_call(Cursor& at);
  bool read_marker(Cursor& at);
  bool read_wrapper(Cursor& at);
  bool read_punctuation(Cursor& at);
  bool begin_call(Cursor& at);
  bool keep(const Cursor& at);
  bool needs_opener() const { return is_final_ && is_closed_ && !context_.is_marked; }

  CallContext context_;
  Cursor rest_;
  const bool is_final_;
  std::unique_ptr<CallReader> reader_;
  size_t earlier_call_count_ = 0;  // In the sink, when the reader began.
  bool has_calls_ = false;         // Or an empty list of them.
  bool is_closed_ = false;
  bool is_fenced_ = false;
  bool has_outer_fence_ = false;
};

}  // namespace aprhost::chat
