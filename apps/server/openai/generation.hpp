// Carries out a task, and sends its response.
#pragma once

#include <chrono>
#include <memory>

#include "apps/server/http/gate.hpp"
#include "apps/server/http/http.hpp"
#include "apps/server/metrics.hpp"
#include "apps/server/openai/task.hpp"

namespace aprhost::server {

// A request that has been accepted.
struct Call {
  std::shared_ptr<Exchange> exchange;
  Gate::Pass pass;
  std::string client;  // From Access::identify.
  std::chrono::steady_clock::time_point arrived = std::chrono::steady_clock::now();
  Gate::Pass room;  // For the memory of its response, if that is large.

  void leave_gates() { pass = room = nullptr; }
  void respond(HttpResponse response) {
    leave_gates();
    exchange->respond(std::move(response));
  }
};

// Returns at once; the rest happens on the engine's thread, which `model` and `metrics` outlive. If the
// client leaves, the task is cancelled. If it is streamed, the call's exchange must expect that.
void generate(Task task, Call call, ServedModel& model, Metrics& metrics);

}  // namespace aprhost::server
