// Boost.Beast and Boost.Asio are slow to compile, so no header includes them.
#include "apps/server/http/http.hpp"

#include <sys/resource.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/buffers_to_string.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/chunk_encode.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <list>
#include <optional>
#include <sstream>

#include "apps/server/http/refusal.hpp"
#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/text.hpp"

namespace aprhost::server {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;
using Socket = asio::basic_stream_socket<tcp, asio::io_context::executor_type>;

constexpr size_t kMaxHeadBytes = 32 << 10;
// Of a stream that its client has not taken yet.
constexpr size_t kMaxBacklogBytes = 4 << 20;
// All bodies that are still arriving may together be as large as this many of the largest.
constexpr uint64_t kArrivingBodies = 32;
constexpr size_t kReadBytes = 16 << 10;

class Connection;

}  // namespace

// Once it runs, other threads only post to `context` and set up `signals`.
struct HttpServer::Loop : std::enable_shared_from_this<Loop> {
  Loop(HttpSettings given, HttpHandler& owner) : settings(std::move(given)), handler(owner) {}

  void accept();
  bool close_longest_idle();
  void drain();
  void stop_if_drained();

  const HttpSettings settings;
  HttpHandler& handler;
  asio::io_context context{1};
  tcp::acceptor acceptor{context};
  asio::steady_timer accept_pause{context};
  asio::signal_set signals{context};
  std::list<std::shared_ptr<Connection>> connections;  // In the order in which they last became idle.
  uint64_t arriving_bytes = 0;
  bool draining = false;
  int signal_number = 0;
};

namespace {

using Loop = HttpServer::Loop;

void post_to(const std::weak_ptr<Loop>& weak_loop, std::function<void()> work) {
  if (const auto loop = weak_loop.lock()) asio::post(loop->context, std::move(work));
}

// One request at a time: read it, hand it over, write what comes back. Lives on the server's thread.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Loop& loop, Socket socket) : loop_(loop), socket_(std::move(socket)), deadline_(loop.context) {}

  void start();
  void close();
  bool is_answering() const { return state_ == State::kAnswering; }
  // Whether the response to the request of this number can still be written.
  bool awaits(uint64_t number) const { return is_answering() && number == request_number_ && !complete_; }

  void respond(HttpResponse response);
  void start_stream(HttpResponse& head, size_t burst_bytes);
  void write(const std::string& bytes);
  void end_stream();
  void on_abandoned(std::function<void()> notify) { on_abandoned_ = std::move(notify); }

 private:
  enum class State { kReading, kAnswering, kLingering, kClosed };
  using Step = void (Connection::*)(error_code error, size_t byte_count);

  // One handler type for all operations, so that each is instantiated once.
  auto then(Step step) {
    return [self = shared_from_this(), step](error_code error, size_t byte_count) {
      if (self->state_ != State::kClosed) (self.get()->*step)(error, byte_count);
    };
  }

  void read_request();
  void on_head(error_code error, size_t byte_count);
  void on_body(error_code error, size_t byte_count);
  void on_bad_request(error_code error);
  void dispatch();
  void watch_for_disconnect();
  void send_head(HttpResponse& response, bool streams);
  void flush();
  void on_written(error_code error, size_t byte_count);
  void linger(error_code error, size_t byte_count);
  void close_if_idle();
  void count_arrived(uint64_t bytes);

  Loop& loop_;
  Socket socket_;
  asio::ip::address peer_;
  asio::steady_timer deadline_;
  std::list<std::shared_ptr<Connection>>::iterator place_;
  State state_ = State::kReading;

  boost::beast::flat_buffer input_{kMaxHeadBytes + kReadBytes};
  std::optional<http::request_parser<http::string_body>> parser_;
  HttpRequest request_;
  uint64_t request_number_ = 0;
  uint64_t arrived_bytes_ = 0;
  std::function<void()> on_abandoned_;

  bool keeps_alive_ = false;
  bool is_http_1_0_ = false;  // It has no chunks: a stream ends with the connection.
  bool wants_body_ = true;
  bool complete_ = false;  // The whole response is in `sending_` and `waiting_`.
  std::string sending_;    // Unchanged while it is being written.
  size_t sent_bytes_ = 0;
  std::string waiting_;
  size_t max_backlog_bytes_ = 0;
};

class PostedExchange final : public Exchange {
 public:
  PostedExchange(std::weak_ptr<Loop> loop, std::weak_ptr<Connection> connection, uint64_t number)
      : loop_(std::move(loop)), connection_(std::move(connection)), number_(number) {}
  ~PostedExchange() override { post(&Connection::close); }

