// Where the device's time goes, for APRHOST_VULKAN_PROFILE.
#pragma once

#include <map>
#include <string>

#include "plugins/backends/vulkan/device.hpp"

namespace aprhost::vulkan {

// Sums the times of a program's steps, and logs them when it dies.
class Profile {
 public:
  Profile() = default;
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;
  ~Profile();

  void add_step(uint32_t row_count) { ++tables_[row_count].step_count; }
  void add(uint32_t row_count, const std::string& what, double microseconds);

 private:
  struct Line {
    std::string what;
    uint64_t count = 0;
    double microseconds = 0;
  };
  struct Table {
    uint64_t step_count = 0;
    std::vector<Line> lines;  // In the order in which they first ran.
  };

  std::map<uint32_t, Table> tables_;  // By the rows of a step.
};

// Timestamps in one recording of commands. Those between two barriers run together, so they are timed as one.
class Stopwatch {
 public:
  Stopwatch(Device& device, Profile& profile, uint32_t row_count, VkCommandBuffer commands);

  // Names a command of the current lap.
  void note(std::string_view what);
  // Ends the lap, unless it is empty.
  void lap(VkCommandBuffer commands);
  // After each run.
  void report() const;

 private:
  void stamp(VkCommandBuffer commands);

  Device& device_;
  Profile& profile_;
  uint32_t row_count_;
  std::vector<Owned<VkQueryPool>> pools_;
  uint32_t stamp_count_ = 0;
  std::vector<std::string> laps_;
  std::string current_;
};

}  // namespace aprhost::vulkan
