#include "aprhost/sdk/backend.hpp"

#include <algorithm>
#include <cmath>

namespace aprhost::sdk {
namespace {

bool better(const aprh_candidate& a, const aprh_candidate& b) {
  if (std::isnan(a.logit) != std::isnan(b.logit)) return std::isnan(a.logit);
  return a.logit > b.logit || (!(a.logit < b.logit) && a.token < b.token);
}

}  // namespace

uint32_t place_count(const aprh_limits& limits, CacheKind kind) {
  if (kind == CacheKind::kState) return limits.state_count;
  return kind == CacheKind::kWindowPage ? limits.window_page_count : limits.page_count;
}

void Program::read_cache(CacheKind, uint32_t, uint32_t, float*) {
  fail(Status::kFailed, "it cannot hand out its cache");
}

void Program::write_cache(CacheKind, uint32_t, uint32_t, const float*) {
  fail(Status::kFailed, "it cannot take in a cache");
}

void append(aprh_device_sink* sink, std::span<const Device> devices) {
  for (const Device& device : devices) {
    const aprh_device abi = {
        sizeof abi,          device.kind,           to_abi(device.name), to_abi(device.description),
        device.memory_bytes, to_abi(device.driver), device.flags};
    sink->append(sink->context, &abi);
  }
}

void select_top(std::span<const float> logits, std::span<aprh_candidate> top) {
  const auto candidate = [&](size_t i) { return aprh_candidate{static_cast<int32_t>(i), logits[i]}; };
  for (size_t i = 0; i < top.size(); ++i) top[i] = candidate(i);
  std::ranges::make_heap(top, better);  // The worst is in front.
  for (size_t i = top.size(); i < logits.size(); ++i) {
    if (logits[i] <= top.front().logit || !better(candidate(i), top.front())) continue;
    std::ranges::pop_heap(top, better);
    top.back() = candidate(i);
    std::ranges::push_heap(top, better);
  }
  std::ranges::sort_heap(top, better);
}

}  // namespace aprhost::sdk
