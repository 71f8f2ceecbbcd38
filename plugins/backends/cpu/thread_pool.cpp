#include "plugins/backends/cpu/thread_pool.hpp"

#include <algorithm>
#include <bit>
#include <chrono>
#include <system_error>

#include "aprhost/sdk/error.hpp"

namespace aprhost::cpu {
namespace {

// Long enough to bridge the host's work between two steps.
constexpr std::chrono::milliseconds kSpinTime(2);
constexpr int kSpinsPerYield = 512;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

}  // namespace

template <class Ready>
uint32_t ThreadPool::Signal::wait(Ready ready) {
  using Clock = std::chrono::steady_clock;
  uint32_t seen = 0;
  const auto is_ready = [&] { return ready(seen = value.load()); };
  for (Clock::time_point end;; std::this_thread::yield()) {
    for (int spin = 0; spin < kSpinsPerYield; ++spin, relax()) {
      if (is_ready()) return seen;
    }
    const Clock::time_point now = Clock::now();
    if (end == Clock::time_point()) end = now + kSpinTime;
    if (now > end) break;
  }
  std::unique_lock lock(mutex);
  ++sleepers;
  changed.wait(lock, is_ready);
  --sleepers;
  return seen;
}

void ThreadPool::Signal::wake() {
  if (sleepers == 0) return;
  const std::lock_guard lock(mutex);
  changed.notify_all();
}

ThreadPool::ThreadPool(unsigned thread_count) : shares_(thread_count) {
  threads_.reserve(thread_count);
  try {
    for (unsigned thread = 1; thread < thread_count; ++thread)
      threads_.emplace_back([this, thread] { serve(thread); });
  } catch (const std::system_error& error) {
    stop();
    sdk::fail(sdk::Status::kCannotLoad, "cannot start ", thread_count, " threads: ", error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  ++started_.value;
  started_.wake();
  for (std::thread& thread : threads_) thread.join();
}

void ThreadPool::run(size_t count, const Loop& loop) {
  const size_t share_count = std::min<size_t>(size(), count / loop.grain.least);
  if (share_count <= 1) {
    for (size_t begin = 0; begin < count; begin += loop.grain.most) {
      loop.call(loop.context, begin, std::min(begin + loop.grain.most, count), 0);
    }
    return;
  }
  loop_ = loop;
  least_.store(loop.grain.least, std::memory_order_relaxed);
  most_.store(loop.grain.most, std::memory_order_relaxed);
  unfinished_.value.store(count, std::memory_order_relaxed);
  for (size_t i = 0; i < share_count; ++i) {
    const Range range = {static_cast<uint32_t>(count * i / share_count),
                         static_cast<uint32_t>(count * (i + 1) / share_count)};
    shares_[i].range.store(std::bit_cast<uint64_t>(range), std::memory_order_release);
  }
  ++started_.value;
  started_.wake();
  work(0);
  unfinished_.wait([](uint32_t unfinished) { return unfinished == 0; });
}

// Takes up to half of what is left, so that the last pieces are small.
ThreadPool::Range ThreadPool::take(Share& share, bool is_own) {
  uint64_t bits = share.range.load(std::memory_order_acquire);
  for (;;) {
    Range left = std::bit_cast<Range>(bits);
    if (left.begin == left.end) return left;
    const uint32_t least = least_.load(std::memory_order_relaxed);
    const uint32_t half = (left.end - left.begin) / 2 / least * least;
    const uint32_t count =
        std::min({std::max(half, least), most_.load(std::memory_order_relaxed), left.end - left.begin});
    const Range taken = is_own ? Range{left.begin, left.begin + count} : Range{left.end - count, left.end};
    left = is_own ? Range{taken.end, left.end} : Range{left.begin, taken.begin};
    if (share.range.compare_exchange_weak(bits, std::bit_cast<uint64_t>(left))) return taken;
  }
}

void ThreadPool::work(unsigned thread) {
  uint32_t done = 0;
  for (unsigned i = 0; i < size(); ++i) {
    Share& share = shares_[(thread + i) % size()];
    for (Range range = take(share, i == 0); range.begin != range.end; range = take(share, i == 0)) {
      // A thread that slept through the end of a loop may have taken this range with that loop's grain.
      for (size_t begin = range.begin; begin < range.end; begin += loop_.grain.most) {
        loop_.call(loop_.context, begin, std::min<size_t>(begin + loop_.grain.most, range.end), thread);
      }
      done += range.end - range.begin;
    }
  }
  if (done != 0 && unfinished_.value.fetch_sub(done) == done) unfinished_.wake();
}

void ThreadPool::serve(unsigned thread) {
  for (uint32_t seen = 0;;) {
    seen = started_.wait([seen](uint32_t started) { return started != seen; });
    if (stopping_) return;
    work(thread);
  }
}

}  // namespace aprhost::cpu
