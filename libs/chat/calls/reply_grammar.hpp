// The grammar of a whole reply: reasoning, then content or calls.
#pragma once

#include <memory>
#include <span>

#include "libs/chat/assistant.hpp"
#include "libs/chat/calls/functions.hpp"
#include "libs/chat/reply_syntax.hpp"

namespace aprhost::grammar {
class TokenIndex;
}

namespace aprhost::chat {

// `functions` are those that may be called. What the constraint lets through, a ReplyParser with the same
// syntax reads as content or calls. They follow their schemas as far as a mask can make them.
ConstraintMaker constrain_reply(std::shared_ptr<const grammar::TokenIndex> index, const ReplySyntax& syntax,
                                std::span<const Function> functions, const ReplyRules& rules);

}  // namespace aprhost::chat
