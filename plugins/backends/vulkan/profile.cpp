#include "plugins/backends/vulkan/profile.hpp"

#include <algorithm>
#include <iomanip>
#include <sstream>
#include <utility>

#include "aprhost/sdk/log.hpp"

namespace aprhost::vulkan {
namespace {

constexpr uint32_t kPoolStamps = 512;
constexpr size_t kMostLapCharacters = 200;

}  // namespace

Profile::~Profile() {
  for (const auto& [row_count, table] : tables_) {
    const auto steps = static_cast<double>(table.step_count);
    double total = 0;
    for (const Line& line : table.lines) total += line.microseconds;
    std::ostringstream text;
    text << std::fixed << std::setprecision(1) << "vulkan: " << table.step_count << " steps of " << row_count
         << " rows took " << total / steps << " us each\n  us a step    times  us each  commands";
    for (const Line& line : table.lines) {
      const auto count = static_cast<double>(line.count);
      text << '\n'
           << std::setw(11) << line.microseconds / steps << std::setw(9) << count / steps << std::setw(9)
           << line.microseconds / count << "  " << line.what;
    }
    sdk::inform(text.str());
  }
}

void Profile::add(uint32_t row_count, const std::string& what, double microseconds) {
  std::vector<Line>& lines = tables_[row_count].lines;
  auto line = std::ranges::find(lines, what, &Line::what);
  if (line == lines.end()) line = lines.insert(line, {what});
  ++line->count;
  line->microseconds += microseconds;
}

Stopwatch::Stopwatch(Device& device, Profile& profile, uint32_t row_count, VkCommandBuffer commands)
    : device_(device), profile_(profile), row_count_(row_count) {
  stamp(commands);
}

void Stopwatch::stamp(VkCommandBuffer commands) {
  if (stamp_count_ % kPoolStamps == 0) {
    pools_.push_back(device_.make(vk().CreateQueryPool, vk().DestroyQueryPool,
                                  {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                   .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                   .queryCount = kPoolStamps},
                                  "make timestamps"));
    vk().CmdResetQueryPool(commands, pools_.back().get(), 0, kPoolStamps);
  }
  vk().CmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, pools_.back().get(),
                         stamp_count_++ % kPoolStamps);
}

void Stopwatch::note(std::string_view what) {
  if (current_.size() < kMostLapCharacters) current_ += sdk::concat(current_.empty() ? "" : " + ", what);
}

void Stopwatch::lap(VkCommandBuffer commands) {
  if (current_.empty()) return;
  laps_.push_back(std::exchange(current_, {}));
  stamp(commands);
}

void Stopwatch::report() const {
  std::vector<uint64_t> ticks(stamp_count_);
  for (uint32_t first = 0; first < stamp_count_; first += kPoolStamps) {
    const uint32_t count = std::min(kPoolStamps, stamp_count_ - first);
    check(vk().GetQueryPoolResults(device_.handle(), pools_[first / kPoolStamps].get(), 0, count,
                                   count * sizeof(uint64_t), &ticks[first], sizeof(uint64_t),
                                   VK_QUERY_RESULT_64_BIT),
          "read timestamps");
  }
  profile_.add_step(row_count_);
  for (size_t i = 0; i < laps_.size(); ++i) {
    // A counter has at least 36 bits, and may wrap there.
    const uint64_t passed = (ticks[i + 1] - ticks[i]) % (uint64_t{1} << 36);
    profile_.add(row_count_, laps_[i], static_cast<double>(passed) * device_.limits().timestampPeriod / 1000);
  }
}

}  // namespace aprhost::vulkan
