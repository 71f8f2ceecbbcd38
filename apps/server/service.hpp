// The routes. Reading a request, which may be slow, happens on worker threads.
#pragma once

#include <atomic>
#include <memory>

#include "apps/server/heap_trimmer.hpp"
#include "apps/server/http/access.hpp"
#include "apps/server/http/work_queue.hpp"
#include "apps/server/openai/generation.hpp"

namespace aprhost::server {

class Service final : public HttpHandler {
 public:
  // `max_generations` counts those that run and those that wait.
  Service(Access access, size_t max_generations, uint64_t max_body_bytes);

  // Until this is called, once, all that needs the model gets a 503.
  void start(std::unique_ptr<ServedModel> model);

  void screen(const HttpRequest& request) override;
  Gate::Pass make_room(const HttpRequest& request, size_t body_bytes) override;
  void handle(const HttpRequest& request, std::string body, std::shared_ptr<Exchange> exchange) override;
  void amend(const HttpRequest& request, HttpResponse& response) override;
  void note_end(const HttpRequest& request) override;
  void start_draining() override;

 private:
  struct Route;
  using Json = openai::Json;

  static const Route* find_route(std::string_view method, std::string_view path);
  void require_loaded() const;
  void require_ready() const;
  void require_working_backend(bool gives_cause) const;

  // On the server's thread.
  HttpResponse page(const HttpRequest& request) const;
  HttpResponse health(const HttpRequest& request) const;
  HttpResponse metrics(const HttpRequest& request) const;
  HttpResponse models(const HttpRequest& request) const;
  HttpResponse backend(const HttpRequest& request) const;

  // On a worker. What they throw becomes the response.
  void chat(const Json& request, Call& call);
  void complete(const Json& request, Call& call);
  void generate_text(Api api, const Json& request, Call& call);
  void tokenize(const Json& request, Call& call);
  void detokenize(const Json& request, Call& call);
  void swap_backend(const Json& request, Call& call);

  // Each may be used by those below it, which end first.
  const Access access_;
  const uint64_t max_body_bytes_;
  Gate generations_;
  Gate other_calls_;
  // The rest count bytes. The largest bodies have a gate of their own, so that they cannot crowd out prompts
  // of a usual length, even where all clients have one key or address.
  Gate long_bodies_;
  Gate huge_bodies_;
  Gate held_logprobs_;
  Metrics metrics_;
  HeapTrimmer trimmer_;
  std::atomic<bool> is_loaded_ = false;  // Publishes the next.
  std::unique_ptr<ServedModel> model_;
  bool is_draining_ = false;
  WorkQueue readers_;
  WorkQueue swapper_{1, 1};
};

}  // namespace aprhost::server
