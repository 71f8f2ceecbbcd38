// Threads for work that is too slow for the server's thread and must not hold up the scheduler.
#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

namespace aprhost::server {

// Thread-safe. A free thread serves the client that occupies the fewest. A short body passes longer ones, but
// only until as many bytes as they have were started, so none waits for ever.
class WorkQueue {
 public:
  struct Origin {
    std::string client;
    size_t body_bytes;
  };

  // Bodies over kSmallBodyBytes get at most `large_count` of the threads.
  WorkQueue(unsigned thread_count, unsigned large_count);
  // Waits for the work that has started. The rest never runs.
  ~WorkQueue();

  // `work` must not throw.
  void post(Origin origin, std::function<void()> work);

 private:
  struct Job {
    std::string client;
    size_t body_bytes;
    uint64_t due;  // In terms of `started_bytes_`.
    std::function<void()> work;
  };

  void run();
  std::list<Job>::iterator next_job();

  std::mutex mutex_;  // For all but the threads.
  std::condition_variable changed_;
  std::list<Job> waiting_;
  std::multiset<std::string> running_clients_;
  unsigned room_for_large_;
  uint64_t started_bytes_ = 0;
  bool stopping_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace aprhost::server
