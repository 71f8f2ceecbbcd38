#include "plugins/backends/cuda/products/race.hpp"

#include <algorithm>

#include "aprhost/sdk/cache_file.hpp"
#include "aprhost/sdk/log.hpp"
#include "plugins/backends/cuda/runtime.hpp"

namespace aprhost::cuda {
namespace {

// After a first heat of single runs, each of the others lasts about this long. A racer's best counts, since
// other work on the card can only slow it.
constexpr uint32_t kLongerHeats = 2;
constexpr float kHeatMicroseconds = 200;
constexpr float kLongestBurst = 16;
// Within this, noise would decide, and the results of a machine that cannot remember would vary.
constexpr float kClearLead = 0.96F;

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

std::vector<float> times_of(Queue& queue, std::span<const Racer> racers) {
  std::vector<float> times;
  uint32_t turn = 0;
  for (const Racer& racer : racers) times.push_back(microseconds_of(queue, racer, 1, turn));
  for (uint32_t heat = 0; heat < kLongerHeats; ++heat) {
    const float hopeless = 2 * std::ranges::min(times) + kHeatMicroseconds;
    for (size_t i = 0; i < racers.size(); ++i) {
      if (times[i] > hopeless) continue;
      const auto burst = static_cast<uint32_t>(std::clamp(kHeatMicroseconds / times[i], 1.0F, kLongestBurst));
      times[i] = std::min(times[i], microseconds_of(queue, racers[i], burst, turn));
    }
  }
  return times;
}

}  // namespace

size_t race(Queue& queue, const std::string& device, const std::string& work, std::span<const Racer> racers) {
  std::vector<std::string> names(racers.size());
  std::ranges::transform(racers, names.begin(), &Racer::name);
  const sdk::CacheFile file("cuda", sdk::concat(device, '\n', work, '\n', sdk::join(names)));
  if (const auto known = std::ranges::find(names, file.read().value_or("")); known != names.end()) {
    sdk::debug("cuda: ", *known, " is remembered for ", work);
    return known - names.begin();
  }
  const std::vector<float> times = times_of(queue, racers);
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
