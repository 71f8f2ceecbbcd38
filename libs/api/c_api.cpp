// The functions of aprhost.h. They check pointers, and turn text and exceptions into what C takes.
#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "aprhost/aprhost.h"
#include "aprhost/sdk/boundary.hpp"
#include "libs/api/json_options.hpp"
#include "libs/api/json_stream.hpp"
#include "libs/openai/reader.hpp"
#include "libs/openai/request_json.hpp"

struct aprh_model {
  std::shared_ptr<aprhost::api::LoadedModel> loaded;
};

struct aprh_stream {
  aprhost::api::JsonStream events;
};

using namespace aprhost;
using namespace aprhost::api;

namespace {

template <class Type>
Type* not_null(Type* pointer, const char* name) {
  if (pointer == nullptr) sdk::fail(sdk::Status::kBadArgument, "'", name, "' is null");
  return pointer;
}

template <class Body>
aprh_status guarded(char** error, const Body& body) noexcept {
  if (error != nullptr) *error = nullptr;
  aprh_error sink{error, [](void* out, aprh_str message) {
                    if (out != nullptr) *static_cast<char**>(out) = strndup(message.data, message.size);
                  }};
  return sdk::guard(&sink, body);
}

// `*out` gets what `make` returns, or null if that throws.
template <class Type, class Make>
aprh_status hand_out(Type** out, char** error, const Make& make) noexcept {
  return guarded(error, [&] {
    if (out == nullptr) sdk::fail(sdk::Status::kBadArgument, "the pointer for the result is null");
    *out = nullptr;
    *out = make();
  });
}

char* owned_text(const sdk::Json& json) {
  char* text = strdup(openai::json_text(json).c_str());
  if (text == nullptr) throw std::bad_alloc();
  return text;
}

sdk::Json request_json(const char* text) {
  const std::string_view given = not_null(text, "request");
  sdk::Json json = sdk::with_subject("request", [&] { return openai::parse_request(given); });
  if (!json.is_object())
    sdk::fail(sdk::Status::kBadArgument, "the request must be a JSON object, not ", json.type_name());
  return json;
}

sdk::Json options_json(const char* text) {
  if (text == nullptr) return sdk::Json::object();
  return sdk::with_subject("options", [&] { return sdk::parse_json(text); });
}

std::vector<Token> tokens_of(const LoadedModel& model, const sdk::Json& request) {
  openai::Fields fields(request);
  const std::optional<std::string> text = fields.text("text");
  if (!text) return runtime::render(model.model(), openai::read_request(fields)).tokens;
  const bool parse_special = fields.flag("parse_special").value_or(false);
  fields.refuse_the_rest();
  return model.tokenize(*text, parse_special);
}

std::string text_of(const LoadedModel& model, const sdk::Json& request) {
  openai::Fields fields(request);
  const auto id_count =
      std::max<size_t>(model.model().network().settings.vocabulary_size, model.tokenizer().size());
  const std::vector<Token> tokens =
      openai::read_tokens(fields.require("token_ids"), "token_ids", static_cast<uint32_t>(id_count));
  fields.refuse_the_rest();
  return model.tokenizer().decode(tokens);
}

}  // namespace

const char* aprh_version(void) { return APRHOST_VERSION; }

void aprh_free(char* text) { std::free(text); }

void aprh_set_log(aprh_log_function receive, void* context) {
  if (receive == nullptr) return set_log({});
  set_log([receive, context](bool is_warning, std::string_view message) {
    receive(context, is_warning ? APRH_LOG_WARNING : APRH_LOG_INFO, std::string(message).c_str());
  });
}

aprh_status aprh_convert(const char* source, const char* destination, const char* options, char** error) {
  return guarded(error, [&] {
    convert_model(not_null(source, "source"), not_null(destination, "destination"),
                  read_convert_options(options_json(options)));
  });
}

aprh_status aprh_model_load(const char* name, const char* options, aprh_model** model, char** error) {
  return hand_out(model, error, [&] {
    return new aprh_model{
        std::make_shared<LoadedModel>(not_null(name, "name"), read_load_options(options_json(options)))};
  });
}

void aprh_model_free(aprh_model* model) { delete model; }

aprh_status aprh_model_describe(const aprh_model* model, char** description, char** error) {
  return hand_out(description, error, [&] {
    const runtime::Runner& runner = not_null(model, "model")->loaded->runner();
    const runtime::Scheduler::Status status = runner.status();
    return owned_text({{"backend", status.backend},
                       {"device", status.device},
                       {"context_tokens", runner.context_tokens()}});
  });
}

aprh_status aprh_model_tokenize(const aprh_model* model, const char* request, char** result, char** error) {
  return hand_out(result, error, [&] {
    return owned_text({{"token_ids", tokens_of(*not_null(model, "model")->loaded, request_json(request))}});
  });
}

aprh_status aprh_model_detokenize(const aprh_model* model, const char* request, char** result, char** error) {
  return hand_out(result, error, [&] {
    return owned_text({{"text", text_of(*not_null(model, "model")->loaded, request_json(request))}});
  });
}

aprh_status aprh_model_swap_backend(aprh_model* model, const char* backend, char** error) {
  return guarded(error,
                 [&] { not_null(model, "model")->loaded->runner().swap(not_null(backend, "backend")); });
}

aprh_status aprh_model_answer(aprh_model* model, const char* request, char** reply, char** error) {
  return hand_out(reply, error, [&] {
    JsonStream stream(not_null(model, "model")->loaded, request_json(request), false);
    stream.finish();
    return owned_text(stream.reply());
  });
}

void aprh_model_cancel(aprh_model* model) {
  if (model != nullptr) model->loaded->cancel_all();
}

aprh_status aprh_stream_start(aprh_model* model, const char* request, aprh_stream** stream, char** error) {
  return hand_out(stream, error, [&] {
    return new aprh_stream{JsonStream(not_null(model, "model")->loaded, request_json(request), true)};
  });
}

aprh_status aprh_stream_pull(aprh_stream* stream, char** events, char** error) {
  return hand_out(events, error, [&] {
    const std::optional<sdk::Json> pulled = not_null(stream, "stream")->events.pull();
    return pulled ? owned_text(*pulled) : nullptr;
  });
}

aprh_status aprh_stream_reply(const aprh_stream* stream, char** reply, char** error) {
  return hand_out(reply, error, [&] {
    if (!not_null(stream, "stream")->events.has_ended()) {
      sdk::fail(sdk::Status::kBadArgument, "the stream has not ended; pull until there are no more events");
    }
    return owned_text(stream->events.reply());
  });
}

void aprh_stream_cancel(aprh_stream* stream) {
  if (stream != nullptr) stream->events.cancel();
}

void aprh_stream_free(aprh_stream* stream) { delete stream; }
