// HTTP/1.1 for any number of connections on one thread, which never waits for a client or for the model.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <thread>

#include "apps/server/http/gate.hpp"

namespace aprhost::server {

class Refusal;

using Headers = std::map<std::string, std::string, std::less<>>;

struct HttpRequest {
  std::string method;  // HEAD arrives as GET; its response loses the body on the way out.
  std::string path;    // Without the query.
  Headers headers;     // Names in lower case. The values of a repeated name are joined with commas.
  std::string peer;    // The address at the other end of the connection.
  bool peer_is_loopback = false;

  // Empty if it is missing.
  std::string_view header(std::string_view name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? std::string_view() : found->second;
  }
};

struct HttpResponse {
  unsigned status = 200;
  Headers headers;
  std::string body;
};

// A part of a response's body. Its text is made on the server's thread, and only as the client takes it.
struct BodyPart {
  // A writer returns once its output is this long, so that other connections get their turn.
  static constexpr size_t kSliceBytes = 64 << 10;
  // Appends to `out`, and says whether that was the end.
  using Writer = std::function<bool(std::string& out)>;

  size_t held_bytes;  // The memory that it takes until it has been written.
  Writer write;
};

// What the server writes of a stream by itself.
struct StreamFrame {
  HttpResponse head;
  std::string ping;                                               // After a time of silence.
  std::function<std::string(const Refusal& refusal)> last_words;  // If it is too late for a status.
};

// The way back to one client. Any thread may call it, and no call waits. Once the client has gone, what is
// sent is dropped. Destroying it before the response is complete closes the connection.
class Exchange {
 public:
  virtual ~Exchange() = default;

  virtual void respond(HttpResponse response) = 0;
  // The same for a body that may be large.
  virtual void respond(HttpResponse head, BodyPart body) = 0;

  // An error's response, or the end of a stream that has started.
  virtual void refuse(const Refusal& refusal) = 0;

  // A response in parts, in place of `respond`. It starts with `start_stream`, or when the first ping is due.
  // Until then a refusal still has its own status.
  virtual void expect_stream(StreamFrame frame) = 0;
  virtual void start_stream() = 0;
  virtual void write(BodyPart part) = 0;
  virtual void end_stream() = 0;

  // `notify` runs on the server's thread if the connection ends, or has ended, before the response is
  // complete.
  virtual void on_abandoned(std::function<void()> notify) = 0;
};

// Called on the server's thread, so nothing here may be slow. What the first three throw becomes the
// response.
class HttpHandler {
 public:
  virtual ~HttpHandler() = default;

  // Before the body is read.
  virtual void screen(const HttpRequest& request) = 0;
  // Each time that more of the body has come. The pass is given up before the next call, and before `handle`.
  virtual Gate::Pass make_room(const HttpRequest& request, size_t body_bytes) = 0;
  virtual void handle(const HttpRequest& request, std::string body, std::shared_ptr<Exchange> exchange) = 0;
  // Sees each response before it leaves. `request` is empty if it could not be parsed.
  virtual void amend(const HttpRequest& request, HttpResponse& response) = 0;
  // The response has been written, or never will be.
  virtual void note_end(const HttpRequest& request) = 0;
  // From here on it should refuse new work.
  virtual void start_draining() = 0;
};

// So many bytes are too few to count against a limit that all clients share, which others may have used up.
constexpr size_t kSmallBodyBytes = 64 << 10;

struct HttpSettings {
  std::string host;
  uint16_t port;  // Zero picks a free one.
  uint64_t max_body_bytes;
  // For a request's head, again for its body, and for each bit of progress in reading the response.
  std::chrono::seconds idle_time;
  size_t max_connections;
  // Of all responses together. Past it, the clients that have kept most waiting for longest are dropped.
  uint64_t max_unsent_bytes;
  std::chrono::milliseconds ping_interval;  // Zero for no pings.
  std::chrono::milliseconds drain_time;
};

class HttpServer {
 public:
  // Serves from now on. Throws kNetworkError if it cannot listen. `handler` outlives the server.
  HttpServer(const HttpSettings& settings, HttpHandler& handler);
  // Closes every connection at once.
  ~HttpServer();

  // "http://127.0.0.1:8080"
  const std::string& url() const { return url_; }
  bool is_on_loopback() const { return is_on_loopback_; }

  // The first SIGTERM, SIGINT or SIGHUP starts to drain; a second one ends the process. Under nohup, SIGHUP
  // stays ignored.
  void drain_on_signal();
  // A function for any thread that starts to drain. It may outlive the server.
  std::function<void()> drainer() const;
  // Returns when it has drained: when no response is under way any more, or `drain_time` has passed. Gives
  // the signal that started that, or zero.
  int wait();

  struct Loop;

 private:
  std::shared_ptr<Loop> loop_;
  std::string url_;
  bool is_on_loopback_ = false;
  std::thread thread_;
};

}  // namespace aprhost::server
