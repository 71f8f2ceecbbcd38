// Who does which part of a loop, and which shared cache lines that takes. It has no threads and no state that
// changes, so that a simulation can follow the same rules as core/team.cpp. In one loop a thread
//  1. reads the line that describes the loop, which the caller has just written;
//  2. goes through `Cut::visits`. Each seat has a line. While `Cut::take` gives it a piece of that seat's
//     share, it writes the line and does the piece;
//  3. after each seat where it did some work, adds the amount to that seat's counter, which has a line too.
//     Whoever fills a counter adds its total to the parent. The caller watches the root.
// It stops visiting when the next loop starts, and the caller when the root is full.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

#include "aprhost/abi/draft/threads.h"

namespace aprhost::core {

struct IndexRange {
  uint32_t size() const { return end - begin; }

  uint32_t begin = 0;
  uint32_t end = 0;
};

// The seats of a team, in the order of their NUMA nodes. Up to kFanIn neighbours on one node form a group.
class Seating {
 public:
  static constexpr uint32_t kFanIn = 8;
  static constexpr uint32_t kNoParent = UINT32_MAX;

  // Counts the finished work of some seats' shares. The first are those of the groups; the last is the root.
  struct Counter {
    IndexRange seats;
    uint32_t parent = kNoParent;
  };
  struct Seat {
    uint32_t node;
    uint32_t counter;
    // Itself, its group, and one seat of each other group, those of its own node first. The caller, in seat
    // 0, goes on to all the rest, so no loop needs any other thread.
    std::vector<uint32_t> visits;
  };

  // How many seats each node has. None has zero.
  explicit Seating(std::span<const uint32_t> node_sizes) {
    for (const uint32_t node_size : node_sizes) {
      const uint32_t first = size();
      for (const IndexRange group : in_groups({first, first + node_size})) {
        seats.resize(group.end, {static_cast<uint32_t>(nodes.size()), counter_count(), {}});
        counters.push_back({group});
      }
      nodes.push_back({first, size()});
    }
    for (uint32_t seat = 0; seat < size(); ++seat) plan_visits(seat);
    for (IndexRange level = {0, counter_count()}; level.size() > 1; level = {level.end, counter_count()}) {
      for (const IndexRange children : in_groups(level)) {
        for (uint32_t i = children.begin; i < children.end; ++i) counters[i].parent = counter_count();
        counters.push_back({{counters[children.begin].seats.begin, counters[children.end - 1].seats.end}});
      }
    }
  }

  uint32_t size() const { return seats.size(); }
  uint32_t counter_count() const { return counters.size(); }
  // The indexes that a node starts on, in a loop of `count`.
  IndexRange band(size_t node, uint64_t count) const {
    return {static_cast<uint32_t>(count * nodes[node].begin / size()),
            static_cast<uint32_t>(count * nodes[node].end / size())};
  }

  std::vector<Seat> seats;
  std::vector<IndexRange> nodes;  // Their seats.
  std::vector<Counter> counters;

 private:
  static std::vector<IndexRange> in_groups(IndexRange all) {
    const uint64_t count = (all.size() + kFanIn - 1) / kFanIn;
    const auto start = [&](uint64_t i) { return static_cast<uint32_t>(all.begin + all.size() * i / count); };
    std::vector<IndexRange> groups;
    for (uint64_t i = 0; i < count; ++i) groups.push_back({start(i), start(i + 1)});
    return groups;
  }

  // While the only counters are those of the groups.
  void plan_visits(uint32_t index) {
    Seat& seat = seats[index];
    const IndexRange own = counters[seat.counter].seats;
    const uint32_t column = index - own.begin;
    for (uint32_t i = 0; i < own.size(); ++i) seat.visits.push_back(own.begin + (column + i) % own.size());
    for (uint32_t row = 0; row < (index == 0 ? kFanIn : 1); ++row) {
      for (uint32_t i = 1; i < counter_count(); ++i) {
        const IndexRange group = counters[(seat.counter + i) % counter_count()].seats;
        if (row < group.size()) seat.visits.push_back(group.begin + (column + row) % group.size());
      }
    }
    std::stable_partition(seat.visits.begin(), seat.visits.end(),
                          [&](uint32_t other) { return seats[other].node == seat.node; });
  }
};

// One loop, cut into a contiguous share for each of the first `width` seats. If it is too short for that, the
// shares are spread evenly over them, so a given fraction of any loop falls to the same node.
//
// Shares and pieces are measured in ticks. A tick is one index unless a share would have over kMostTicks.
class Cut {
 public:
  static constexpr uint32_t kMostTicks = UINT16_MAX;

