// How the panels of a product are shared among the threads.
#pragma once

#include "plugins/backends/cpu/operation.hpp"

namespace aprhost::cpu {

// A loop through all the panels, for one block of rows after another.
class PanelLoop {
 public:
  // `panels` is what the kernels like to take at once. They get less if threads would be idle otherwise.
  PanelLoop(size_t block_count, size_t panel_count, Grain panels, bool is_one_row, size_t thread_count)
      : block_count_(block_count), panel_count_(panel_count) {
    const size_t fair = divide_up(block_count * panel_count, thread_count);
    // With several rows, a lone panel can take as long as a pair.
    const size_t tile = is_one_row ? 1 : 2;
    const bool is_one_each = fair <= panels.least;
    unit_ = is_one_each && fair > 1 ? round_up(fair, tile) : std::min(fair, tile);
    grain_ = is_one_each ? Grain{} : Grain{divide_up(panels.least, unit_), panels.most / unit_};
    grain_.period = divide_up(panel_count, unit_);
    longest_ = divide_up(block_count * grain_.period, thread_count) * round_up(unit_, tile);
  }

  // The panels of the thread that has the most.
  size_t longest() const { return longest_; }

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
  size_t block_count_;
  size_t panel_count_;
  size_t unit_;  // The panels in an index.
  Grain grain_;
  size_t longest_;
};

}  // namespace aprhost::cpu
