#include "apps/server/metrics.hpp"

#include <unistd.h>

#include <fstream>

namespace aprhost::server {
namespace {

using sdk::concat;

std::string family(std::string_view name, std::string_view type, std::string_view help) {
  return concat("# HELP ", name, ' ', help, "\n# TYPE ", name, ' ', type, '\n');
}

std::string single(std::string_view name, uint64_t value, std::string_view help) {
  return concat(family(name, name.ends_with("_total") ? "counter" : "gauge", help), name, ' ', value, '\n');
}

uint64_t resident_bytes() {
  uint64_t mapped_pages = 0;
  uint64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  return resident_pages * ::sysconf(_SC_PAGESIZE);
}

}  // namespace

void Metrics::Histogram::add(double seconds) {
  for (size_t i = 0; i < kBounds.size(); ++i) at_most[i] += seconds <= kBounds[i] ? 1 : 0;
  ++count;
  sum += seconds;
}

std::string Metrics::Histogram::render(std::string_view name, std::string_view help) const {
  std::string text = family(name, "histogram", help);
  for (size_t i = 0; i < kBounds.size(); ++i) {
    text += concat(name, "_bucket{le=\"", kBounds[i], "\"} ", at_most[i], '\n');
  }
  return concat(text, name, "_bucket{le=\"+Inf\"} ", count, '\n', name, "_sum ", std::to_string(sum), '\n',
                name, "_count ", count, '\n');
}

void Metrics::count_response(std::string_view route, unsigned status) {
  const std::lock_guard lock(mutex_);
  ++responses_[concat("path=\"", route, "\",status=\"", status, '"')];
}

void Metrics::count_prompt(size_t token_count, size_t cached_count) {
  const std::lock_guard lock(mutex_);
  prompt_tokens_ += token_count;
  cached_tokens_ += cached_count;
}

void Metrics::count_token() {
  const std::lock_guard lock(mutex_);
  ++generated_tokens_;
}

void Metrics::count_reply(std::string_view finish) {
  const std::lock_guard lock(mutex_);
  ++replies_[std::string(finish)];
}

void Metrics::count_swap() {
  const std::lock_guard lock(mutex_);
  ++swaps_;
}

void Metrics::time_first_token(double seconds) {
  const std::lock_guard lock(mutex_);
  first_token_.add(seconds);
}

void Metrics::time_request(double seconds) {
  const std::lock_guard lock(mutex_);
  request_.add(seconds);
}

std::string Metrics::render(const runtime::Runner& runner, size_t requests_in_progress) const {
  const runtime::Scheduler::Status status = runner.status();
  const engine::Load& load = status.load;
  std::string text = concat(
      family("aprhost_backend_info", "gauge", "The backend in use."), "aprhost_backend_info{backend=\"",
      status.backend, "\"} 1\n",
      single("aprhost_requests_in_progress", requests_in_progress,
             "Accepted requests for text, queued or running."),
      single("aprhost_sequences_running", load.running_requests, "Replies in the batch."),
      single("aprhost_sequences_waiting", load.waiting_requests,
             "Replies that wait for a place in the batch."),
      single("aprhost_context_tokens", runner.context_tokens(), "The longest prompt and reply together."),
      single("aprhost_cache_bytes", load.cache_bytes, "The budget of the key/value cache."),
      single("aprhost_cache_bytes_held", load.held_bytes, "Bytes of it in use, or kept for later prompts."),
      single("aprhost_preemptions_total", load.preemption_count, "Replies that were paused to make room."),
      single("aprhost_cache_pages", load.page_count, "Pages of the key/value cache."),
      single("aprhost_cache_pages_in_use", load.running_pages,
             "Pages of running replies, once for each holder."),
      single("aprhost_cache_pages_held", load.held_pages, "Pages in use, or kept for later prompts."),
      single("process_resident_memory_bytes", resident_bytes(), "Resident memory."));

  const std::lock_guard lock(mutex_);
  text += family("aprhost_responses_total", "counter", "HTTP responses.");
  for (const auto& [labels, count] : responses_) {
    text += concat("aprhost_responses_total{", labels, "} ", count, '\n');
  }
  text += family("aprhost_replies_total", "counter", "Replies that have ended, one for each choice.");
  for (const auto& [finish, count] : replies_) {
    text += concat("aprhost_replies_total{finish=\"", finish, "\"} ", count, '\n');
  }
  return concat(
      text, single("aprhost_prompt_tokens_total", prompt_tokens_, "Prompt tokens of completed requests."),
      single("aprhost_cached_prompt_tokens_total", cached_tokens_, "Those of them that were in the cache."),
      single("aprhost_generated_tokens_total", generated_tokens_, "Generated tokens."),
      single("aprhost_backend_swaps_total", swaps_, "Swaps that succeeded."),
      first_token_.render("aprhost_first_token_seconds", "From a request's arrival to its first token."),
      request_.render("aprhost_request_seconds", "From a request's arrival to its completion."));
}

}  // namespace aprhost::server
