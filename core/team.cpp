#include "core/team.hpp"

#include <algorithm>
#include <bit>
#include <chrono>
#include <thread>

#include "aprhost/sdk/team.hpp"

namespace aprhost::core {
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
uint32_t Team::Signal::wait(Ready ready) {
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

void Team::Signal::wake() {
  if (sleepers == 0) return;
  const std::lock_guard lock(mutex);
  changed.notify_all();
}

Team::Team(unsigned size) : seats_(size) {
  for (Seat& seat : seats_) seat.team = this;
}

// Takes up to half of what is left, so that the last pieces are small.
Team::Range Team::take(Seat& seat, bool is_own) {
  uint64_t bits = seat.share.load(std::memory_order_acquire);
  for (;;) {
    Range left = std::bit_cast<Range>(bits);
    if (left.begin == left.end) return left;
    const uint32_t least = least_.load(std::memory_order_relaxed);
    const uint32_t half = (left.end - left.begin) / 2 / least * least;
    const uint32_t count =
        std::min({std::max(half, least), most_.load(std::memory_order_relaxed), left.end - left.begin});
    const Range taken = is_own ? Range{left.begin, left.begin + count} : Range{left.end - count, left.end};
    left = is_own ? Range{taken.end, left.end} : Range{left.begin, taken.begin};
    if (seat.share.compare_exchange_weak(bits, std::bit_cast<uint64_t>(left))) return taken;
  }
}

// Until no work is left to take, or `goes_on` says no.
template <class GoesOn>
void Team::work(unsigned thread, GoesOn goes_on) {
  uint32_t done = 0;
  for (unsigned i = 0; i < size();) {
    const Range range = take(seats_[(thread + i) % size()], i == 0);
    if (range.begin == range.end) {
      ++i;
      continue;
    }
    // A thread that slept through the end of a loop may have taken this range with that loop's grain.
    for (uint64_t begin = range.begin; begin < range.end; begin += loop_.most)
      loop_.body(loop_.context, begin, std::min<uint64_t>(begin + loop_.most, range.end), thread);
    done += range.end - range.begin;
    if (!goes_on()) break;
  }
  if (done != 0 && unfinished_.value.fetch_sub(done) == done) unfinished_.wake();
}

void Team::run(const aprh_loop& loop, void (*after_range)()) {
  const uint64_t count = loop.count;
  if (size() == 1 || count / loop.least <= 1) return sdk::run_alone(loop);
  loop_ = loop;
  least_.store(loop.least, std::memory_order_relaxed);
  most_.store(loop.most, std::memory_order_relaxed);
  unfinished_.value.store(count, std::memory_order_relaxed);
  const uint64_t share_count = std::min<uint64_t>(width_.load(std::memory_order_relaxed), count / loop.least);
  for (size_t i = 0; i < share_count; ++i) {
    const Range range = {static_cast<uint32_t>(count * i / share_count),
                         static_cast<uint32_t>(count * (i + 1) / share_count)};
    seats_[i].share.store(std::bit_cast<uint64_t>(range), std::memory_order_release);
  }
  ++started_.value;
  started_.wake();
  work(0, [after_range] {
    after_range();
    return true;
  });
  unfinished_.wait([](uint32_t unfinished) { return unfinished == 0; });
}

void Team::serve(Seat& seat, const std::atomic<Seat*>& post) {
  const auto is_wanted = [&] { return post == &seat; };
  bool is_seated = false;
  uint32_t seen = started_.wait([&](uint32_t) {
    is_seated = !seat.is_taken && !seat.is_taken.exchange(true);
    return is_seated || !is_wanted();
  });
  if (!is_seated) return;
  while (is_wanted()) {
    work(&seat - seats_.data(), is_wanted);
    seen = started_.wait([&](uint32_t started) { return started != seen || !is_wanted(); });
  }
  seat.is_taken = false;
  started_.wake();
}

}  // namespace aprhost::core