  void respond(HttpResponse response) override {
    post([response = std::move(response)](Connection& to) mutable { to.respond(std::move(response)); });
  }
  void start_stream(HttpResponse head, size_t burst_bytes) override {
    post([head = std::move(head), burst_bytes](Connection& to) mutable {
      to.start_stream(head, burst_bytes);
    });
  }
  void write(std::string bytes) override {
    post([bytes = std::move(bytes)](Connection& to) { to.write(bytes); });
  }
  void end_stream() override { post(&Connection::end_stream); }
  void on_abandoned(std::function<void()> notify) override {
    post([notify](Connection& to) { to.on_abandoned(notify); }, notify);
  }

 private:
  void post(std::function<void(Connection&)> action, std::function<void()> if_gone = nullptr) const {
    post_to(loop_,
            [weak = connection_, number = number_, action = std::move(action), if_gone = std::move(if_gone)] {
              if (const auto connection = weak.lock(); connection && connection->awaits(number)) {
                action(*connection);
              } else if (if_gone) {
                if_gone();
              }
            });
  }

  std::weak_ptr<Loop> loop_;
  std::weak_ptr<Connection> connection_;
  uint64_t number_;
};

HttpRequest read_head(const http::request<http::string_body>& message, const asio::ip::address& peer) {
  const auto target = message.target();
  HttpRequest request{message.method() == http::verb::head ? "GET" : std::string(message.method_string()),
                      std::string(target.substr(0, target.find('?')))};
  request.peer = peer.to_string();
  request.peer_is_loopback = peer.is_loopback();
  for (const auto& field : message) {
    const auto [entry, is_new] =
        request.headers.try_emplace(sdk::lower_case(std::string(field.name_string())));
    entry->second.append(is_new ? "" : ",").append(field.value().data(), field.value().size());
  }
  return request;
}

void Connection::start() {
  place_ = loop_.connections.insert(loop_.connections.end(), shared_from_this());
  error_code ignored;
  socket_.set_option(tcp::no_delay(true), ignored);
  socket_.non_blocking(true, ignored);
  peer_ = socket_.remote_endpoint(ignored).address();
  if (peer_.is_v6() && peer_.to_v6().is_v4_mapped())
    peer_ = make_address_v4(asio::ip::v4_mapped, peer_.to_v6());
  read_request();
}

void Connection::close() {
  if (state_ == State::kClosed) return;
  const auto self = shared_from_this();
  state_ = State::kClosed;
  error_code ignored;
  socket_.close(ignored);
  deadline_.cancel();
  count_arrived(0);
  loop_.connections.erase(place_);
  if (on_abandoned_) std::exchange(on_abandoned_, nullptr)();
  loop_.stop_if_drained();
}

void Connection::close_if_idle() {
  deadline_.expires_after(loop_.settings.idle_time);
  deadline_.async_wait([self = shared_from_this()](error_code) {
    if (self->deadline_.expiry() <= asio::steady_timer::clock_type::now()) self->close();
  });
}

void Connection::count_arrived(uint64_t bytes) {
  loop_.arriving_bytes += bytes - std::exchange(arrived_bytes_, bytes);
}

void Connection::read_request() {
  state_ = State::kReading;
  ++request_number_;
  request_ = {};
  complete_ = keeps_alive_ = is_http_1_0_ = false;
  wants_body_ = true;
  loop_.connections.splice(loop_.connections.end(), loop_.connections, place_);
  parser_.emplace();
  parser_->header_limit(kMaxHeadBytes);
  parser_->body_limit(loop_.settings.max_body_bytes);
  close_if_idle();
  http::async_read_header(socket_, input_, *parser_, then(&Connection::on_head));
}

void Connection::on_head(error_code error, size_t) {
  if (!error || error == http::error::body_limit) request_ = read_head(parser_->get(), peer_);
  if (error) return on_bad_request(error);
  is_http_1_0_ = parser_->get().version() < 11;
  wants_body_ = parser_->get().method() != http::verb::head;
  try {
    // With any other coding, the parser would take the body for the next request.
    const std::string coding = sdk::lower_case(request_.header("transfer-encoding"));
    if (!coding.empty() && coding != "chunked") throw Refusal(400, "the only Transfer-Encoding is chunked");
    keeps_alive_ = parser_->is_done() && parser_->keep_alive();
    loop_.handler.screen(request_);
  } catch (const std::exception& problem) {
    return respond(error_response(problem));
  }
  if (!parser_->is_done() && !is_http_1_0_ && sdk::lower_case(request_.header("expect")) == "100-continue") {
    constexpr std::string_view kContinue = "HTTP/1.1 100 Continue\r\n\r\n";
    if (socket_.write_some(asio::buffer(kContinue), error) != kContinue.size()) return close();
  }
  close_if_idle();
  on_body({}, 0);
}

