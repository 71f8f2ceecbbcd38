// The grammar of a whole reply: reasoning, then content or calls.
#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <span>
#include <string>

#include "libs/chat/assistant.hpp"
#include "libs/chat/reply_syntax.hpp"

namespace aprhost::grammar {
class TokenIndex;
}

namespace aprhost::chat {

struct Function {
  std::string name;
  const nlohmann::ordered_json* parameters;  // Borrowed, and never null.
  bool is_strict;
};

// `functions` are those that may be called. What the constraint lets through, a ReplyParser with the same
// syntax reads as valid content, or as calls whose arguments are valid if the call is forced or strict.
ConstraintMaker constrain_reply(std::shared_ptr<const grammar::TokenIndex> index, const ReplySyntax& syntax,
                                std::span<const Function> functions, const ReplyRules& rules);

}  // namespace aprhost::chat
