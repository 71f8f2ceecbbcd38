#include "libs/api/chat_reply.hpp"

#include "libs/api/exchange.hpp"
#include "libs/tokenizer/token_bytes.hpp"

namespace aprhost {
namespace {

template <class Item>
ListView<Item> view_of(const std::vector<Item>& items) {
  return {items.data(), items.size(), sizeof(Item)};
}

}  // namespace

api::LogprobList::LogprobList(std::span<const runtime::Logprob> logprobs, const core::Tokenizer& tokenizer) {
  for (const runtime::Logprob& logprob : logprobs) {
    std::vector<TokenLogprob>& top = alternatives_.emplace_back();
    for (const aprh_candidate& other : logprob.best) {
      top.push_back({other.token, other.logit, tokenizer::token_bytes(tokenizer, other.token), {}});
    }
    chosen_.push_back({logprob.token, logprob.value.value_or(0),
                       tokenizer::token_bytes(tokenizer, logprob.token), view_of(top)});
  }
}

ListView<TokenLogprob> api::LogprobList::view() const { return view_of(chosen_); }

ChatReply::Data::Data(std::vector<Token> prompt_tokens, const runtime::Reply& whole,
                      const core::Tokenizer& tokenizer)
    : prompt(std::move(prompt_tokens)), reply(whole), logprobs(whole.logprobs, tokenizer) {
  for (const chat::ToolCall& call : whole.calls) calls.push_back({call.id, call.name, call.arguments});
  const runtime::Usage& used = whole.end.usage;
  usage = {.prompt_tokens = used.prompt_tokens,
           .cached_prompt_tokens = used.cached_tokens,
           .reply_tokens = used.reply_tokens,
           .drafted_tokens = used.drafted_tokens,
           .accepted_tokens = used.accepted_tokens,
           .prompt_seconds = used.prompt_seconds,
           .reply_seconds = used.reply_seconds};
}

const std::string& ChatReply::text() const { return data_->reply.content; }
const std::string& ChatReply::reasoning() const { return data_->reply.reasoning; }
ListView<ToolCall> ChatReply::calls() const { return view_of(data_->calls); }
ListView<TokenLogprob> ChatReply::logprobs() const { return data_->logprobs.view(); }
const std::vector<Token>& ChatReply::prompt() const { return data_->prompt; }
const std::vector<Token>& ChatReply::tokens() const { return data_->reply.tokens; }
Finish ChatReply::finish() const { return api::public_finish(data_->reply.end.finish); }
const ChatUsage& ChatReply::usage() const { return data_->usage; }

}  // namespace aprhost
