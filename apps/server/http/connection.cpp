// One client's connection: read a request, hand it over, write what comes back.
#include <boost/asio/post.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <optional>
#include <sstream>

#include "apps/server/http/loop.hpp"
#include "apps/server/http/outbox.hpp"
#include "apps/server/http/refusal.hpp"
#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/text.hpp"

namespace aprhost::server {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;
using Clock = std::chrono::steady_clock;
using Loop = HttpServer::Loop;

constexpr size_t kMaxHeadBytes = 32 << 10;
constexpr size_t kReadBytes = 16 << 10;
// Of a stream whose client takes nothing, so that the engine does not go on working for it.
constexpr size_t kMaxStalledBytes = 4 << 20;

class HttpConnection final : public Connection, public std::enable_shared_from_this<HttpConnection> {
 public:
  HttpConnection(Loop& loop, Socket socket) : loop_(loop), socket_(std::move(socket)) {}

  void open();
  bool is_answering() const override { return state_ == State::kAnswering; }
  Backlog backlog() const override;
  void close() override;
  void cut_short() override;
  // Whether the response to the request of this number can still be written.
  bool awaits(uint64_t number) const { return is_answering() && number == request_number_ && !complete_; }

  void respond(HttpResponse response);
  void respond(HttpResponse head, BodyPart body);
  void refuse(const Refusal& refusal);
  void expect_stream(StreamFrame frame);
  void start_stream();
  void write(BodyPart part);
  void end_response();
  void on_abandoned(std::function<void()> notify) { on_abandoned_ = std::move(notify); }

 private:
  enum class State { kReading, kAnswering, kLingering, kClosed };
  using Step = void (HttpConnection::*)(error_code error, size_t byte_count);

  // One handler type for all operations, so that each is instantiated once.
  auto then(Step step) {
    return [self = shared_from_this(), step](error_code error = {}, size_t byte_count = 0) {
      if (self->state_ != State::kClosed) (self.get()->*step)(error, byte_count);
    };
  }

  void read_request();
  void on_head(error_code error, size_t byte_count);
  void on_body(error_code error, size_t byte_count);
  void on_bad_request(error_code error);
  void dispatch();
  void watch_for_disconnect();
  void send_head(HttpResponse& response, bool has_length);
  void ping_if_silent(error_code error, size_t byte_count);
  void flush_soon();
  void flush(error_code error, size_t byte_count);
  void on_writable(error_code error, size_t byte_count);
  void on_response_written();
  void linger(error_code error, size_t byte_count);
  void close_if_idle();
  void count_unsent();

  Loop& loop_;
  Socket socket_;
  asio::ip::address peer_;
  asio::steady_timer deadline_{loop_.context};
  asio::steady_timer ping_timer_{loop_.context};
  std::list<std::shared_ptr<Connection>>::iterator place_;
  State state_ = State::kReading;

  boost::beast::flat_buffer input_{kMaxHeadBytes + kReadBytes};
  std::optional<http::request_parser<http::string_body>> parser_;
  HttpRequest request_;
  uint64_t request_number_ = 0;
  Gate::Pass body_room_;  // While the body arrives.
  std::function<void()> on_abandoned_;

  bool keeps_alive_ = false;
  bool is_http_1_0_ = false;  // It has no chunks: a body of unknown length ends with the connection.
  bool wants_body_ = true;
  bool complete_ = false;              // The outbox has been given the whole response.
  std::optional<StreamFrame> stream_;  // While one is expected or open.
  bool is_streaming_ = false;
  Outbox outbox_;
  size_t unsent_bytes_ = 0;  // As the loop counts them.
  bool is_flushing_ = false;
  Clock::time_point last_write_;
  std::optional<Clock::time_point> full_since_;  // While the socket takes nothing.
  Clock::duration earlier_delay_{};
};

class PostedExchange final : public Exchange {
 public:
  PostedExchange(std::weak_ptr<Loop> loop, std::weak_ptr<HttpConnection> connection, uint64_t number)
      : loop_(std::move(loop)), connection_(std::move(connection)), number_(number) {}
  ~PostedExchange() override { post(&HttpConnection::close); }

  void respond(HttpResponse response) override {
    post([response = std::move(response)](HttpConnection& to) mutable { to.respond(std::move(response)); });
  }
  void respond(HttpResponse head, BodyPart body) override {
    post([head = std::move(head), body = std::move(body)](HttpConnection& to) mutable {
      to.respond(std::move(head), std::move(body));
    });
  }
  void refuse(const Refusal& refusal) override {
    post([refusal](HttpConnection& to) { to.refuse(refusal); });
  }
  void expect_stream(StreamFrame frame) override {
    post([frame = std::move(frame)](HttpConnection& to) mutable { to.expect_stream(std::move(frame)); });
  }
  void start_stream() override { post(&HttpConnection::start_stream); }
  void write(BodyPart part) override {
    post([part = std::move(part)](HttpConnection& to) mutable { to.write(std::move(part)); });
  }
  void end_stream() override { post(&HttpConnection::end_response); }
  void on_abandoned(std::function<void()> notify) override {
    post([notify](HttpConnection& to) { to.on_abandoned(notify); }, notify);
  }