void Connection::on_body(error_code error, size_t) {
  if (error) return on_bad_request(error);
  if (parser_->is_done()) return dispatch();
  count_arrived(parser_->get().body().size());
  if (loop_.arriving_bytes > kArrivingBodies * loop_.settings.max_body_bytes) {
    return respond(error_response(Refusal(429, "too many large requests are arriving at once")));
  }
  input_.reserve(kReadBytes);  // The parser reads only as much as there is room for.
  http::async_read_some(socket_, input_, *parser_, then(&Connection::on_body));
}

void Connection::on_bad_request(error_code error) {
  const bool is_from_parser = error.category() == make_error_code(http::error::bad_method).category();
  if (!is_from_parser || error == http::error::end_of_stream) return close();
  if (error == http::error::body_limit) {
    respond(error_response(Refusal(413, sdk::concat("the body is larger than ", loop_.settings.max_body_bytes,
                                                    " bytes, the limit that --max-body sets"))));
  } else if (error == http::error::header_limit) {
    respond(
        error_response(Refusal(431, sdk::concat("the headers are larger than ", kMaxHeadBytes, " bytes"))));
  } else {
    respond(error_response(Refusal(400, "the request is not valid HTTP: " + error.message())));
  }
}

void Connection::dispatch() {
  state_ = State::kAnswering;
  keeps_alive_ = parser_->keep_alive();
  deadline_.expires_at(asio::steady_timer::time_point::max());
  count_arrived(0);
  watch_for_disconnect();
  const auto exchange =
      std::make_shared<PostedExchange>(loop_.weak_from_this(), weak_from_this(), request_number_);
  try {
    loop_.handler.handle(request_, std::move(parser_->get().body()), exchange);
  } catch (const std::exception& problem) {
    respond(error_response(problem));
  }
}

// The end of the input is the only sign of a client that left while there was nothing to write to it. What
// arrives before that is the next request, and is kept.
void Connection::watch_for_disconnect() {
  socket_.async_wait(Socket::wait_read, [self = shared_from_this(), number = request_number_](error_code) {
    if (!self->awaits(number)) return;
    boost::beast::flat_buffer& input = self->input_;
    const size_t room = std::min(kReadBytes, input.max_size() - input.size());
    if (room == 0) return;
    error_code error;
    input.commit(self->socket_.read_some(input.prepare(room), error));
    if (error && error != asio::error::would_block) return self->close();
    self->watch_for_disconnect();
  });
}

void Connection::send_head(HttpResponse& response, bool streams) {
  state_ = State::kAnswering;
  count_arrived(0);
  parser_.reset();
  loop_.handler.amend(request_, response);
  keeps_alive_ = keeps_alive_ && !loop_.draining && !(streams && is_http_1_0_);

  http::response<http::string_body> head;
  head.version(is_http_1_0_ ? 10 : 11);
  head.result(response.status);
  for (const auto& [name, value] : response.headers) head.set(name, value);
  head.keep_alive(keeps_alive_);
  if (streams) head.chunked(!is_http_1_0_);
  if (!streams && response.status != 204) head.content_length(response.body.size());
  std::ostringstream text;
  text << head.base();
  waiting_ += text.str();
}

void Connection::start_stream(HttpResponse& head, size_t burst_bytes) {
  max_backlog_bytes_ = kMaxBacklogBytes + burst_bytes;
  send_head(head, true);
  flush();
}

void Connection::respond(HttpResponse response) {
  send_head(response, false);
  if (wants_body_) waiting_ += response.body;
  complete_ = true;
  on_abandoned_ = nullptr;
  flush();
}

void Connection::write(const std::string& bytes) {
  if (bytes.empty()) return;  // An empty chunk would end the stream.
  if (waiting_.size() > max_backlog_bytes_) {
    sdk::debug("closing a connection whose client does not keep up");
    return close();
  }
  waiting_ += is_http_1_0_ ? bytes : boost::beast::buffers_to_string(http::make_chunk(asio::buffer(bytes)));
  flush();
}

