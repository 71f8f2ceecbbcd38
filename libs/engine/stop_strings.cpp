#include "libs/engine/stop_strings.hpp"

#include <algorithm>
#include <utility>

#include "aprhost/sdk/error.hpp"

namespace aprhost::engine {

StopStrings::StopStrings(std::vector<std::string> stops) : stops_(std::move(stops)) {
  if (std::ranges::count(stops_, "") != 0)
    sdk::fail(sdk::Status::kBadArgument, "a stop string cannot be empty");
}

std::string StopStrings::push(std::string_view text) {
  if (stopped_) return {};
  held_ += text;

  size_t first_stop = std::string::npos;
  for (const std::string& stop : stops_) first_stop = std::min(first_stop, held_.find(stop));
  if (first_stop != std::string::npos) {
    stopped_ = true;
    held_.resize(first_stop);
    return finish();
  }

  const auto may_begin_a_stop = [&](std::string_view tail) {
    return std::ranges::any_of(stops_, [&](const std::string& stop) { return stop.starts_with(tail); });
  };
  size_t safe = 0;
  while (safe < held_.size() && !may_begin_a_stop(std::string_view(held_).substr(safe))) ++safe;
  std::string shown = held_.substr(0, safe);
  held_.erase(0, safe);
  return shown;
}

std::string StopStrings::finish() { return std::exchange(held_, {}); }

}  // namespace aprhost::engine
