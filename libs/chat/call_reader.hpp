// The parts of ReplyParser that read tool calls. They take one byte at a time, so cuts cannot matter.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "libs/chat/reply_parser.hpp"
#include "libs/chat/reply_syntax.hpp"

namespace aprhost::chat {

constexpr bool is_space(char byte) { return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r'; }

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

// Follows the strings and brackets of JSON text, which need not be valid.
struct JsonScanner {
  void read(char byte) {
    if (in_string) {
      in_string = escaped || byte != '"';
      escaped = !escaped && byte == '\\';
      return;
    }
    in_string = byte == '"';
    if (byte == '{' || byte == '[') ++depth;
    if (byte == '}' || byte == ']') --depth;
  }

  int64_t depth = 0;
  bool in_string = false;
  bool escaped = false;
};

// As the inside of a JSON string. `text` may end within a character.
std::string json_escaped(std::string_view text);
// That of a JSON value which begins so; none if it is a string or no value.
grammar::Types type_by_start(char first);
// A value that was written without quotes. It is a string unless it looks like another of the types, which
// no string of grammar::tagged_members does.
std::string bare_to_json(std::string_view text, grammar::Types types);

// Reads what follows an opening marker. Borrows the syntax and the sink.
class CallReader {
 public:
  enum class Step : uint8_t { kMore, kDone, kRejected };

  virtual ~CallReader() = default;
  // `byte` is already the last of `held`.
  virtual Step read(char byte) = 0;
  // The reply has ended.
  virtual void finish() = 0;

  // Text that is not yet accounted for as part of a call. What is left here in the end is content.
  std::string held;
  bool ends_token = false;  // The byte is the last of a marker that is one token.
};

// The one of those below that reads the syntax.
std::unique_ptr<CallReader> call_reader(const ReplySyntax& syntax, DeltaSink& sink);

std::unique_ptr<CallReader> gemma_call_reader(const ReplySyntax& syntax, DeltaSink& sink);
std::unique_ptr<CallReader> json_call_reader(const ReplySyntax& syntax, DeltaSink& sink);
std::unique_ptr<CallReader> tagged_call_reader(const ReplySyntax& syntax, DeltaSink& sink);

}  // namespace aprhost::chat
