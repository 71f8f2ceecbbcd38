// What /metrics reports, in Prometheus's text format.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include "libs/runtime/runner.hpp"

namespace aprhost::server {

// Thread-safe.
class Metrics {
 public:
  // `route` is one of a fixed few, never a client's text.
  void count_response(std::string_view route, unsigned status);
  void count_prompt(size_t token_count, size_t cached_count);
  void count_token();
  // `finish` is "stop", "length", "tool_calls", "cancelled" or "error".
  void count_reply(std::string_view finish);
  void count_swap();
  void time_first_token(double seconds);
  void time_request(double seconds);

  std::string render(const runtime::Runner& runner, size_t requests_in_progress) const;

 private:
  struct Histogram {
    static constexpr std::array kBounds = {0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0};

    void add(double seconds);
    std::string render(std::string_view name, std::string_view help) const;

    std::array<uint64_t, kBounds.size()> at_most{};
    uint64_t count = 0;
    double sum = 0;
  };

  mutable std::mutex mutex_;
  std::map<std::string, uint64_t> responses_;  // By their labels.
  std::map<std::string, uint64_t, std::less<>> replies_ = {
      {"stop", 0}, {"length", 0}, {"tool_calls", 0}, {"cancelled", 0}, {"error", 0}};
  uint64_t prompt_tokens_ = 0;
  uint64_t cached_tokens_ = 0;
  uint64_t generated_tokens_ = 0;
  uint64_t swaps_ = 0;
  Histogram first_token_;
  Histogram request_;
};

}  // namespace aprhost::server
