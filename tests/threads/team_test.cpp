// How a team shares out a loop: its rules alone, and then with threads, on seatings of any machine.
#include "core/team.hpp"

#include <gmock/gmock.h>
#include <unistd.h>

#include <list>
#include <random>
#include <set>
#include <thread>
#include <utility>

namespace aprhost::core {
namespace {

using testing::Each;

// Seats by node.
const std::vector<std::vector<uint32_t>> kMachines = {
    {2}, {8}, {9}, {64}, {192}, {3, 1}, {96, 96}, {5, 12, 7}, std::vector<uint32_t>(8, 24)};

aprh_loop loop_of(uint32_t count, uint32_t least, uint32_t most, uint32_t period = 0) {
  return {count, least, most, period, nullptr, nullptr, nullptr};
}

aprh_loop random_loop(std::mt19937& random) {
  const auto up_to = [&](uint32_t most) { return static_cast<uint32_t>(random() % most + 1); };
  const uint32_t least = up_to(4);
  const uint32_t period = 2 * least + up_to(up_to(200));
  return loop_of(period * up_to(3), least, up_to(12), up_to(2) == 1 ? period : 0);
}

// Lets one thread do all that it may of one share.
template <class Body>
void drain(const Cut& cut, uint32_t thread, uint32_t seat, Body body) {
  IndexRange left = cut.share(seat);
  const uint32_t size = left.size();
  for (IndexRange piece; (piece = cut.take(thread, seat, size, left)).size() != 0;)
    cut.for_each_call(piece, body);
}

TEST(Cut, TheCallerAloneCoversEachIndexOnce) {
  std::mt19937 random(1);
  for (const auto& machine : kMachines) {
    const Seating seating(machine);
    for (int round = 0; round < 40; ++round) {
      const aprh_loop loop = random_loop(random);
      const Cut cut(seating, round % 2 == 0 ? seating.size() : random() % seating.size() + 1, loop);
      std::vector<int> calls(loop.count);
      for (const uint32_t seat : cut.visits(0)) {
        drain(cut, 0, seat, [&](uint32_t begin, uint32_t end) {
          ASSERT_LE(end - begin, loop.most);
          while (begin < end) ++calls.at(begin++);
        });
      }
      ASSERT_THAT(calls, Each(1));
    }
  }
}

TEST(Cut, TheLongestLoopFitsTheSeats) {
  const Seating seating(std::vector<uint32_t>{3});
  const Cut cut(seating, 3, loop_of(UINT32_MAX, 1, 1 << 28));
  uint32_t next = 0;
  for (uint32_t seat = 0; seat < 3; ++seat) {
    EXPECT_LE(cut.share(seat).size(), Cut::kMostTicks);
    drain(cut, seat, seat, [&](uint32_t begin, uint32_t end) { EXPECT_EQ(std::exchange(next, end), begin); });
  }
  EXPECT_EQ(next, UINT32_MAX);
}

TEST(Cut, EachNodeStartsOnItsBandOfEveryPeriod) {
  const Seating seating(std::vector<uint32_t>{4, 12});
  // The second is too short for all threads.
  for (const aprh_loop& loop : {loop_of(64, 1, 4), loop_of(64, 16, 16), loop_of(5 * 64, 2, 8, 64)}) {
    const Cut cut(seating, 16, loop);
    for (uint32_t seat = 0; seat < 16; ++seat) {
      drain(cut, seat, seat, [&](uint32_t begin, uint32_t end) {
        for (; begin < end; ++begin) EXPECT_EQ(begin % 64 < 16, seat < 4) << loop.count << ' ' << begin;
      });
    }
  }
}

TEST(Cut, AHelperLeavesTheSecondHalfOfAFarShareToItsNode) {
  const Seating seating(std::vector<uint32_t>{2, 2});
  const Cut cut(seating, 4, loop_of(400, 1, 1));
  for (const auto& [thread, expected] : {std::pair(1U, 50U), {2, 100}, {0, 100}}) {
    uint32_t taken = 0;
    drain(cut, thread, 3, [&](uint32_t, uint32_t) { ++taken; });
    EXPECT_EQ(taken, expected) << thread;
  }
}

TEST(Seating, AHelperTouchesFewLinesAndThoseOfItsNodeFirst) {
  for (const auto& machine : kMachines) {
    const Seating seating(machine);
    std::vector<uint32_t> writers(seating.counter_count());
    for (uint32_t index = 0; index < seating.size(); ++index) {
      const Seating::Seat& seat = seating.seats[index];
      EXPECT_EQ(seat.visits[0], index);
      EXPECT_LE(seat.visits.size(), index == 0 ? seating.size() : 31);
      EXPECT_EQ(std::set(seat.visits.begin(), seat.visits.end()).size(), seat.visits.size());
      EXPECT_TRUE(std::ranges::is_partitioned(
          seat.visits, [&](uint32_t other) { return seating.seats[other].node == seat.node; }));
      int depth = 0;
      for (uint32_t at = seat.counter; at != Seating::kNoParent; at = seating.counters[at].parent) ++depth;
      EXPECT_LE(depth, 3);
      ++writers[seat.counter];
    }
    for (uint32_t i = 0; i + 1 < seating.counter_count(); ++i) ++writers.at(seating.counters[i].parent);
    EXPECT_THAT(writers, Each(testing::Le(8)));
  }
}

// A team with a thread for each of some seats.
class Crowd {
 public:
  explicit Crowd(const std::vector<uint32_t>& machine) : team(Seating(machine)) {
    ::alarm(120);  // A guard: these tests fail by waiting for ever.
    team.set_width(team.size());
  }
  ~Crowd() {
    while (!helpers_.empty()) dismiss();
    ::alarm(0);
  }

