// How the panels of a product are shared among the threads.
#pragma once

#include "plugins/backends/cpu/operations/operation.hpp"

namespace aprhost::cpu {

// Reading and decoding a panel takes about as long as multiplying it by this many rows.
constexpr size_t kDecodeRows = 8;

// A loop through all the panels, for one block of rows after another.
class PanelLoop {
 public:
  struct Shape {
    size_t block_count;
    size_t block_rows;  // The most.
    size_t panel_count;
    size_t panel_bytes;  // With those of a factor.
    Grain panels;        // What the kernels like to take at once. They get less if threads would be idle.
  };

  PanelLoop(const Shape& shape, size_t thread_count)
      : block_count_(shape.block_count), panel_count_(shape.panel_count) {
    const Grain panels = shape.panels;
    const size_t fair = divide_up(block_count_ * panel_count_, thread_count);
    // With several rows, a lone panel can take as long as a pair.
    const size_t tile = shape.block_rows == 1 ? 1 : 2;
    const size_t weight = shape.block_rows + kDecodeRows;
    const bool is_short =
        fair <= panels.most && fair * shape.panel_bytes * weight <= kShortBytes * (1 + kDecodeRows);
    is_one_each_ = fair <= panels.least || is_short;
    unit_ = is_one_each_ && fair > 1 ? round_up(fair, tile) : std::min(fair, tile);
    grain_ = is_one_each_ ? Grain{} : Grain{divide_up(panels.least, unit_), panels.most / unit_};
    grain_.period = divide_up(panel_count_, unit_);
    time_ = divide_up(block_count_ * grain_.period, thread_count) * round_up(unit_, tile) * weight +
            divide_up(block_count_, thread_count) * shape.block_rows * kFetchPanels;
  }

  // An estimate for the thread that has the most, in panels times rows.
  size_t time() const { return time_; }

  // Whether a thread is likely to get more than one piece.
  bool goes_on() const { return !is_one_each_; }

  // Calls body(block, first panel, panel count, thread).
  template <class Body>
  void run(const sdk::Team& team, const Body& body) const {
    const size_t period = grain_.period;
    team.run(block_count_ * period, grain_, [&](size_t begin, size_t end, unsigned thread) {
      for (size_t count = 0; begin < end; begin += count) {
        const size_t first = begin % period;
        count = std::min(end - begin, period - first);
        body(begin / period, first * unit_, std::min(count * unit_, panel_count_ - first * unit_), thread);
      }
    });
  }

 private:
  // Fetching a row of inputs from other cores takes about as long as multiplying it by this many panels.
  static constexpr size_t kFetchPanels = 2;
  // A share that takes as long as one row with this many bytes is done in one piece. Each piece starts with a
  // wait for memory, which costs more than sharing out the rest of so short a share could gain.
  static constexpr size_t kShortBytes = 320 << 10;

  size_t block_count_;
  size_t panel_count_;
  bool is_one_each_;
  size_t unit_;  // The panels in an index.
  Grain grain_;
  size_t time_;
};

}  // namespace aprhost::cpu
