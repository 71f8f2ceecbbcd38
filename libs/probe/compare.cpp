// Each sketch on a backend, in batches of each size that has kernels of its own.
#include <algorithm>
#include <cmath>

#include "libs/probe/exercise.hpp"
#include "libs/probe/task.hpp"
#include "libs/probe/weights.hpp"

namespace aprhost::probe {
namespace {

// The last batch has copies of the first text: more than 256 rows, or more than 512 if the backend likes
// those.
constexpr uint32_t kCopyRows = 65;
constexpr uint32_t kUsualRows = 4 * kCopyRows;
constexpr uint32_t kMostRows = (Exercise::kSequences - 1) * kCopyRows;

struct Step {
  std::vector<Exercise::Part> parts;
  uint32_t top_count = 0;
};

std::vector<Step> steps_within(uint32_t max_rows) {
  std::vector<Step> steps = {
      {{{0, 0, 66}}},
      {{{0, 66, 1}}},
      {{{0, 67, 1}}},  // A backend may replay what it has recorded.
      {{{0, 68, 1}}, 1},
      {{{0, 69, 1}, {1, 0, 1}}, 40},
      {{{0, 70, 1}, {1, 1, 5}}},
      {{{1, 6, 2}, {2, 0, 19}}},
      {{{2, 19, 53, 1}}},
      {{{0, 0, kCopyRows}}},
  };
  for (uint32_t copy = 1; copy < max_rows / kCopyRows; ++copy)
    steps.back().parts.push_back({Exercise::kShortSequence + copy, 0, kCopyRows});
  return steps;
}

std::string percent(double share) { return sdk::concat(std::round(share * 1000) / 10, '%'); }

// `program` is replaced only once the next one exists, so that the device stays open.
Verdict compare_one(const core::Registry& registry, const Task& task, const Sketch& sketch,
                    const Progress& progress, std::unique_ptr<core::Program>& program) {
  const sdk::Graph graph = with_weights(sketch);
  Exercise exercise(graph, task.thread_count);
  aprh_limits limits = exercise.limits();
  limits.reproducible = task.reproducible;
  if (task.maps_weights) limits.weights = APRH_WEIGHTS_MAPPED;
  limits.max_rows = limits.max_outputs = kUsualRows;
  progress("opening its device and compiling " + describe(sketch));
  if (core::memory_cost(registry, task.backend, graph, limits).preferred_rows >= kMostRows)
    limits.max_rows = limits.max_outputs = kMostRows;
  program = std::make_unique<core::Program>(registry, task.backend, graph, limits);

  double largest = 0;
  for (const Step& step : steps_within(limits.max_rows)) {
    uint32_t rows = 0;
    for (const Exercise::Part& part : step.parts) rows += part.count;
    const std::string what = sdk::concat(rows, rows == 1 ? " row of " : " rows of ", describe(sketch));
    progress("computing " + what);
    Exercise::Error error;
    try {
      error = exercise.step(*program, step.parts, step.top_count);
    } catch (const sdk::Error& fault) {
      if (fault.status() != sdk::Status::kInferenceFailed) throw;
      return {Verdict::Kind::kBroke, sdk::concat("it could not compute ", what, ": ", fault.what())};
    }
    largest = std::max(largest, error.size);
    if (error.size <= error.allowed) continue;
    return {
        Verdict::Kind::kFailed,
        sdk::concat("it computes ", what, " wrongly: its ", step.top_count != 0 ? "best tokens " : "logits ",
                    std::isinf(error.size)
                        ? "are not valid"
                        : sdk::concat("differ from those of reference by ", percent(error.size),
                                      ", and rounding explains ", percent(error.allowed), " at most"))};
  }
  return {.reason = "off by " + percent(largest)};
}

}  // namespace

Verdict compare(const core::Registry& registry, const Task& task, const Progress& progress) {
  Verdict all;
  std::optional<Verdict> refusal;  // Another sketch may yet show a fault.
  std::unique_ptr<core::Program> program;
  for (const Sketch& sketch : task.sketches) {
    Verdict one;
    try {
      one = compare_one(registry, task, sketch, progress, program);
    } catch (const sdk::Error& error) {
      if (error.status() != sdk::Status::kCannotLoad) throw;
      refusal = {Verdict::Kind::kRefused,
                 sdk::concat("it refused ", describe(sketch), " (", error.what(), ")")};
      continue;
    }
    if (one.kind != Verdict::Kind::kPassed) return one;
    all.reason += sdk::concat(all.reason.empty() ? "" : "; ", describe(sketch), ": ", one.reason);
  }
  progress("closing its device");
  return refusal.value_or(all);
}

}  // namespace aprhost::probe
