#include "apps/server/service.hpp"

#include <charconv>

#include "apps/server/openai/documents.hpp"
#include "apps/server/openai/errors.hpp"
#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/text.hpp"
#include "libs/openai/reader.hpp"
#include "libs/openai/request_json.hpp"
#include "libs/tokenizer/loss.hpp"

namespace aprhost::server {
namespace {

using openai::Fields;
using sdk::Json;

// Enough that a few long prompts or large schemas do not hold up the other requests.
constexpr unsigned kReaderThreads = 4;
constexpr unsigned kReadersOfLargeBodies = 2;
constexpr size_t kMaxOtherCalls = 128;
// The bodies that are arriving or wait to be read may together be as large as this many of the largest.
constexpr uint64_t kHeldBodies = 32;
// A body is huge if fewer than so many make the largest.
constexpr uint64_t kHugeBodyShare = 8;
// For responses that are not streamed, while they are generated.
constexpr size_t kMaxHeldLogprobBytes = 512 << 20;
constexpr size_t kFewLogprobBytes = 2 << 20;
constexpr std::string_view kModelPrefix = "/v1/models/";

constexpr std::string_view kPage =
#include "page.inc"
    ;

// The page needs nothing but its own server, and no other page may frame it.
constexpr const char* kPagePolicy =
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; connect-src 'self'; "
    "img-src data:; form-action 'none'; base-uri 'none'; frame-ancestors 'none'";

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    auto byte = static_cast<unsigned char>(text[i]);
    if (byte == '%') {
      const std::string_view digits = text.substr(i + 1, 2);
      i += std::from_chars(digits.data(), digits.data() + digits.size(), byte, 16).ptr - digits.data();
    }
    decoded += static_cast<char>(byte);
  }
  return decoded;
}

Json describe_backend(const runtime::Runner& runner) {
  const runtime::Scheduler::Status status = runner.status();
  Json installed = Json::array();
  for (const core::PluginManifest* plugin : runner.model().registry().of_kind("backend"))
    installed.push_back(plugin->id);
  return {{"backend", status.backend}, {"device", status.device}, {"backends", std::move(installed)}};
}

}  // namespace

// It has `get`, or `post` with the gate and the threads for that.
struct Service::Route {
  std::string_view path;
  HttpResponse (Service::*get)(const HttpRequest& request) const = nullptr;
  void (Service::*post)(const Json& request, Call& call) = nullptr;
  Gate Service::*gate = &Service::other_calls_;
  WorkQueue Service::*threads = &Service::readers_;
  bool post_needs_admin = false;
};

// An empty method finds the route whatever its methods are.
const Service::Route* Service::find_route(std::string_view method, std::string_view path) {
  static constexpr Route kRoutes[] = {
      {"/", &Service::page},
      {"/health", &Service::health},
      {"/metrics", &Service::metrics},
      {"/v1/models", &Service::models},
      {"/v1/chat/completions", nullptr, &Service::chat, &Service::generations_},
      {"/v1/completions", nullptr, &Service::complete, &Service::generations_},
      {"/tokenize", nullptr, &Service::tokenize},
      {"/detokenize", nullptr, &Service::detokenize},
      {"/backend", &Service::backend, &Service::swap_backend, &Service::other_calls_, &Service::swapper_,
       true}};
  if (path.starts_with(kModelPrefix)) path = "/v1/models";
  for (const Route& route : kRoutes) {
    if (route.path != path) continue;
    if (method.empty() || (method == "GET" && route.get != nullptr) ||
        (method == "POST" && route.post != nullptr)) {
      return &route;
    }
  }
  return nullptr;
}

Service::Service(Access access, size_t max_generations, uint64_t max_body_bytes)
    : access_(std::move(access)),
      max_body_bytes_(max_body_bytes),
      generations_(max_generations, "requests in progress"),
      other_calls_(kMaxOtherCalls, "requests in progress"),
      long_bodies_(kHeldBodies * max_body_bytes, "bytes of long requests that wait to be read"),
      huge_bodies_(kHeldBodies * max_body_bytes, "bytes of very long requests that wait to be read"),
      held_logprobs_(kMaxHeldLogprobBytes, "bytes for log-probabilities that are not streamed"),
      readers_(kReaderThreads, kReadersOfLargeBodies) {}

