// The HTTP layer and its worker threads, driven over loopback. Nothing here waits for a time to pass.
#include "apps/server/http/http.hpp"

#include <arpa/inet.h>
#include <gtest/gtest.h>
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <latch>
#include <mutex>
#include <optional>
#include <random>
#include <system_error>
#include <utility>
#include <vector>

#include "apps/server/http/gate.hpp"
#include "apps/server/http/outbox.hpp"
#include "apps/server/http/refusal.hpp"
#include "apps/server/http/work_queue.hpp"

namespace aprhost::server {
namespace {

constexpr size_t kClients = 8;
constexpr size_t kPieceBytes = 100;
constexpr size_t kBurstBytes = 32 << 20;  // Far more than the sockets' buffers.

// "/echo" answers with the body, "/stream" with the body in pieces, and "/burst" with kBurstBytes at once.
// "/held" streams the body and then, like a long reply, goes on only after `release`. "/drop" never answers.
// "/slow" expects a stream, and is refused only after `refuse_held`.
class Handler final : public HttpHandler {
 public:
  void screen(const HttpRequest& request) override {
    if (is_draining_) throw Refusal(503, "draining");
    EXPECT_EQ(request.peer, "127.0.0.1");
    EXPECT_TRUE(request.peer_is_loopback);
  }

  Gate::Pass make_room(const HttpRequest&, size_t) override { return gate_.enter({}); }

  void handle(const HttpRequest& request, std::string body, std::shared_ptr<Exchange> exchange) override {
    workers_.post({}, [this, path = request.path, body = std::move(body), exchange, pass = gate_.enter({})] {
      if (path == "/echo") exchange->respond({200, {}, body});
      if (path == "/echo" || path == "/drop") return;
      exchange->expect_stream({.ping = ".", .last_words = [](const Refusal&) { return "cut"; }});
      if (path == "/slow") return hold(exchange);
      exchange->start_stream();
      for (size_t at = 0; at < body.size(); at += kPieceBytes)
        exchange->write(text_part(body.substr(at, kPieceBytes)));
      if (path == "/held") return hold(exchange);
      if (path == "/burst") {
        for (size_t at = 0; at < kBurstBytes; at += 1 << 20)
          exchange->write(text_part(std::string(1 << 20, 'x')));
        burst_posted.count_down();
      }
      exchange->end_stream();
    });
  }

  void amend(const HttpRequest&, HttpResponse&) override {}

  void note_end(const HttpRequest&) override {
    first_end = true;
    first_end.notify_all();
  }

  void start_draining() override {
    is_draining_ = true;
    draining.count_down();
  }

  // Finishes the responses of "/held", from the calling thread.
  void release() {
    const std::lock_guard lock(mutex_);
    for (const std::shared_ptr<Exchange>& exchange : std::exchange(held_, {})) {
      exchange->write(text_part("end"));
      exchange->end_stream();
    }
  }

  void refuse_held() {
    const std::lock_guard lock(mutex_);
    for (const std::shared_ptr<Exchange>& exchange : std::exchange(held_, {})) exchange->refuse({400, "bad"});
  }

  std::latch all_held{kClients};
  std::latch all_abandoned{kClients};
  std::latch burst_posted{1};
  std::latch draining{1};
  std::atomic<bool> first_end = false;

 private:
  void hold(const std::shared_ptr<Exchange>& exchange) {
    exchange->on_abandoned([this] { all_abandoned.count_down(); });
    const std::lock_guard lock(mutex_);
    held_.push_back(exchange);
    all_held.count_down();
  }

