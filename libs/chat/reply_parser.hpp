// From the text of a reply, as it arrives, to its content, reasoning and tool calls.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace aprhost::chat {

struct ReplySyntax;

struct Delta {
  enum class Kind : uint8_t {
    kContent,
    kReasoning,
    kCall,       // Call number `index` begins. `text` is the function's name.
    kArguments,  // More of the JSON text of that call's arguments.
  };

  Kind kind;
  std::string text;  // Whole characters, and never empty.
  size_t index = 0;  // Calls count from zero.
  std::string id;    // Of kCall: "call_" and random letters.
};

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  // A JSON object, unless the reply was cut.
};

// The sum of a reply's deltas.
struct Reply {
  void add(const Delta& delta);

  std::string content;
  std::string reasoning;
  std::vector<ToolCall> calls;
};

// The sum does not depend on how the text is cut. Text that may be the start of a marker or a call is held
// back, and comes out as content if it is neither. One thread at a time.
class ReplyParser {
 public:
  enum class Ending : uint8_t { kStopped, kCut };

  // All text is content.
  ReplyParser();
  explicit ReplyParser(ReplySyntax syntax);
  ReplyParser(ReplyParser&&) noexcept;
  ReplyParser& operator=(ReplyParser&&) noexcept;
  ~ReplyParser();

  // Tells a marker that is one token from text that spells it. Give it the text of every token of the reply,
  // before that text is pushed.
  void note_token(std::string_view text);
  // `text` is whole characters, with control tokens such as [TOOL_CALLS] spelled out, and no stop token.
  std::vector<Delta> push(std::string_view text);
  // Gives what was held back. Call it once. A call that the model left open is closed, but not one that a
  // limit has cut, which might then pass for whole.
  std::vector<Delta> finish(Ending ending);

  // How much of the end of the text is held back.
  size_t held_bytes() const;
  // All deltas so far. If a stop token ended a reply that has calls, OpenAI's finish reason is "tool_calls".
  const Reply& reply() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace aprhost::chat
