#include "apps/server/openai/documents.hpp"

#include <random>
#include <set>

#include "apps/server/http/outbox.hpp"
#include "libs/openai/request_json.hpp"
#include "libs/openai/writer.hpp"

namespace aprhost::server {
namespace {

using sdk::Json;

size_t memory_of(const std::vector<runtime::Logprob>& logprobs) {
  return logprobs.empty() ? 0 : logprobs.size() * logprob_bytes(logprobs.back().best.size());
}

size_t memory_of(const runtime::Reply& reply) {
  size_t bytes = sizeof reply + reply.content.size() + reply.reasoning.size() + memory_of(reply.logprobs) +
                 reply.tokens.size() * sizeof(core::Token);
  for (const chat::ToolCall& call : reply.calls) bytes += sizeof call + call.arguments.size();
  return bytes;
}

Json choice_json(size_t index, const char* name, Json body, std::optional<runtime::Finish> finish) {
  return {{"index", index},
          {name, std::move(body)},
          {"finish_reason", finish ? Json(openai::finish_reason(*finish)) : Json()},
          {"logprobs", nullptr}};
}

}  // namespace

std::string event_text(std::string_view data) { return sdk::concat("data: ", data, "\n\n"); }

StreamFrame event_stream_frame() {
  return {.head = {200,
                   {{"Content-Type", "text/event-stream; charset=utf-8"},
                    {"Cache-Control", "no-cache"},
                    {"X-Accel-Buffering", "no"}}},  // Or nginx would hold the events back.
          // After the usual comment ": ping", Continue loses the events that arrive with it.
          .ping = ": keep-alive\n\n",
          .last_words = [](const Refusal& refusal) {
            return event_text(openai::json_text(error_json(refusal)));
          }};
}

Documents::Documents(const Task& task, const ServedModel& model)
    : model_(model.runner.model()),
      tokenizer_(model_.vocabulary().tokenizer),
      is_chat_(task.api == Api::kChat),
      has_logprobs_(task.request().top_logprob_count.has_value()),
      has_token_ids_(task.returns_token_ids),
      streams_usage_(task.streams_usage),
      streams_running_usage_(task.streams_running_usage),
      choices_per_prompt_(task.request().choice_count) {
  std::set<std::string> warnings;
  for (const runtime::Plan& plan : task.plans) {
    echoes_.push_back(task.echoes ? plan.turn.prompt.text : "");
    prompt_ids_.push_back(has_token_ids_ ? plan.turn.prompt.tokens : std::vector<core::Token>());
    if (!plan.turn.prompt.warning.empty()) warnings.insert(plan.turn.prompt.warning);
  }
  std::random_device random;
  const char* chat_object = task.request().streams ? "chat.completion.chunk" : "chat.completion";
  envelope_ = {{"id", sdk::concat(is_chat_ ? "chatcmpl-" : "cmpl-", uint64_t{random()} << 32 | random())},
               {"object", is_chat_ ? chat_object : "text_completion"},
               {"created", std::time(nullptr)},
               {"model", model.name}};
  if (!warnings.empty()) envelope_["warnings"] = warnings;
}

size_t Documents::prompt_bytes(size_t prompt) const {
  return echoes_[prompt].size() + prompt_ids_[prompt].size() * sizeof(core::Token);
}

// As in vLLM, they go into the document of a chat, and into each choice of a completion.
void Documents::add_prompt_ids(size_t choice, Json& object) const {
  if (has_token_ids_) object["prompt_token_ids"] = prompt_ids_[choice / choices_per_prompt_];
}

Json Documents::document(Json choices) const {
  Json document = envelope_;
  document["choices"] = std::move(choices);
  return document;
}

BodyPart Documents::whole(std::vector<runtime::Reply> replies, const Json& summary) const {
  size_t held_bytes = 0;
  for (size_t prompt = 0; prompt < echoes_.size(); ++prompt) held_bytes += prompt_bytes(prompt);
  for (const runtime::Reply& reply : replies) held_bytes += memory_of(reply);
  Json response = document(nullptr);
  if (is_chat_) add_prompt_ids(0, response);
  response.update(summary);
  // The writers of the choices borrow from these, and end before the array's does.
  const auto kept = std::make_shared<const std::vector<runtime::Reply>>(std::move(replies));
  JsonWriter choices = array_writer(kept->size(), [self = shared_from_this(), kept](size_t i) {
    return self->choice_writer(i, (*kept)[i]);
  });
  return {held_bytes, object_writer(std::move(response), {{"choices", std::move(choices)}})};
}

JsonWriter Documents::choice_writer(size_t choice, const runtime::Reply& reply) const {
  Json item = is_chat_ ? choice_json(choice, "message", openai::message_json(reply), reply.end.finish)
                       : choice_json(choice, "text", echo(choice) + reply.content, reply.end.finish);
  if (has_token_ids_) item["token_ids"] = reply.tokens;
  if (!is_chat_) add_prompt_ids(choice, item);
  if (!has_logprobs_) return value_writer(std::move(item));
  return object_writer(std::move(item), {{"logprobs", logprobs_writer(reply.logprobs)}});
}

JsonWriter Documents::logprobs_writer(const std::vector<runtime::Logprob>& logprobs) const {
  Json table;
  std::map<std::string, JsonWriter> writers;
  for (const openai::LogprobColumn& column :
       is_chat_ ? openai::chat_logprob_columns() : openai::completion_logprob_columns()) {
    table[column.name] = nullptr;
    if (column.cell == nullptr) continue;
    writers[column.name] = array_writer(logprobs.size(), [this, &logprobs, cell = column.cell](size_t i) {
      return value_writer(cell(logprobs[i], tokenizer_));
    });
  }
  return object_writer(std::move(table), std::move(writers));
}

BodyPart Documents::event(Chunk chunk) const {
  size_t held_bytes = sizeof(BodyPart) + sizeof chunk + chunk.delta.text.size() + memory_of(chunk.logprobs) +
                      chunk.tokens.size() * sizeof(core::Token);
  if (chunk.kind == Chunk::Kind::kOpening && chunk.choice % choices_per_prompt_ == 0)
    held_bytes += prompt_bytes(chunk.choice / choices_per_prompt_);
  return {held_bytes, [self = shared_from_this(), chunk = std::move(chunk)](std::string& out) {
            out += event_text(openai::json_text(self->chunk_json(chunk)));
            return true;
          }};
}

Json Documents::chunk_json(const Chunk& chunk) const {
  const bool opens = chunk.kind == Chunk::Kind::kOpening;
  Json body = Json::object();
  if (!is_chat_) {
    body = opens ? echo(chunk.choice) : chunk.delta.text;
  } else if (opens) {
    body = {{"role", "assistant"}, {"content", ""}};
  } else if (chunk.kind == Chunk::Kind::kDelta) {
    body = openai::delta_json(chunk.delta);
  }
  Json choices = Json::array();
  Json& choice = choices.emplace_back(
      choice_json(chunk.choice, is_chat_ ? "delta" : "text", std::move(body), chunk.finish));
  if (!chunk.logprobs.empty()) {
    choice["logprobs"] = is_chat_ ? openai::chat_logprobs_json(chunk.logprobs, tokenizer_)
                                  : openai::completion_logprobs_json(chunk.logprobs, tokenizer_);
  }
  if (has_token_ids_) choice["token_ids"] = chunk.tokens;
  Json event = document(std::move(choices));
  if (opens) add_prompt_ids(chunk.choice, is_chat_ ? event : event["choices"][0]);
  if (streams_usage_) event["usage"] = streams_running_usage_ ? openai::usage_json(chunk.usage) : Json();
  return event;
}

BodyPart Documents::summary_event(const Json& summary) const {
  Json event = document(Json::array());
  event.update(summary);
  return text_part(event_text(openai::json_text(event)));
}

}  // namespace aprhost::server
