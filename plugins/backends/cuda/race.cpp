#include "plugins/backends/cuda/race.hpp"

#include <algorithm>

#include "aprhost/sdk/cache_file.hpp"
#include "aprhost/sdk/log.hpp"
#include "plugins/backends/cuda/runtime.hpp"

namespace aprhost::cuda {
namespace {

// Each racer's best counts, since other work on the card can only slow it.
constexpr uint32_t kHeats = 2;
// Within this, noise would decide, and the results of a machine that cannot remember would vary.
constexpr float kClearLead = 0.97F;

using TimedEvent = Owned<CUevent_st, cudaEventDestroy>;

TimedEvent mark_time(Queue& queue) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreate(&event), "create an event");
  TimedEvent owner(event);
  check(cudaEventRecord(event, queue.stream), "record an event");
  queue.follows_kernel = false;
  return owner;
}

// The first run loads the kernels, and keeps the card busy while the others are queued.
float microseconds_of(Queue& queue, const Racer& racer, uint32_t burst, uint32_t& turn) {
  racer.run(queue, turn++);
  const TimedEvent start = mark_time(queue);
  for (uint32_t i = 0; i < burst; ++i) racer.run(queue, turn++);
  const TimedEvent end = mark_time(queue);
  check(cudaStreamSynchronize(queue.stream), "finish its work");
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, start.get(), end.get()), "read its clock");
  return 1000 * milliseconds / burst;
}

}  // namespace

size_t race(Queue& queue, const std::string& device, const std::string& work, std::span<const Racer> racers,
            uint32_t burst) {
  std::vector<std::string> names(racers.size());
  std::ranges::transform(racers, names.begin(), &Racer::name);
  const sdk::CacheFile file("cuda", sdk::concat(device, '\n', work, '\n', sdk::join(names)));
  if (const auto known = std::ranges::find(names, file.read().value_or("")); known != names.end()) {
    sdk::debug("cuda: ", *known, " is remembered for ", work);
    return known - names.begin();
  }
  std::vector<float> times(racers.size(), INFINITY);
  uint32_t turn = 0;
  for (uint32_t heat = 0; heat < kHeats; ++heat) {
    for (size_t i = 0; i < racers.size(); ++i)
      times[i] = std::min(times[i], microseconds_of(queue, racers[i], burst, turn));
  }
  size_t winner = 0;
  std::vector<std::string> results;
  for (size_t i = 0; i < racers.size(); ++i) {
    if (times[i] < kClearLead * times[winner]) winner = i;
    results.push_back(sdk::concat(names[i], ' ', std::lround(times[i]), " us"));
  }
  sdk::debug("cuda: ", names[winner], " wins for ", work, " (", sdk::join(results), ")");
  file.write(names[winner]);
  return winner;
}

}  // namespace aprhost::cuda