 private:
  void post(std::function<void(HttpConnection&)> action, std::function<void()> if_gone = nullptr) const {
    Loop::post(loop_, [weak = connection_, number = number_, action = std::move(action),
                       if_gone = std::move(if_gone)] {
      if (const auto connection = weak.lock(); connection && connection->awaits(number)) {
        action(*connection);
      } else if (if_gone) {
        if_gone();
      }
    });
  }

  std::weak_ptr<Loop> loop_;
  std::weak_ptr<HttpConnection> connection_;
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

void HttpConnection::open() {
  place_ = loop_.connections.insert(loop_.connections.end(), shared_from_this());
  error_code ignored;
  socket_.set_option(tcp::no_delay(true), ignored);
  socket_.non_blocking(true, ignored);
  peer_ = socket_.remote_endpoint(ignored).address();
  if (peer_.is_v6() && peer_.to_v6().is_v4_mapped())
    peer_ = make_address_v4(asio::ip::v4_mapped, peer_.to_v6());
  read_request();
}

void HttpConnection::close() {
  if (state_ == State::kClosed) return;
  const auto self = shared_from_this();
  error_code ignored;
  if (std::exchange(state_, State::kClosed) == State::kAnswering) {
    // Only a reset tells such a client, or proxy, that the body is not whole.
    if (is_http_1_0_) socket_.set_option(Socket::linger(true, 0), ignored);
    loop_.handler.note_end(request_);
  }
  socket_.close(ignored);
  deadline_.cancel();
  ping_timer_.cancel();
  body_room_.reset();
  outbox_ = {};
  count_unsent();
  loop_.connections.erase(place_);
  if (on_abandoned_) std::exchange(on_abandoned_, nullptr)();
  loop_.stop_if_drained();
}

void HttpConnection::cut_short() {
  if (is_streaming_) outbox_.drop_waiting_parts();
  if (is_answering() && !complete_) refuse(stopped_too_soon());
  if (is_answering()) flush({}, 0);
  close();
}

Connection::Backlog HttpConnection::backlog() const {
  return {unsent_bytes_, earlier_delay_ + (full_since_ ? Clock::now() - *full_since_ : Clock::duration())};
}

void HttpConnection::close_if_idle() {
  deadline_.expires_after(loop_.settings.idle_time);
  deadline_.async_wait([self = shared_from_this()](error_code) {
    if (self->deadline_.expiry() <= Clock::now()) self->close();
  });
}

void HttpConnection::count_unsent() {
  const size_t bytes = outbox_.held_bytes();
  loop_.unsent_bytes += bytes - std::exchange(unsent_bytes_, bytes);
}

void HttpConnection::read_request() {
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
  http::async_read_header(socket_, input_, *parser_, then(&HttpConnection::on_head));
}

void HttpConnection::on_head(error_code error, size_t) {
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

void HttpConnection::on_body(error_code error, size_t) {
  if (error) return on_bad_request(error);
  body_room_.reset();
  if (parser_->is_done()) return dispatch();
  try {
    body_room_ = loop_.handler.make_room(request_, parser_->get().body().size());
  } catch (const std::exception& problem) {
    return respond(error_response(problem));
  }
  input_.reserve(kReadBytes);  // The parser reads only as much as there is room for.
  http::async_read_some(socket_, input_, *parser_, then(&HttpConnection::on_body));
}

void HttpConnection::on_bad_request(error_code error) {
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

void HttpConnection::dispatch() {
  state_ = State::kAnswering;
  keeps_alive_ = parser_->keep_alive();
  deadline_.expires_at(Clock::time_point::max());
  last_write_ = Clock::now();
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
void HttpConnection::watch_for_disconnect() {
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

void HttpConnection::send_head(HttpResponse& response, bool has_length) {
  state_ = State::kAnswering;
  deadline_.expires_at(Clock::time_point::max());
  body_room_.reset();
  parser_.reset();
  loop_.handler.amend(request_, response);
  keeps_alive_ = keeps_alive_ && !loop_.draining && (has_length || !is_http_1_0_);
  const bool is_chunked = !has_length && !is_http_1_0_;

  http::response<http::string_body> head;
  head.version(is_http_1_0_ ? 10 : 11);
  head.result(response.status);
  for (const auto& [name, value] : response.headers) head.set(name, value);
  head.keep_alive(keeps_alive_);
  if (is_chunked) head.chunked(true);
  if (has_length && response.status != 204) head.content_length(response.body.size());
  std::ostringstream text;
  text << head.base();
  outbox_.begin(text.str(), is_chunked);
  if (wants_body_) outbox_.add_text(response.body);
}

void HttpConnection::respond(HttpResponse response) {
  send_head(response, true);
  end_response();
}

// A body that fits one slice gets a Content-Length.
void HttpConnection::respond(HttpResponse head, BodyPart body) {
  try {
    if (body.write(head.body)) return respond(std::move(head));
  } catch (const std::exception& problem) {
    return respond(error_response(Refusal(500, problem.what())));
  }
  send_head(head, false);
  outbox_.add(std::move(body));
  end_response();
}

void HttpConnection::refuse(const Refusal& refusal) {
  if (!stream_ || !is_streaming_) return respond(error_response(refusal));
  outbox_.add(text_part(stream_->last_words(refusal)));
  end_response();
}

void HttpConnection::expect_stream(StreamFrame frame) {
  stream_ = std::move(frame);
  if (loop_.settings.ping_interval.count() != 0) ping_if_silent({}, 0);
}

void HttpConnection::start_stream() {
  if (!stream_ || std::exchange(is_streaming_, true)) return;
  send_head(stream_->head, false);
  flush_soon();
}

void HttpConnection::write(BodyPart part) {
  if (unsent_bytes_ > kMaxStalledBytes && full_since_ && Clock::now() - *full_since_ > kReaderGrace) {
    sdk::debug("closing a stream whose client has stopped reading");
    return close();
  }
  outbox_.add(std::move(part));
  flush_soon();
}

void HttpConnection::end_response() {
  complete_ = true;
  on_abandoned_ = nullptr;
  stream_.reset();
  is_streaming_ = false;
  ping_timer_.cancel();
  outbox_.end();
  flush_soon();
}

void HttpConnection::ping_if_silent(error_code error, size_t) {
  if (error || !stream_) return;
  const Clock::time_point now = Clock::now();
  if (now >= last_write_ + loop_.settings.ping_interval) {
    last_write_ = now;
    const bool is_silent = !is_flushing_;
    BodyPart ping = text_part(stream_->ping);
    start_stream();
    if (is_silent && is_answering()) write(std::move(ping));
  }
  ping_timer_.expires_at(last_write_ + loop_.settings.ping_interval);
  ping_timer_.async_wait(then(&HttpConnection::ping_if_silent));
}

// Not at once, so that parts which have been posted meanwhile go out together.
void HttpConnection::flush_soon() {
  count_unsent();
  if (!std::exchange(is_flushing_, true)) asio::post(loop_.context, then(&HttpConnection::flush));
  loop_.drop_slow_readers();
}

void HttpConnection::flush(error_code error, size_t) {
  try {
    outbox_.consume(socket_.write_some(asio::buffer(outbox_.next_bytes()), error));
  } catch (const std::exception& problem) {
    sdk::warn("a response could not be written: ", problem.what());
    return close();
  }
  count_unsent();
  last_write_ = Clock::now();
  if (error == asio::error::would_block) {
    full_since_ = last_write_;
    close_if_idle();
    return socket_.async_wait(Socket::wait_write, then(&HttpConnection::on_writable));
  }
  if (error) return close();
  if (!outbox_.empty()) return asio::post(loop_.context, then(&HttpConnection::flush));
  is_flushing_ = false;
  earlier_delay_ = {};
  if (complete_) on_response_written();
}

void HttpConnection::on_writable(error_code error, size_t) {
  if (error) return close();
  if (full_since_) earlier_delay_ += Clock::now() - *full_since_;
  full_since_.reset();
  deadline_.expires_at(Clock::time_point::max());
  flush({}, 0);
}

void HttpConnection::on_response_written() {
  loop_.handler.note_end(request_);
  if (keeps_alive_) {
    read_request();
  } else {
    state_ = State::kLingering;
    error_code error;
    socket_.shutdown(Socket::shutdown_send, error);
    close_if_idle();
    linger(error, 0);
  }
  loop_.stop_if_drained();
}

// Closing with input unread would reset the connection, and a client that is still sending would lose the
// response.
void HttpConnection::linger(error_code error, size_t) {
  if (error) return close();
  input_.clear();
  socket_.async_read_some(input_.prepare(kReadBytes), then(&HttpConnection::linger));
}

}  // namespace

void Connection::start(HttpServer::Loop& loop, Socket socket) {
  std::make_shared<HttpConnection>(loop, std::move(socket))->open();
}

}  // namespace aprhost::server