  bool is_draining_ = false;
  std::mutex mutex_;
  std::vector<std::shared_ptr<Exchange>> held_;
  Gate gate_{10'000, "requests"};
  WorkQueue workers_{3, 3};
};

class Client {
 public:
  explicit Client(const HttpServer& server) : socket_(::socket(AF_INET, SOCK_STREAM, 0)) {
    const auto port = static_cast<uint16_t>(std::stoi(server.url().substr(server.url().rfind(':') + 1)));
    const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    const timeval patience{600};  // It only keeps a broken build from hanging the tests.
    ::setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    if (::connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
      throw std::system_error(errno, std::generic_category(), "connect");
  }
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client() { ::close(socket_); }

  void post(std::string_view path, const std::string& body, size_t withheld_bytes = 0) const {
    const std::string bytes = sdk::concat(
        "POST ", path, " HTTP/1.1\r\nContent-Length: ", body.size() + withheld_bytes, "\r\n\r\n", body);
    ::send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
  }

  // The status, a space and the body; or "closed" if the connection ends first.
  std::string response() {
    const std::optional<std::string> head = take_until("\r\n\r\n");
    if (!head) return "closed";
    std::string text = head->substr(std::string_view("HTTP/1.1 ").size(), 4);
    constexpr std::string_view kLength = "Content-Length: ";
    if (const size_t at = head->find(kLength); at != std::string::npos)
      return append(text, std::stoul(head->substr(at + kLength.size()))) ? text : "closed";
    while (const std::optional<std::string> line = take_until("\r\n")) {
      const size_t chunk_bytes = std::stoul(*line, nullptr, 16);
      if (!append(text, chunk_bytes) || take_until("\r\n") != "") break;
      if (chunk_bytes == 0) return text;
    }
    return "closed";
  }

  // Waits for more bytes. False if the connection has ended.
  bool receive() {
    char bytes[1 << 16];
    const ssize_t count = ::recv(socket_, bytes, sizeof bytes, 0);
    if (count > 0) input_.append(bytes, count);
    return count > 0;
  }

 private:
  std::optional<std::string> take_until(std::string_view end) {
    while (input_.find(end) == std::string::npos) {
      if (!receive()) return std::nullopt;
    }
    std::string text = input_.substr(0, input_.find(end));
    input_.erase(0, text.size() + end.size());
    return text;
  }

  bool append(std::string& text, size_t byte_count) {
    while (input_.size() < byte_count) {
      if (!receive()) return false;
    }
    text.append(input_, 0, byte_count);
    input_.erase(0, byte_count);
    return true;
  }

  int socket_;
  std::string input_;
};

std::string random_text(std::mt19937& random) {
  std::string text(random() % 2000, ' ');
  for (char& letter : text) letter = static_cast<char>('a' + random() % 26);
  return text;
}

class Http : public testing::Test {
 protected:
  Http() { serve_with({.max_unsent_bytes = 1 << 30, .drain_time = std::chrono::hours(1)}); }

  void serve_with(HttpSettings settings) {
    settings.host = "127.0.0.1";
    settings.max_body_bytes = 1 << 20;
    settings.idle_time = std::chrono::hours(1);
    settings.max_connections = 1000;
    server_.emplace(settings, handler_);
  }

  // One response is under way for each.
  std::vector<std::unique_ptr<Client>> held_clients(std::string_view path = "/held") {
    std::vector<std::unique_ptr<Client>> clients;
    for (size_t i = 0; i < kClients; ++i) {
      clients.push_back(std::make_unique<Client>(*server_));
      clients.back()->post(path, std::to_string(i));
    }
    handler_.all_held.wait();
    return clients;
  }

