// Gives freed memory back to the system, which the allocator would keep for ever after a large request.
#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

namespace aprhost::server {

// It has a thread of its own, which sleeps while the server is out of use. Thread-safe.
class HeapTrimmer {
 public:
  // Make it before other threads start, since it sets the allocator's options.
  HeapTrimmer();

  // Memory may have been freed. The heap is trimmed once such notes pause, and now and then if they do not.
  void note_work();

 private:
  void run(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any woken_;
  bool has_new_work_ = false;
  std::jthread thread_;
};

}  // namespace aprhost::server