void Service::start(std::unique_ptr<ServedModel> model) {
  model_ = std::move(model);
  is_loaded_ = true;
}

void Service::screen(const HttpRequest& request) {
  access_.require_allowed_origin(request);
  if (request.path != "/health") access_.require_known_host(request);
  // A browser never sends the key with its preflight.
  if (request.method == "OPTIONS") return;
  if (request.path != "/health" && request.path != "/") access_.require_key(request);
  if (find_route({}, request.path) == nullptr) throw Refusal(404, "there is nothing at " + request.path);
  const Route* route = find_route(request.method, request.path);
  if (route == nullptr) throw Refusal(405, sdk::concat(request.path, " does not take ", request.method));
  if (request.method == "POST" && route->post_needs_admin) access_.require_admin(request);
  if (const std::string coding = sdk::lower_case(request.header("content-encoding"));
      !coding.empty() && coding != "identity") {
    throw Refusal(415, "the body must not be compressed");
  }
}

Gate::Pass Service::make_room(const HttpRequest& request, size_t body_bytes) {
  if (body_bytes <= kSmallBodyBytes) return nullptr;
  Gate& gate = body_bytes > max_body_bytes_ / kHugeBodyShare ? huge_bodies_ : long_bodies_;
  return gate.enter(access_.identify(request), body_bytes);
}

void Service::handle(const HttpRequest& request, std::string body, std::shared_ptr<Exchange> exchange) {
  const Route* route = find_route(request.method, request.path);
  if (route == nullptr) return exchange->respond({204});  // A preflight, which `amend` answers.
  if (request.method == "GET") return exchange->respond((this->*route->get)(request));
  require_ready();
  if (route->gate == &Service::generations_) require_working_backend(true);
  const std::string client = access_.identify(request);
  Call call{std::move(exchange), (this->*route->gate).enter(client), client};
  Gate::Pass room = make_room(request, body.size());
  const WorkQueue::Origin origin{call.client, body.size()};
  auto work = [this, route, body = std::move(body), room = std::move(room),
               call = std::move(call)]() mutable {
    const std::shared_ptr<Exchange> way_back = call.exchange;
    try {
      const Json parsed = openai::parse_request(std::exchange(body, {}));
      room.reset();
      (this->*route->post)(parsed, call);
    } catch (const std::exception& error) {
      room.reset();
      call.leave_gates();
      way_back->refuse(refusal_of(error, route->post == &Service::complete ? "prompt" : "messages"));
    }
  };
  (this->*route->threads).post(origin, std::move(work));
}

void Service::amend(const HttpRequest& request, HttpResponse& response) {
  const Route* route = find_route({}, request.path);
  if (response.status == 405 && route != nullptr) {
    response.headers["Allow"] =
        route->post == nullptr ? "GET" : (route->get == nullptr ? "POST" : "GET, POST");
  }
  response.headers["X-Content-Type-Options"] = "nosniff";
  access_.add_cors_headers(request, response);
  metrics_.count_response(route != nullptr ? route->path : "other", response.status);
  sdk::debug(request.method, ' ', request.path, ": ", response.status);
}

void Service::note_end(const HttpRequest& request) {
  if (request.method == "POST") trimmer_.note_work();
}

void Service::start_draining() {
  is_draining_ = true;
  sdk::inform("stopping after the ", generations_.count(),
              " requests in progress; another signal stops at once");
}

void Service::require_loaded() const {
  if (!is_loaded_) throw Refusal(503, "the model is still loading", "", "loading");
}

void Service::require_ready() const {
  require_loaded();
  if (is_draining_) throw Refusal(503, "the server is shutting down", "", "draining");
}

void Service::require_working_backend(bool gives_cause) const {
  const runtime::Scheduler::Status status = model_->runner.status();
  if (!status.backend_is_failing()) return;
  throw Refusal(503,
                sdk::concat("the backend fails every step", gives_cause ? " (" + status.last_error + ")" : "",
                            "; POST /backend swaps to another"),
                "", "backend_failing");
}

HttpResponse Service::page(const HttpRequest&) const {
  return {200,
          {{"Content-Type", "text/html; charset=utf-8"}, {"Content-Security-Policy", kPagePolicy}},
          std::string(kPage)};
}

HttpResponse Service::health(const HttpRequest&) const {
  require_ready();
  require_working_backend(false);  // The cause may name files, and this route needs no key.
  return json_response({{"status", "ok"}});
}

