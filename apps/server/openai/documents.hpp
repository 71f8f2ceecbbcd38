// The JSON of a response, and of the events of a stream.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "apps/server/http/refusal.hpp"
#include "apps/server/json_writer.hpp"
#include "apps/server/openai/task.hpp"
#include "aprhost/sdk/json.hpp"

namespace aprhost::server {

// One event's part of one choice.
struct Chunk {
  size_t choice;
  // The role of a chat, the echo of a completion, or nothing but the members below.
  enum class Kind : uint8_t { kOpening, kDelta, kEmpty } kind;
  chat::Delta delta{};
  std::vector<runtime::Logprob> logprobs;
  std::optional<runtime::Finish> finish;
  runtime::Usage usage;             // Of the whole request, so far.
  std::vector<core::Token> tokens;  // Those since the choice's last event.
};

// Immutable. The parts that it makes keep it alive, and do their work on the server's thread.
class Documents : public std::enable_shared_from_this<Documents> {
 public:
  Documents(const Task& task, const ServedModel& model);

  // `summary` has the members that follow the choices.
  BodyPart whole(std::vector<runtime::Reply> replies, const sdk::Json& summary) const;
  BodyPart event(Chunk chunk) const;
  BodyPart summary_event(const sdk::Json& summary) const;

 private:
  const std::string& echo(size_t choice) const { return echoes_[choice / choices_per_prompt_]; }
  size_t prompt_bytes(size_t prompt) const;
  void add_prompt_ids(size_t choice, sdk::Json& object) const;
  sdk::Json document(sdk::Json choices) const;
  sdk::Json chunk_json(const Chunk& chunk) const;
  JsonWriter choice_writer(size_t choice, const runtime::Reply& reply) const;
  JsonWriter logprobs_writer(const std::vector<runtime::Logprob>& logprobs) const;

  const runtime::Model model_;
  const core::Tokenizer& tokenizer_;
  const bool is_chat_;
  const bool has_logprobs_;
  const bool has_token_ids_;
  const bool streams_usage_;
  const bool streams_running_usage_;
  const size_t choices_per_prompt_;
  std::vector<std::string> echoes_;                   // By prompt, and empty unless they were asked for.
  std::vector<std::vector<core::Token>> prompt_ids_;  // Likewise.
  sdk::Json envelope_;
};

// A server-sent event.
std::string event_text(std::string_view data);
StreamFrame event_stream_frame();

}  // namespace aprhost::server