void Connection::end_stream() {
  if (!is_http_1_0_) waiting_ += boost::beast::buffers_to_string(http::make_chunk_last());
  complete_ = true;
  on_abandoned_ = nullptr;
  flush();
}

void Connection::flush() {
  if (sending_.empty()) on_written({}, 0);
}

void Connection::on_written(error_code error, size_t byte_count) {
  if (error) return close();
  sent_bytes_ += byte_count;
  if (sent_bytes_ == sending_.size()) {
    std::string().swap(sending_);  // A large response must not keep its memory.
    sending_.swap(waiting_);
    sent_bytes_ = 0;
  }
  if (!sending_.empty()) {
    close_if_idle();
    return socket_.async_write_some(asio::buffer(sending_) + sent_bytes_, then(&Connection::on_written));
  }
  if (!complete_) {
    deadline_.expires_at(asio::steady_timer::time_point::max());
    return;
  }
  if (keeps_alive_) {
    read_request();
  } else {
    state_ = State::kLingering;
    socket_.shutdown(Socket::shutdown_send, error);
    close_if_idle();
    linger(error, 0);
  }
  loop_.stop_if_drained();
}

// Closing with input unread would reset the connection, and a client that is still sending would lose the
// response.
void Connection::linger(error_code error, size_t) {
  if (error) return close();
  input_.clear();
  socket_.async_read_some(input_.prepare(kReadBytes), then(&Connection::linger));
}

// The usual soft limit, 1024, may be less than the connections need.
void allow_all_file_descriptors() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

void HttpServer::Loop::accept() {
  acceptor.async_accept(context.get_executor(), [this](error_code error, Socket socket) {
    if (!error) {
      if (connections.size() < settings.max_connections || close_longest_idle()) {
        std::make_shared<Connection>(*this, std::move(socket))->start();
      }
      return accept();
    }
    if (error == asio::error::no_descriptors && close_longest_idle()) return accept();
    accept_pause.expires_after(std::chrono::milliseconds(50));
    accept_pause.async_wait([this](error_code) { accept(); });
  });
}

// So that silent connections cannot lock others out.
bool HttpServer::Loop::close_longest_idle() {
  for (const std::shared_ptr<Connection>& connection : connections) {
    if (connection->is_answering()) continue;
    connection->close();
    return true;
  }
  return false;
}

void HttpServer::Loop::drain() {
  if (!std::exchange(draining, true)) handler.start_draining();
  stop_if_drained();
}

void HttpServer::Loop::stop_if_drained() {
  if (draining && std::ranges::none_of(connections, &Connection::is_answering)) context.stop();
}

HttpServer::HttpServer(const HttpSettings& settings, HttpHandler& handler)
    : loop_(std::make_shared<Loop>(settings, handler)) {
  allow_all_file_descriptors();
  try {
    const auto found =
        tcp::resolver(loop_->context).resolve(settings.host, std::to_string(settings.port), {});
    loop_->acceptor = tcp::acceptor(loop_->context, found.begin()->endpoint());
  } catch (const boost::system::system_error& error) {
    sdk::fail(sdk::Status::kNetworkError, "cannot listen on ", settings.host, ", port ", settings.port, ": ",
              error.code().message());
  }
  const tcp::endpoint endpoint = loop_->acceptor.local_endpoint();
  std::ostringstream url;
  url << "http://" << endpoint;
  url_ = url.str();
  is_on_loopback_ = endpoint.address().is_loopback();
  loop_->accept();
  thread_ = std::thread([&context = loop_->context] { context.run(); });
}

HttpServer::~HttpServer() {
  loop_->context.stop();
  wait();
}

void HttpServer::drain_on_signal() {
  loop_->signals.add(SIGTERM);
  for (const int number : {SIGINT, SIGHUP}) {
    struct sigaction inherited {};
    ::sigaction(number, nullptr, &inherited);
    if (inherited.sa_handler != SIG_IGN) loop_->signals.add(number);
  }
  loop_->signals.async_wait([&loop = *loop_](error_code, int number) {
    loop.signal_number = number;
    loop.signals.clear();
    loop.drain();
  });
}

std::function<void()> HttpServer::drainer() const {
  return [weak = std::weak_ptr(loop_), loop = loop_.get()] { post_to(weak, [loop] { loop->drain(); }); };
}

int HttpServer::wait() {
  if (thread_.joinable()) thread_.join();
  return loop_->signal_number;
}

}  // namespace aprhost::server