  void seat(unsigned index) {
    Helper& helper = helpers_.emplace_back();
    Team::Seat& seat = team.seat(index);
    helper.post = &seat;
    helper.thread = std::jthread([this, &seat, &helper] { team.serve(seat, helper.post, [] {}); });
  }
  // The one that has been there longest.
  void dismiss() {
    helpers_.front().post = nullptr;
    team.wake_helpers();
    helpers_.pop_front();
  }

  template <class Body>
  void run(aprh_loop loop, const Body& body) {
    loop.context = &body;
    loop.body = [](const void* context, uint32_t begin, uint32_t end, uint32_t thread) {
      (*static_cast<const Body*>(context))(begin, end, thread);
    };
    team.run(loop, [] {});
  }

  Team team;

 private:
  struct Helper {
    std::atomic<Team::Seat*> post;
    std::jthread thread;
  };
  std::list<Helper> helpers_;
};

// The counts are plain memory, so ThreadSanitizer checks that each loop happens before the next.
TEST(Team, CoversEachIndexOnceWhileHelpersComeAndGo) {
  std::mt19937 random(2);
  for (const auto& machine : kMachines) {
    Crowd crowd(machine);
    const unsigned size = crowd.team.size();
    const auto seat_one = [&] { crowd.seat(random() % (size - 1) + 1); };
    for (unsigned i = 0; i < std::min(size, 24U); ++i) seat_one();
    std::vector<uint64_t> calls_by_thread(size);
    for (int round = 0; round < 150; ++round) {
      if (round % 10 == 0) {
        crowd.dismiss();
        seat_one();
        crowd.team.set_width(round % 20 == 0 ? size : random() % size + 1);
      }
      const aprh_loop loop = round == 0 ? loop_of(140'001, 1, 999) : random_loop(random);
      std::vector<uint8_t> calls(loop.count);
      crowd.run(loop, [&](uint32_t begin, uint32_t end, uint32_t thread) {
        if (calls_by_thread.at(thread)++ % 256 == 0) std::this_thread::yield();
        while (begin < end) ++calls.at(begin++);
      });
      ASSERT_EQ(std::ranges::count(calls, 1), loop.count) << size << " seats, round " << round;
    }
  }
}

TEST(Team, AThreadWithoutAShareTakesThatOfOneThatIsMissing) {
  Crowd crowd({8});
  crowd.seat(1);  // The second share is seat 4's.
  std::atomic<unsigned> inside = 0;
  std::vector<uint32_t> threads(2);
  crowd.run(loop_of(2, 1, 1), [&](uint32_t begin, uint32_t, uint32_t thread) {
    threads[begin] = thread;
    for (++inside; inside < 2;) std::this_thread::yield();
  });
  EXPECT_THAT(threads, testing::UnorderedElementsAre(0, 1));
}

TEST(Team, HelpersThatJoinALoopOfTheCallerAloneTakePartInIt) {
  Crowd crowd({20, 20});
  crowd.team.set_width(1);
  std::atomic<unsigned> inside = 0;
  crowd.run(loop_of(400, 1, 1), [&](uint32_t begin, uint32_t, uint32_t) {
    if (begin == 0) {
      for (unsigned seat = 1; seat < 40; ++seat) crowd.seat(seat);
    }
    ++inside;
    while (inside < 40) std::this_thread::yield();
  });
  EXPECT_EQ(inside, 400);
}

}  // namespace
}  // namespace aprhost::core
