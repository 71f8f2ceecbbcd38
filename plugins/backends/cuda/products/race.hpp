// Times several ways to do one piece of work on the user's card, once, and remembers the fastest.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "plugins/backends/cuda/kernels/kernels.hpp"

namespace aprhost::cuda {

struct Racer {
  std::string name;
  // Queues the work. `turn` counts the calls, so that it can take other data than the L2 cache has.
  std::function<void(Queue& queue, uint32_t turn)> run;
};

// The index of the winner, which is the first unless another is clearly faster. It is read from the user's
// cache folder if it is there, under `device`, `work` and the names. Otherwise this runs each a few times and
// waits for them, so the stream must not be recording.
size_t race(Queue& queue, const std::string& device, const std::string& work, std::span<const Racer> racers);

}  // namespace aprhost::cuda
