// What each thread's scratch holds, so that a thread fills it once for all its calls of one loop.
#pragma once

#include <vector>

#include "plugins/backends/cpu/layout.hpp"

namespace aprhost::cpu {

class ScratchTags {
 public:
  explicit ScratchTags(unsigned thread_count) : tags_(thread_count) {}

  // Before a loop.
  void clear() { ++loop_; }
  // Notes that the thread's scratch is to hold `contents`, and returns whether it held something else.
  bool replace(unsigned thread, size_t contents) {
    Tag& tag = tags_[thread];
    if (tag.loop == loop_ && tag.contents == contents) return false;
    tag = {loop_, contents};
    return true;
  }

 private:
  struct alignas(2 * kLineBytes) Tag {  // Processors fetch lines in pairs.
    uint64_t loop = 0;
    size_t contents = 0;
  };

  uint64_t loop_ = 0;
  std::vector<Tag> tags_;
};

}  // namespace aprhost::cpu