  Handler handler_;
  std::optional<HttpServer> server_;
};

TEST_F(Http, EachClientGetsItsOwnResponsesWhileOthersLeave) {
  std::vector<std::jthread> threads;
  for (uint32_t seed = 0; seed < kClients; ++seed) {
    threads.emplace_back([this, seed] {
      std::mt19937 random(seed);
      Client steady(*server_);
      for (int round = 0; round < 30; ++round) {
        const std::string whole = random_text(random);
        const std::string streamed = random_text(random);
        steady.post("/echo", whole);
        steady.post("/stream", streamed);
        Client(*server_).post(round % 2 == 0 ? "/stream" : "/echo", whole, round % 3 == 0 ? 1 : 0);
        EXPECT_EQ(steady.response(), "200 " + whole);
        EXPECT_EQ(steady.response(), "200 " + streamed);
      }
      steady.post("/drop", "");
      EXPECT_EQ(steady.response(), "closed");
    });
  }
}

TEST_F(Http, TheHandlerLearnsOfEachClientThatLeaves) {
  held_clients().clear();
  handler_.all_abandoned.wait();
  handler_.release();
  Client later(*server_);
  later.post("/echo", "still here");
  EXPECT_EQ(later.response(), "200 still here");
}

TEST_F(Http, DrainingFinishesWhatIsUnderWayAndRefusesTheRest) {
  const auto clients = held_clients();
  const std::function<void()> drain = server_->drainer();
  const std::jthread other(drain);
  drain();
  handler_.draining.wait();
  Client late(*server_);
  late.post("/echo", "");
  EXPECT_EQ(late.response().substr(0, 3), "503");

  const std::jthread releasing([this] { handler_.release(); });
  for (size_t i = 0; i < kClients; ++i) EXPECT_EQ(clients[i]->response(), sdk::concat("200 ", i, "end"));
  server_->wait();
}

TEST_F(Http, OtherThreadsMayStillWriteWhileTheServerIsDestroyed) {
  const auto clients = held_clients();
  const std::function<void()> drain = server_->drainer();
  Client busy(*server_);
  busy.post("/stream", std::string(100'000, 'a'));
  {
    const std::jthread releasing([this] { handler_.release(); });
    server_.reset();
  }
  drain();
  for (size_t i = 0; i < kClients; ++i) {
    const std::string response = clients[i]->response();
    EXPECT_TRUE(response == "closed" || response == sdk::concat("200 ", i, "end")) << response;
  }
}

TEST_F(Http, AClientMayLagFarWhileTheTotalIsWithinTheBudget) {
  Client client(*server_);
  client.post("/burst", "");
  handler_.burst_posted.wait();
  EXPECT_EQ(client.response().size(), kBurstBytes + 4);
}

TEST_F(Http, PastTheBudgetAClientThatReadsNothingIsDropped) {
  serve_with({.max_unsent_bytes = 1 << 20, .drain_time = std::chrono::hours(1)});
  Client stalled(*server_);
  stalled.post("/burst", "");
  handler_.first_end.wait(false);
  EXPECT_EQ(stalled.response(), "closed");
}

TEST_F(Http, WhenTheTimeForDrainingIsOverEachStreamGetsItsLastWords) {
  serve_with({.max_unsent_bytes = 1 << 30, .drain_time = {}});
  const auto clients = held_clients();
  server_->drainer()();
  server_->wait();
  for (size_t i = 0; i < kClients; ++i) EXPECT_EQ(clients[i]->response(), sdk::concat("200 ", i, "cut"));
}

TEST_F(Http, AStreamThatIsRefusedBeforeItsFirstPingHasItsOwnStatus) {
  serve_with({.max_unsent_bytes = 1 << 30, .ping_interval = std::chrono::hours(1)});
  const auto clients = held_clients("/slow");
  handler_.refuse_held();
  for (const auto& client : clients) EXPECT_EQ(client->response().substr(0, 3), "400");
}

TEST_F(Http, AStreamThatIsSlowToStartGetsPingsAndThenItsRefusalAsLastWords) {
  serve_with({.max_unsent_bytes = 1 << 30, .ping_interval = std::chrono::milliseconds(1)});
  const auto clients = held_clients("/slow");
  for (const auto& client : clients) ASSERT_TRUE(client->receive());
  handler_.refuse_held();
  for (const auto& client : clients) {
    const std::string response = client->response();
    EXPECT_TRUE(response.starts_with("200 .") && response.ends_with(".cut")) << response;
  }
}

TEST(Gate, OneClientMayTakeAllPlacesAndTheOthersStillHaveAQuarter) {
  Gate gate(8, "places");
  Gate::Pass all = gate.enter("greedy", 8);
  EXPECT_THROW(gate.enter("greedy"), Refusal);
  const Gate::Pass first = gate.enter("a");
  const Gate::Pass second = gate.enter("b");
  for (const char* client : {"greedy", "a", "c"}) EXPECT_THROW(gate.enter(client), Refusal);
  all.reset();
  EXPECT_EQ(gate.count(), 2U);
  EXPECT_THROW(gate.enter("greedy", 7), Refusal);
  EXPECT_NO_THROW(gate.enter("greedy", 6));
}

TEST(Gate, ManyClientsGetNoMoreThanTheLimit) {
  Gate gate(8, "places");
  std::vector<Gate::Pass> passes;
  for (const char* client : {"a", "b", "c", "d"}) passes.push_back(gate.enter(client, 2));
  EXPECT_THROW(gate.enter("e"), Refusal);
}

// The order in which one thread, which is busy while they come, starts the jobs.
std::string order_of(const std::vector<WorkQueue::Origin>& origins, unsigned thread_count) {
  std::string order;
  std::latch all_busy(thread_count);
  std::latch all_posted(1);
  std::latch all_done(static_cast<std::ptrdiff_t>(origins.size()));
  WorkQueue queue(thread_count, 1);
  for (unsigned i = 0; i < thread_count; ++i) {
    queue.post({"busy", 0}, [&, i] {
      all_busy.count_down();
      (i == 0 ? all_posted : all_done).wait();
    });
  }
  all_busy.wait();
  for (size_t i = 0; i < origins.size(); ++i) {
    queue.post(origins[i], [&, i] {
      order += std::to_string(i);
      all_done.count_down();
    });
  }
  all_posted.count_down();
  all_done.wait();
  return order;
}

TEST(WorkQueue, ShortBodiesGoFirstAndEqualOnesInOrder) {
  EXPECT_EQ(order_of({{"a", 9000}, {"a", 9000}, {"a", 50}, {"b", 50}}, 1), "2301");
}

TEST(WorkQueue, AClientThatOccupiesAThreadWaitsForOneThatDoesNot) {
  EXPECT_EQ(order_of({{"busy", 50}, {"busy", 50}, {"other", 9000}}, 2), "201");
}

TEST(WorkQueue, LargeBodiesLeaveAThreadForSmallOnes) {
  std::latch large_started(1);
  std::latch small_done(1);
  WorkQueue queue(2, 1);
  queue.post({"a", 1 << 20}, [&] {
    large_started.count_down();
    small_done.wait();
  });
  large_started.wait();
  queue.post({"b", 1 << 20}, [&] { EXPECT_TRUE(small_done.try_wait()); });
  queue.post({"a", 50}, [&] { small_done.count_down(); });
  small_done.wait();
}

}  // namespace
}  // namespace aprhost::server
