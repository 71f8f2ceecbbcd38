#include "libs/probe/task.hpp"

#include "core/backend.hpp"

namespace aprhost::probe {
namespace {

Verdict list(const core::Registry& registry, const Task& task, const Progress& progress) {
  progress("listing its devices");
  try {
    core::list_devices(core::find_backend(registry, task.backend));
  } catch (const sdk::Error& error) {
    return {.reason = error.what()};  // It is safe to ask, and another time there may be a device.
  }
  return {};
}

}  // namespace

Verdict perform(const core::Registry& registry, const Task& task, const Progress& progress) {
  try {
    if (task.kind == Task::Kind::kList) return list(registry, task, progress);
    return task.kind == Task::Kind::kRace ? race(registry, task, progress)
                                          : compare(registry, task, progress);
  } catch (const sdk::Error& error) {
    return {Verdict::Kind::kUnavailable, error.what()};
  } catch (const std::bad_alloc&) {
    return {Verdict::Kind::kUnavailable,
            sdk::concat("there is no memory to probe backend '", task.backend, "'")};
  }
}

}  // namespace aprhost::probe
