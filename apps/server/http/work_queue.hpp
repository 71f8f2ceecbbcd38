// Threads for work that is too slow for the server's thread and must not hold up the scheduler.
#pragma once

#include <functional>
#include <memory>

namespace boost::asio {
class thread_pool;
}

namespace aprhost::server {

// Keeps Boost.Asio, which is slow to compile, out of its users. Thread-safe.
class WorkQueue {
 public:
  explicit WorkQueue(unsigned thread_count);
  // Waits for the work that has started. The rest never runs.
  ~WorkQueue();

  // Work starts in order, and must not throw.
  void post(std::function<void()> work);

 private:
  std::unique_ptr<boost::asio::thread_pool> pool_;
};

}  // namespace aprhost::server
