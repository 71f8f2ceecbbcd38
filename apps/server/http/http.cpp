#include "apps/server/http/http.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <boost/asio/post.hpp>
#include <sstream>

#include "apps/server/http/loop.hpp"
#include "aprhost/sdk/log.hpp"

namespace aprhost::server {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;

// In bytes times seconds.
double burden(const std::shared_ptr<Connection>& connection) {
  const Connection::Backlog backlog = connection->backlog();
  return backlog.delay < kReaderGrace ? 0 : static_cast<double>(backlog.bytes) * backlog.delay.count();
}

// The usual soft limit, 1024, may be less than the connections need.
void allow_all_file_descriptors() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

void HttpServer::Loop::post(const std::weak_ptr<Loop>& loop, std::function<void()> work) {
  if (const auto alive = loop.lock()) asio::post(alive->context, std::move(work));
}

void HttpServer::Loop::accept() {
  acceptor.async_accept(context.get_executor(), [this](error_code error, Socket socket) {
    if (!error) {
      if (connections.size() < settings.max_connections || close_longest_idle()) {
        Connection::start(*this, std::move(socket));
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

void HttpServer::Loop::drop_slow_readers() {
  while (unsent_bytes > settings.max_unsent_bytes) {
    const std::shared_ptr<Connection> slowest = std::ranges::max(connections, {}, burden);
    if (burden(slowest) == 0) break;
    sdk::debug("closing a connection whose client does not keep up");
    slowest->close();
  }
  if (unsent_bytes <= settings.max_unsent_bytes || std::exchange(checks_backlog_soon, true)) return;
  backlog_check.expires_after(kReaderGrace);
  backlog_check.async_wait([this](error_code) {
    checks_backlog_soon = false;
    drop_slow_readers();
  });
}

void HttpServer::Loop::drain() {
  if (!std::exchange(draining, true)) {
    handler.start_draining();
    drain_deadline.expires_after(settings.drain_time);
    drain_deadline.async_wait([this](error_code) { cut_all_short(); });
  }
  stop_if_drained();
}

void HttpServer::Loop::cut_all_short() {
  sdk::warn("the time that --drain-timeout gives is over; ending the responses still under way: ",
            std::ranges::count_if(connections, &Connection::is_answering));
  while (!connections.empty()) std::shared_ptr(connections.front())->cut_short();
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
  return [weak = std::weak_ptr(loop_), loop = loop_.get()] { Loop::post(weak, [loop] { loop->drain(); }); };
}

int HttpServer::wait() {
  if (thread_.joinable()) thread_.join();
  return loop_->signal_number;
}

}  // namespace aprhost::server