HttpResponse Service::metrics(const HttpRequest&) const {
  require_loaded();
  return {200,
          {{"Content-Type", "text/plain; version=0.0.4; charset=utf-8"}},
          metrics_.render(model_->runner, generations_.count())};
}

HttpResponse Service::models(const HttpRequest& request) const {
  require_loaded();
  const Json model = {{"id", model_->name},
                      {"object", "model"},
                      {"created", model_->loaded},
                      {"owned_by", "aprhost"},
                      {"max_model_len", model_->runner.context_tokens()}};
  if (request.path.size() <= kModelPrefix.size()) {
    return json_response({{"object", "list"}, {"data", Json::array({model})}});
  }
  require_model_name(percent_decoded(request.path.substr(kModelPrefix.size())), *model_);
  return json_response(model);
}

HttpResponse Service::backend(const HttpRequest& request) const {
  require_loaded();
  Json answer = describe_backend(model_->runner);
  answer["may_swap"] = access_.is_admin(request);
  return json_response(answer);
}

void Service::chat(const Json& request, Call& call) { generate_text(Api::kChat, request, call); }

void Service::complete(const Json& request, Call& call) { generate_text(Api::kCompletions, request, call); }

void Service::generate_text(Api api, const Json& request, Call& call) {
  if (Fields(request).flag("stream").value_or(false)) call.exchange->expect_stream(event_stream_frame());
  Task task = read_task(api, request, call.client, *model_);
  if (task.held_logprob_bytes > kFewLogprobBytes)
    call.room = held_logprobs_.enter(call.client, task.held_logprob_bytes);
  generate(std::move(task), std::move(call), *model_, metrics_);
}

void Service::tokenize(const Json& request, Call& call) {
  Fields fields(request);
  read_model_name(fields, *model_);
  std::vector<core::Token> tokens;
  std::string warning;
  if (fields.find("messages") != nullptr) {
    chat::Prompt prompt = runtime::render(model_->runner.model(), openai::read_request(fields));
    tokens = std::move(prompt.tokens);
    warning = std::move(prompt.warning);
  } else {
    // llama.cpp's name, or vLLM's.
    const std::optional<std::string> text = fields.text(request.contains("prompt") ? "prompt" : "content");
    if (!text) openai::refuse_field("content", "or 'messages' is needed");
    const bool parses = fields.flag("parse_special").value_or(true);
    const core::TextSpan whole{0, text->size(), parses ? core::Origin::kTemplate : core::Origin::kAssistant};
    const bool adds = fields.flag("add_special").value_or(fields.flag("add_special_tokens").value_or(false));
    fields.allow_only("with_pieces", "false");
    std::string lost;
    tokens = model_->runner.model().vocabulary().tokenizer.encode(*text, {adds, {&whole, 1}, &lost});
    warning = tokenizer::describe_loss(lost);
  }
  fields.refuse_the_rest();
  Json answer = {{"tokens", tokens}, {"count", tokens.size()}};
  if (!warning.empty()) answer["warnings"] = Json::array({warning});
  call.respond(json_response(answer));
}

void Service::detokenize(const Json& request, Call& call) {
  Fields fields(request);
  read_model_name(fields, *model_);
  const uint32_t id_count = model_->runner.model().network().settings.vocabulary_size;
  const std::vector<core::Token> tokens = openai::read_tokens(fields.require("tokens"), "tokens", id_count);
  fields.refuse_the_rest();
  call.respond(json_response({{"content", model_->runner.model().vocabulary().tokenizer.decode(tokens)}}));
}

void Service::swap_backend(const Json& request, Call& call) {
  Fields fields(request);
  fields.require("backend");
  const std::string name = fields.text("backend").value_or("");
  fields.refuse_the_rest();
  engine::SwapReport report;
  try {
    report = model_->runner.swap(name);
  } catch (const sdk::Error& error) {
    throw Refusal(400,
                  sdk::concat("the server stays on ", model_->runner.status().backend, ": ", error.what()),
                  "backend", "swap_failed");
  }
  metrics_.count_swap();
  Json answer = describe_backend(model_->runner);
  answer["moved_tokens"] = report.moved_tokens;
  answer["replayed_tokens"] = report.replayed_tokens;
  call.respond(json_response(answer));
}

}  // namespace aprhost::server
