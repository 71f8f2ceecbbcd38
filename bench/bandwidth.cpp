// Prints how many bytes a second THREADS threads can read from memory, with the best of several access
// patterns.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>

#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/threads.hpp"
#include "plugins/backends/cpu/memory.hpp"

namespace aprhost {
namespace {

constexpr size_t kBytes = size_t{1} << 30;  // Far more than any cache holds.
constexpr size_t kLineWords = 8;
constexpr size_t kPasses = 3;

// Processors differ in which is best.
struct Way {
  size_t streams;
  size_t ahead_bytes;
};
constexpr Way kWays[] = {{1, 1024}, {2, 1024},  {4, 1024}, {8, 1024},
                         {1, 8192}, {1, 16384}, {2, 4096}, {4, 2048}};

// One word brings in its whole line, so the width of the vectors does not matter.
uint64_t read_lines(const uint64_t* words, size_t count, size_t streams, size_t ahead_bytes) {
  const size_t stream_words = (count / streams / kLineWords - 17) * kLineWords;  // Staggered in the cache.
  uint64_t sum = 0;
  for (size_t i = 0; i < stream_words; i += kLineWords) {
    for (size_t stream = 0; stream < streams; ++stream) {
      const uint64_t* line = words + stream * stream_words + i;
      __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(line) + ahead_bytes));
      sum += *line;
    }
  }
  return sum;
}

double bytes_per_second(unsigned thread_count) {
  const cpu::Memory memory(kBytes, "the measurement");
  const size_t share = kBytes / sizeof(uint64_t) / thread_count;
  sdk::parallel_for(thread_count, thread_count,
                    [&](uint64_t i) { std::fill_n(memory.at<uint64_t>(i * share), share, i + 1); });
  double best = 0;
  for (const Way way : kWays) {
    double seconds[kPasses];
    for (double& pass : seconds) {
      const auto start = std::chrono::steady_clock::now();
      sdk::parallel_for(thread_count, thread_count, [&](uint64_t i) {
        asm volatile(""
                     :
                     : "r"(read_lines(memory.at<uint64_t>(i * share), share, way.streams, way.ahead_bytes)));
      });
      pass = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    }
    std::ranges::sort(seconds);
    std::fprintf(stderr, "%zu streams a thread, fetched %zu bytes ahead: %.1f GB/s\n", way.streams,
                 way.ahead_bytes, kBytes / seconds[kPasses / 2] / 1e9);
    best = std::max(best, kBytes / seconds[kPasses / 2]);
  }
  return best;
}

}  // namespace
}  // namespace aprhost

int main(int argc, char** argv) try {
  const int thread_count = argc == 2 ? std::atoi(argv[1]) : 0;
  if (thread_count < 1 || thread_count > 4096)
    aprhost::sdk::fail(aprhost::sdk::Status::kBadArgument, "usage: memory_bandwidth THREADS");
  std::printf("%.0f\n", aprhost::bytes_per_second(thread_count));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
