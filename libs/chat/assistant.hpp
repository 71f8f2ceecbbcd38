// From a request to all that its reply needs: the prompt, a constraint on sampling, and a parser.
//
//   const Assistant assistant(vocabulary);  // Once for a model.
//   Turn turn = assistant.prepare(conversation, rules);
#pragma once

#include <functional>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "libs/chat/prompt.hpp"
#include "libs/chat/reply_parser.hpp"
#include "libs/chat/reply_syntax.hpp"
#include "libs/engine/constraint.hpp"

namespace aprhost::chat {

// What a request demands of the reply. The tools themselves belong to the Conversation.
struct ReplyRules {
  enum class ToolChoice : uint8_t { kAuto, kNone, kRequired, kNamed };

  bool forces_call() const {
    return tool_choice == ToolChoice::kRequired || tool_choice == ToolChoice::kNamed;
  }
  bool allows_several_calls() const { return parallel_calls && tool_choice != ToolChoice::kNamed; }

  ToolChoice tool_choice = ToolChoice::kAuto;
  std::string function;                                       // With kNamed.
  std::optional<std::vector<std::string>> allowed_functions;  // If set, the other tools may not be called.
  bool parallel_calls = true;
  std::shared_ptr<const nlohmann::ordered_json> schema;  // Of the content. Null for free text.
  std::string schema_name = "response_format";           // Starts the errors about it.
};

// Gives a constraint for one reply. All of them share one compiled grammar.
using ConstraintMaker = std::function<std::unique_ptr<engine::Constraint>()>;
// Says why a reply is invalid, if it is.
using FaultFinder = std::function<std::optional<std::string>(const Reply& reply)>;

// For any number of replies to one prompt. It does not borrow from the Assistant.
struct Turn {
  Prompt prompt;
  // Null if the reply is free. A constraint allows the vocabulary's stop tokens only when the reply is
  // complete, and then perhaps nothing else, so the request must end at them.
  ConstraintMaker make_constraint;
  ReplySyntax syntax;  // For a ReplyParser.
  // For each reply that a stop token ended. Null if any reply will do. Thread-safe.
  FaultFinder find_fault;
};

// Thread-safe. The first constraint builds an index of the vocabulary, which later ones share.
class Assistant {
 public:
  // Borrows `vocabulary`. It need not have a chat template, and a faulty one fails only in `prepare`.
  explicit Assistant(const tokenizer::Vocabulary& vocabulary);
  Assistant(Assistant&&) noexcept;
  Assistant& operator=(Assistant&&) noexcept;
  ~Assistant();

  // Tools, calls and results that the template would leave out are written into the messages. Throws
  // kMalformed or kBadArgument for what is the request's fault, such as a schema that cannot be enforced, and
  // otherwise as whole_prompt does.
  Turn prepare(const Conversation& conversation, const ReplyRules& rules = {}) const;
  // Only its prompt. Nothing is compiled, and the template may have any syntax of calls.
  Prompt render(const Conversation& conversation, const ReplyRules& rules = {}) const;
  // For a prompt that is already made, and so without tools.
  Turn prepare(Prompt prompt, const ReplyRules& rules) const;

 private:
  class State;
  std::unique_ptr<const State> state_;
};

}  // namespace aprhost::chat
