#include "apps/server/openai/choice_writer.hpp"

#include <algorithm>

#include "apps/server/http/refusal.hpp"
#include "aprhost/sdk/json.hpp"

namespace aprhost::server {
namespace {

using Kind = chat::Delta::Kind;
using engine::Finish;
using sdk::Json;

// So that no event comes near the limit on what a client has not read.
constexpr size_t kPromptTokensPerEvent = 256;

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

Json call_json(const chat::ToolCall& call) {
  return {{"id", call.id},
          {"type", "function"},
          {"function", {{"name", call.name}, {"arguments", call.arguments}}}};
}

Json delta_json(const chat::Delta& delta) {
  if (delta.kind == Kind::kContent) return {{"content", delta.text}};
  if (delta.kind == Kind::kReasoning) return {{"reasoning_content", delta.text}};
  Json call = delta.kind == Kind::kCall ? call_json({delta.id, delta.text, ""})
                                        : Json{{"function", {{"arguments", delta.text}}}};
  call["index"] = delta.index;
  return {{"tool_calls", Json::array({std::move(call)})}};
}

Json message_json(const chat::Reply& reply) {
  Json message = {{"role", "assistant"}, {"content", reply.content}, {"refusal", nullptr}};
  if (reply.content.empty() && !reply.calls.empty()) message["content"] = nullptr;
  if (!reply.reasoning.empty()) message["reasoning_content"] = reply.reasoning;
  for (const chat::ToolCall& call : reply.calls) message["tool_calls"].push_back(call_json(call));
  return message;
}

}  // namespace

ChoiceWriter::ChoiceWriter(const Task& task, size_t index, const core::Tokenizer& tokenizer)
    : api_(task.api),
      index_(index),
      streams_(task.streams),
      has_logprobs_(task.top_logprob_count.has_value()),
      echo_(task.echoes ? task.choices[index].prompt_text : ""),
      decoder_(tokenizer.decoder(task.api == Api::kCompletions)),
      parser_(task.choices[index].syntax),
      stops_(task.stops),
      character_count_(count_characters(task.choices[index].prompt_text)),
      logprobs_(task.api, tokenizer) {
  if (const engine::Request& request = task.choices[index].request; request.scores_prompt) {
    prompt_offsets_ = character_offsets(request.prompt, character_count_, tokenizer);
    prompt_offsets_.pop_front();
    logprobs_.add({request.prompt.front()});
  }
  if (streams_ && api_ == Api::kChat) add_item({{"role", "assistant"}, {"content", ""}});
  if (streams_ && !echo_.empty()) add_item(echo_);
}

void ChoiceWriter::score(const engine::Logprobs& logprobs) {
  ScoredToken scored{
      logprobs.token, logprobs.chosen, {logprobs.best.begin(), logprobs.best.end()}, character_count_};
  if (prompt_offsets_.empty()) return held_.push_back({std::move(scored), decoded_bytes_});
  scored.character_offset = prompt_offsets_.front();
  prompt_offsets_.pop_front();
  logprobs_.add(scored);
  if (streams_ && prompt_offsets_.size() % kPromptTokensPerEvent == 0) add_item("");
}

bool ChoiceWriter::push(core::Token token) {
  const std::string text = decoder_.push(token);
  parser_.note_token(text);
  decoded_bytes_ += text.size();
  character_count_ += count_characters(text);
  show(parser_.push(text));
  return !stops_.stopped();
}

std::string_view ChoiceWriter::finish(Finish finish) {
  const std::string rest = decoder_.finish();
  decoded_bytes_ += rest.size();
  show(parser_.push(rest));
  show(parser_.finish());
  if (!stops_.stopped()) {
    release_tokens_before(SIZE_MAX);
    send({Kind::kContent, stops_.finish()});
  }

  std::string_view reason = "length";
  if (stops_.stopped() || finish == Finish::kStopToken) reason = reply_.calls.empty() ? "stop" : "tool_calls";
  if (api_ == Api::kChat) {
    add_item(streams_ ? Json::object() : message_json(reply_), reason);
  } else {
    add_item(streams_ ? "" : echo_ + reply_.content, reason);
  }
  return reason;
}

// Stop strings apply to the content alone. In reasoning or a call they would cut off the answer itself.
void ChoiceWriter::show(const std::vector<chat::Delta>& deltas) {
  const size_t parsed_bytes = decoded_bytes_ - std::min(decoded_bytes_, parser_.held_bytes());
  for (const chat::Delta& delta : deltas) {
    if (stops_.stopped()) return;
    if (delta.kind != Kind::kContent) {
      release_tokens_before(parsed_bytes);
      send({Kind::kContent, stops_.finish()});
      withheld_bytes_ = 0;
      send(delta);
      continue;
    }
    std::string safe = stops_.push(delta.text);
    withheld_bytes_ = withheld_bytes_ + delta.text.size() - safe.size();
    if (!safe.empty()) release_tokens_before(parsed_bytes - withheld_bytes_);
    send({Kind::kContent, std::move(safe)});
  }
}

void ChoiceWriter::release_tokens_before(size_t byte_offset) {
  for (; !held_.empty() && held_.front().byte_offset < byte_offset; held_.pop_front()) {
    logprobs_.add(held_.front().scored);
  }
}

void ChoiceWriter::send(const chat::Delta& delta) {
  if (delta.text.empty()) return;
  switch (delta.kind) {
    case Kind::kContent: reply_.content += delta.text; break;
    case Kind::kReasoning: reply_.reasoning += delta.text; break;
    case Kind::kCall: reply_.calls.push_back({delta.id, delta.text}); break;
    case Kind::kArguments: reply_.calls[delta.index].arguments += delta.text; break;
  }
  if (!streams_) return;
  if (api_ == Api::kChat) {
    add_item(delta_json(delta));
  } else if (delta.kind == Kind::kContent) {
    add_item(delta.text);
  }
}

void ChoiceWriter::add_item(Json body, std::string_view finish_reason) {
  const char* name = api_ == Api::kCompletions ? "text" : (streams_ ? "delta" : "message");
  std::string item = json_text({{"index", index_},
                                {name, std::move(body)},
                                {"finish_reason", finish_reason.empty() ? Json() : Json(finish_reason)}});
  item.pop_back();
  const bool has_list = has_logprobs_ && !(streams_ && logprobs_.empty());
  items_.push_back(sdk::concat(item, R"(,"logprobs":)", has_list ? logprobs_.take() : "null", '}'));
}

}  // namespace aprhost::server
