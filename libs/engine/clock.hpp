// Where the engine reads the time. It decides when work is done, and never what comes of it.
#pragma once

#include <chrono>
#include <functional>

namespace aprhost::engine {

// Threads that time the masks of several replies call it at once.
using Clock = std::function<std::chrono::steady_clock::time_point()>;

template <class Work>
double seconds_of(const Clock& now, const Work& work) {
  const auto start = now();
  work();
  return std::chrono::duration<double>(now() - start).count();
}

}  // namespace aprhost::engine