  // Whether a loop is worth more than the caller's thread. Only such a loop can be cut.
  static bool is_shared(const aprh_loop& loop, uint32_t team_size) {
    return team_size > 1 && loop.count / loop.least > 1;
  }

  Cut(const Seating& seating, uint32_t width, const aprh_loop& loop)
      : seating_(seating),
        loop_(loop),
        width_(width),
        share_count_(std::min(width, loop.count / loop.least)),
        tick_count_(loop.count),
        least_(loop.least),
        most_(loop.most) {
    if (loop.count <= uint64_t{kMostTicks} * share_count_) return;
    tick_ = (loop.count - 1) / (uint64_t{kMostTicks} * share_count_) + 1;
    tick_count_ = (loop.count - 1) / tick_ + 1;
    least_ = (least_ - 1) / tick_ + 1;
    most_ = (most_ - 1) / tick_ + 1;
  }

  // The shares of some seats, or of one. A thread touches no line of a seat whose share is empty.
  IndexRange share(IndexRange seats) const { return {start(seats.begin), start(seats.end)}; }
  IndexRange share(uint32_t seat) const { return share({seat, seat + 1}); }

  // A thread that the loop is too short for stands by. It goes its round only if the loop outlasts a short
  // wait, since the owner of a share may be asleep or descheduled.
  bool stands_by(uint32_t seat) const { return seat < width_ && share(seat).size() == 0; }
  // A thread that joined the team since the loop was cut goes the way of an earlier one.
  std::span<const uint32_t> round_of(uint32_t seat) const { return seating_.seats[seat % width_].visits; }
  // Those that a thread makes at once.
  std::span<const uint32_t> visits(uint32_t seat) const {
    return stands_by(seat) ? std::span<const uint32_t>() : round_of(seat);
  }

  // What `thread` takes out of `left`, the rest of the share of `seat`, which has `share_size` ticks in all.
  // It takes up to half, so that the last pieces are small: the owner from the front, others from the back.
  // Another node's memory is slower, so a helper takes from there only if the owner is not yet half way.
  IndexRange take(uint32_t thread, uint32_t seat, uint32_t share_size, IndexRange& left) const {
    const bool is_far = thread != 0 && seating_.seats[thread].node != seating_.seats[seat].node;
    if (left.size() == 0 || (is_far && left.size() * 2 <= share_size)) return {};
    const uint32_t count =
        std::min({std::max(left.size() / 2 / least_ * least_, least_), most_, left.size()});
    if (thread == seat) {
      left.begin += count;
      return {left.begin - count, left.begin};
    }
    left.end -= count;
    return {left.end, left.end + count};
  }

  // Calls body(begin, end) for the indexes of a piece.
  template <class Body>
  void for_each_call(IndexRange piece, Body body) const {
    const uint32_t end = std::min<uint64_t>(uint64_t{piece.end} * tick_, loop_.count);
    for (uint32_t next = piece.begin * tick_; next < end;) {
      const IndexRange call = in_bands(next, std::min(end - next, loop_.most));
      body(call.begin, call.end);
      next += call.size();
    }
  }

 private:
  uint32_t start(uint64_t seat) const {
    if (seat == 0) return 0;
    if (seat >= width_) return tick_count_;
    const uint64_t shares_before =
        share_count_ == width_ ? seat : (seat * share_count_ + width_ - 1) / width_;
    return tick_count_ * shares_before / share_count_;
  }

  // With a period, a node's stretch of the loop stands for its band of one period after another. Gives the
  // indexes of up to `most` positions, as far as they are contiguous.
  IndexRange in_bands(uint32_t position, uint32_t most) const {
    if (loop_.period == 0 || seating_.nodes.size() == 1) return {position, position + most};
    const uint32_t rounds = loop_.count / loop_.period;
    size_t node = 0;
    while (position >= seating_.band(node, loop_.period).end * rounds) ++node;
    const IndexRange band = seating_.band(node, loop_.period);
    const uint32_t offset = position - band.begin * rounds;
    const uint32_t begin = offset / band.size() * loop_.period + band.begin + offset % band.size();
    return {begin, begin + std::min(most, band.size() - offset % band.size())};
  }

  const Seating& seating_;
  aprh_loop loop_;
  uint32_t width_;
  uint32_t share_count_;
  uint32_t tick_ = 1;  // In indexes. The rest are in ticks.
  uint32_t tick_count_;
  uint32_t least_;
  uint32_t most_;
};

}  // namespace aprhost::core
