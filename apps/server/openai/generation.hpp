// Carries out a task, and sends its response.
#pragma once

#include <chrono>
#include <memory>

#include "apps/server/http/gate.hpp"
#include "apps/server/http/http.hpp"
#include "apps/server/metrics.hpp"
#include "apps/server/openai/task.hpp"
#include "libs/runtime/scheduler.hpp"

namespace aprhost::server {

// A request that has been accepted.
struct Call {
  std::shared_ptr<Exchange> exchange;
  Gate::Pass pass;
  std::string client;  // From Access::identify.
  std::chrono::steady_clock::time_point arrived = std::chrono::steady_clock::now();

  void respond(HttpResponse response) {
    pass.reset();
    exchange->respond(std::move(response));
  }
};

// Returns at once; the rest happens on the scheduler's thread, which `model` and `metrics` outlive. If the
// client leaves, the task is cancelled.
void generate(Task task, Call call, const ServedModel& model, Scheduler& scheduler, Metrics& metrics);

}  // namespace aprhost::server
