#include "apps/server/heap_trimmer.hpp"

#include <malloc.h>

#include <utility>

namespace aprhost::server {
namespace {

constexpr std::chrono::seconds kPause{1};
constexpr int kMaxPausesBetweenTrims = 10;
// Above a row of logits, so that no step maps memory.
constexpr int kMappedBlockBytes = 4 << 20;

}  // namespace

HeapTrimmer::HeapTrimmer() {
  // Left alone, these rise to 32 and 64 MiB, and malloc_trim does not reach the top of a thread's heap.
  ::mallopt(M_MMAP_THRESHOLD, kMappedBlockBytes);
  ::mallopt(M_TRIM_THRESHOLD, 2 * kMappedBlockBytes);
  thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
}

void HeapTrimmer::note_work() {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(has_new_work_, true)) woken_.notify_one();
}

void HeapTrimmer::run(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (woken_.wait(lock, stop, [&] { return has_new_work_; })) {
    for (int pauses = 0; pauses < kMaxPausesBetweenTrims && std::exchange(has_new_work_, false); ++pauses)
      woken_.wait_for(lock, stop, kPause, [] { return false; });
    if (stop.stop_requested()) return;
    lock.unlock();
    ::malloc_trim(0);
    lock.lock();
  }
}

}  // namespace aprhost::server
