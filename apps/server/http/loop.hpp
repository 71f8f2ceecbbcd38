// What the server's connections share. Boost.Asio is slow to compile, so only this folder includes this.
#pragma once

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <list>

#include "apps/server/http/http.hpp"

namespace aprhost::server {

using Socket = boost::asio::basic_stream_socket<boost::asio::ip::tcp, boost::asio::io_context::executor_type>;

// A client whose socket has been full for less than this is not slow.
constexpr std::chrono::seconds kReaderGrace{1};

// As the loop sees it. Lives on the server's thread.
class Connection {
 public:
  struct Backlog {
    size_t bytes;
    std::chrono::duration<double>
        delay;  // How long the socket has been full, since there was last no backlog.
  };

  // Adds one to the loop's list, which it leaves when it closes.
  static void start(HttpServer::Loop& loop, Socket socket);
  virtual ~Connection() = default;

  virtual bool is_answering() const = 0;
  virtual Backlog backlog() const = 0;
  virtual void close() = 0;
  // Closes it, and tells the client why if that takes no waiting.
  virtual void cut_short() = 0;
};

// Once it runs, other threads only post to `context` and set up `signals`.
struct HttpServer::Loop : std::enable_shared_from_this<Loop> {
  Loop(HttpSettings given, HttpHandler& owner) : settings(std::move(given)), handler(owner) {}

  // From any thread. Does nothing if the loop has gone.
  static void post(const std::weak_ptr<Loop>& loop, std::function<void()> work);

  void accept();
  bool close_longest_idle();
  void drop_slow_readers();
  void drain();
  void cut_all_short();
  void stop_if_drained();

  const HttpSettings settings;
  HttpHandler& handler;
  boost::asio::io_context context{1};
  boost::asio::ip::tcp::acceptor acceptor{context};
  boost::asio::steady_timer accept_pause{context};
  boost::asio::steady_timer backlog_check{context};
  boost::asio::steady_timer drain_deadline{context};
  boost::asio::signal_set signals{context};
  std::list<std::shared_ptr<Connection>> connections;  // In the order in which they last became idle.
  uint64_t unsent_bytes = 0;
  bool checks_backlog_soon = false;
  bool draining = false;
  int signal_number = 0;
};

}  // namespace aprhost::server
