#include "libs/runtime/reply_decoder.hpp"

#include <algorithm>
#include <utility>

namespace aprhost::runtime {
namespace {

using Kind = chat::Delta::Kind;

size_t count_characters(std::string_view text) {
  return std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xC0) != 0x80; });
}

// Where each token starts in the text. They are counted from its end, as it lacks a BOS that was added.
std::deque<size_t> character_offsets(std::span<const core::Token> tokens, size_t text_characters,
                                     const core::Tokenizer& tokenizer) {
  core::Tokenizer::Decoder decoder = tokenizer.decoder();
  std::deque<size_t> offsets;
  size_t decoded = 0;
  for (const core::Token token : tokens) {
    offsets.push_back(decoded);
    decoded += count_characters(decoder.push(token));
  }
  decoded += count_characters(decoder.finish());
  for (size_t& offset : offsets) offset -= std::min(offset, decoded - std::min(decoded, text_characters));
  return offsets;
}

}  // namespace

ReplyDecoder::ReplyDecoder(const Plan& plan, const core::Tokenizer& tokenizer, uint32_t choice, Sink sink)
    : choice_(choice),
      sink_(std::move(sink)),
      decoder_(tokenizer.decoder(plan.continues_text)),
      parser_(plan.turn.syntax),
      stops_(plan.request.stops),
      character_count_(plan.request.top_logprob_count ? count_characters(plan.turn.prompt.text) : 0) {
  if (!plan.request.scores_prompt || !plan.request.top_logprob_count) return;
  prompt_offsets_ = character_offsets(plan.turn.prompt.tokens, character_count_, tokenizer);
  prompt_offsets_.pop_front();
  first_prompt_token_ = plan.turn.prompt.tokens.front();
}

void ReplyDecoder::score(const engine::Logprobs& logprobs) {
  yield_first_prompt_token();
  Logprob logprob{
      logprobs.token, logprobs.chosen, {logprobs.best.begin(), logprobs.best.end()}, character_count_};
  if (prompt_offsets_.empty()) return held_.push_back({std::move(logprob), decoded_bytes_});
  logprob.character_offset = prompt_offsets_.front();
  logprob.is_of_prompt = true;
  prompt_offsets_.pop_front();
  sink_({choice_, std::move(logprob)});
}

void ReplyDecoder::push(core::Token token) {
  const std::string text = decoder_.push(token);
  parser_.note_token(text);
  decoded_bytes_ += text.size();
  character_count_ += count_characters(text);
  show(parser_.push(text));
  sink_({choice_, Drawn{token}});
}

void ReplyDecoder::finish(chat::ReplyParser::Ending ending) {
  yield_first_prompt_token();
  const std::string rest = decoder_.finish();
  decoded_bytes_ += rest.size();
  show(parser_.push(rest));
  show(parser_.finish(ending));
  if (stopped()) return;
  release_logprobs_before(SIZE_MAX);
  send({Kind::kContent, stops_.finish()});
}

// Nothing comes before it, so the engine has no score for it.
void ReplyDecoder::yield_first_prompt_token() {
  if (const auto token = std::exchange(first_prompt_token_, std::nullopt))
    sink_({choice_, Logprob{.token = *token, .is_of_prompt = true}});
}

// Stop strings apply to the content alone. In reasoning or a call they would cut off the answer itself.
void ReplyDecoder::show(const std::vector<chat::Delta>& deltas) {
  const size_t parsed_bytes = decoded_bytes_ - std::min(decoded_bytes_, parser_.held_bytes());
  for (const chat::Delta& delta : deltas) {
    if (stopped()) return;
    if (delta.kind != Kind::kContent) {
      release_logprobs_before(parsed_bytes);
      send({Kind::kContent, stops_.finish()});
      withheld_bytes_ = 0;
      send(delta);
      continue;
    }
    std::string safe = stops_.push(delta.text);
    withheld_bytes_ = withheld_bytes_ + delta.text.size() - safe.size();
    if (!safe.empty()) release_logprobs_before(parsed_bytes - withheld_bytes_);
    send({Kind::kContent, std::move(safe)});
  }
}

void ReplyDecoder::release_logprobs_before(size_t byte_offset) {
  for (; !held_.empty() && held_.front().byte_offset < byte_offset; held_.pop_front())
    sink_({choice_, std::move(held_.front().logprob)});
}

void ReplyDecoder::send(chat::Delta delta) {
  if (delta.text.empty()) return;
  reply_.add(delta);
  sink_({choice_, std::move(delta)});
}

}  // namespace aprhost::runtime
