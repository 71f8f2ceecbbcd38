#include "bench/scaling/virtual_team.hpp"

#include <algorithm>
#include <chrono>
#include <numeric>
#include <queue>
#include <utility>

#include "aprhost/sdk/team.hpp"

namespace aprhost::scaling {
namespace {

constexpr Nanoseconds kFirstGuess = 10'000;  // For an index. All that matters is that they are alike.

// What a thread got from one visit to a seat, which may be nothing, and how long that takes.
struct Visit {
  core::IndexRange piece;
  Nanoseconds time;
};
using Schedule = std::vector<std::vector<Visit>>;  // By thread.

// One loop. An event is one thread's touch of one line, with the work that it then does.
class Simulation {
 public:
  // Threads follow the schedule. If it is empty, they take what the policy gives them, and write that into
  // the schedule with its expected time.
  Simulation(const core::Seating& seating, const core::Cut& cut, const PieceTimes& times, Schedule& schedule)
      : seating_(seating),
        cut_(cut),
        times_(times),
        schedule_(schedule),
        threads_(seating.size()),
        seats_(seating.size()),
        counters_(seating.counter_count()) {
    if (!schedule.empty()) return;
    schedule.resize(seating.size());
    for (uint32_t seat = 0; seat < seating.size(); ++seat) seats_[seat].left = cut_.share(seat);
  }

  // Returns when the root counter is full.
  Nanoseconds run() {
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
    size_t visit = 0;          // Among the seats.
    size_t scheduled = 0;      // How far it is in its schedule.
    uint32_t done = 0;         // And not yet counted.
    uint32_t counter = kNone;  // Where that is to be added next.
  };
  struct Line {
    uint32_t holder = kNone;
    Nanoseconds free_at = 0;
  };
  struct Seat {
    Line line;
    core::IndexRange left;  // What no schedule has yet.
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
    std::vector<Visit>& visits = schedule_[index];
    if (thread.scheduled == visits.size()) {
      const core::IndexRange taken = cut_.take(index, seat, share_size, seats_[seat].left);
      visits.push_back({taken, times_.expect(taken)});
    }
    const auto [piece, time] = visits[thread.scheduled++];
    if (piece.size() != 0) {
      thread.clock += time;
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
  const core::Cut& cut_;
  const PieceTimes& times_;
  Schedule& schedule_;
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
  const Nanoseconds median = times[(times.size() - 1) / 2];
  index_times_.resize(std::max<size_t>(index_times_.size(), piece.end));
  std::fill_n(index_times_.begin() + piece.begin, piece.size(), median / piece.size());
  return median;
}

Nanoseconds PieceTimes::expect(core::IndexRange piece) const {
  if (piece.end > index_times_.size()) return piece.size() * kFirstGuess;
  return std::reduce(index_times_.begin() + piece.begin, index_times_.begin() + piece.end);
}

VirtualTeam::VirtualTeam(uint32_t size, Clock now) : seating_(std::span(&size, 1)), now_(std::move(now)) {}

Nanoseconds VirtualTeam::run(const aprh_loop& loop, PieceTimes& times) const {
  if (!core::Cut::is_shared(loop, seating_.size())) {
    const Nanoseconds start = now_();
    sdk::run_alone(loop);
    return now_() - start;
  }
  const core::Cut cut(seating_, seating_.size(), loop);
  Schedule schedule;
  Simulation(seating_, cut, times, schedule).run();
  // A thread's pieces run in a row, as on a core of its own. The last thread goes first: in the other order
  // each would find the start of its share in the cache, prefetched by the one before it.
  for (uint32_t thread = seating_.size(); thread-- != 0;) {
    for (Visit& visit : schedule[thread]) {
      if (visit.piece.size() == 0) continue;
      const Nanoseconds start = now_();
      cut.for_each_call(visit.piece,
                        [&](uint32_t begin, uint32_t end) { loop.body(loop.context, begin, end, thread); });
      visit.time = now_() - start;
    }
  }
  for (std::vector<Visit>& visits : schedule) {
    for (Visit& visit : visits) {
      if (visit.piece.size() != 0) visit.time = times.add(visit.piece, visit.time);
    }
  }
  return kBarrierTime + Simulation(seating_, cut, times, schedule).run();
}

}  // namespace aprhost::scaling
