#include "bench/scaling/virtual_team.hpp"

#include <algorithm>
#include <chrono>
#include <queue>
#include <utility>

#include "aprhost/sdk/team.hpp"

namespace aprhost::scaling {
namespace {

// One loop. An event is one thread's touch of one line, with the work that it then does.
class Simulation {
 public:
  Simulation(const core::Seating& seating, const aprh_loop& loop, const Clock& now, PieceTimes& times)
      : seating_(seating),
        loop_(loop),
        now_(now),
        times_(times),
        cut_(seating, seating.size(), loop),
        threads_(seating.size()),
        seats_(seating.size()),
        counters_(seating.counter_count()) {
    for (uint32_t seat = 0; seat < seating.size(); ++seat) seats_[seat].left = cut_.share(seat);
  }

  // Returns when the root counter is full.
  Nanoseconds run() {
    // Of threads with equal clocks the last goes first. In the other order each would find the start of its
    // share in the cache, prefetched by the one before it.
    const auto is_later = [&](uint32_t a, uint32_t b) {
      return std::pair(threads_[a].clock, b) > std::pair(threads_[b].clock, a);
    };
    std::priority_queue<uint32_t, std::vector<uint32_t>, decltype(is_later)> queue(is_later);
    for (uint32_t index = 0; index < seating_.size(); ++index) queue.push(index);
    for (;;) {
      const uint32_t index = queue.top();
      queue.pop();
      Thread& thread = threads_[index];
      if (thread.counter != kNone) {
        if (count(index)) return thread.clock;
      } else if (thread.visit < cut_.visits(index).size()) {
        visit(index);
      } else {
        continue;
      }
      queue.push(index);
    }
  }

 private:
  static constexpr uint32_t kNone = core::Seating::kNoParent;

  struct Thread {
    Nanoseconds clock = 0;
    size_t visit = 0;
    uint32_t done = 0;         // And not yet counted.
    uint32_t counter = kNone;  // Where that is to be added next.
  };
  struct Line {
    uint32_t holder = kNone;
    Nanoseconds free_at = 0;
  };
  struct Seat {
    Line line;
    core::IndexRange left;
  };
  struct Counter {
    Line line;
    uint32_t done = 0;
  };

  void touch(Line& line, uint32_t index) {
    if (std::exchange(line.holder, index) == index) return;
    line.free_at = threads_[index].clock = std::max(threads_[index].clock, line.free_at) + kLineTime;
  }

  void visit(uint32_t index) {
    Thread& thread = threads_[index];
    const uint32_t seat = cut_.visits(index)[thread.visit];
    const uint32_t share_size = cut_.share(seat).size();
    if (share_size != 0) touch(seats_[seat].line, index);
    const core::IndexRange piece = cut_.take(index, seat, share_size, seats_[seat].left);
    if (piece.size() != 0) {
      const Nanoseconds start = now_();
      cut_.for_each_call(piece,
                         [&](uint32_t begin, uint32_t end) { loop_.body(loop_.context, begin, end, index); });
      thread.clock += times_.add(piece, now_() - start);
      thread.done += piece.size();
      if (thread.done != share_size) return;
    }
    if (thread.done != 0) thread.counter = seating_.seats[seat].counter;
    ++thread.visit;
  }

  // Returns whether it has filled the root.
  bool count(uint32_t index) {
    Thread& thread = threads_[index];
    const core::Seating::Counter& place = seating_.counters[thread.counter];
    Counter& counter = counters_[thread.counter];
    const uint32_t total = cut_.share(place.seats).size();
    if (thread.done != total || place.parent == kNone) touch(counter.line, index);
    counter.done += thread.done;
    const bool is_full = counter.done == total;
    thread.done = is_full ? counter.done : 0;
    thread.counter = is_full ? place.parent : kNone;
    return is_full && place.parent == kNone;
  }

  const core::Seating& seating_;
  const aprh_loop& loop_;
  const Clock& now_;
  PieceTimes& times_;
  core::Cut cut_;
  std::vector<Thread> threads_;
  std::vector<Seat> seats_;
  std::vector<Counter> counters_;
};

}  // namespace

Nanoseconds steady_now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

Nanoseconds PieceTimes::add(core::IndexRange piece, Nanoseconds time) {
  std::vector<Nanoseconds>& times = sorted_[{piece.begin, piece.end}];
  times.insert(std::ranges::upper_bound(times, time), time);
  return times[(times.size() - 1) / 2];
}

VirtualTeam::VirtualTeam(uint32_t size, Clock now) : seating_(std::span(&size, 1)), now_(std::move(now)) {}

Nanoseconds VirtualTeam::run(const aprh_loop& loop, PieceTimes& times) const {
  if (core::Cut::is_shared(loop, seating_.size()))
    return kBarrierTime + Simulation(seating_, loop, now_, times).run();
  const Nanoseconds start = now_();
  sdk::run_alone(loop);
  return now_() - start;
}

}  // namespace aprhost::scaling
