// The thread that steps the engine. Other threads' wishes take effect between two steps.
#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "libs/engine/engine.hpp"

namespace aprhost::server {

// Thread-safe. The callbacks of requests run on its thread, and may call all but `swap` and the destructor.
class Scheduler {
 public:
  using GroupId = uint64_t;
  using Compile = std::function<std::unique_ptr<core::Program>(const core::Program& current)>;

  struct Status {
    std::string backend;
    std::string device;
    engine::Load load;
    std::string last_error;  // Of any request.
    // Why the engine cannot go on. Every request, also a later one, gets this error.
    std::optional<sdk::Error> failure;

    // One failed step may be the fault of its batch, so an idle scheduler follows it with a step of its own.
    // It repeats that until one succeeds, since a server that is out of use gets no request that could.
    bool backend_is_failing() const { return load.failed_steps > 1; }
  };

  Scheduler(std::unique_ptr<engine::Engine> engine, std::function<void()> on_failure);
  // Requests that have not ended by the end of the current step are dropped without a word.
  ~Scheduler();

  // Each request needs `on_finish` and `on_error`, and exactly one of them is called.
  GroupId submit(std::vector<engine::Request> requests);
  // Does nothing to those that have ended.
  void cancel(GroupId group);

  // Runs `compile` on the calling thread while the old program keeps stepping, and returns once the new one
  // has taken over. If this throws, the old one keeps running. Swaps take turns.
  engine::SwapReport swap(const Compile& compile);

  // As of the last step.
  Status status() const;

 private:
  using Key = std::pair<GroupId, size_t>;  // The second is the place in the group.

  static constexpr GroupId kProbeGroup = 0;

  struct Unfinished {
    engine::Engine::RequestId id;
    std::function<void(const sdk::Error& error)> on_error;
  };

  void post(std::function<void()> command);
  void run();
  void probe();
  void start(Key key, engine::Request request);
  void end_with_error(Key key, const sdk::Error& error);
  void fail(const std::exception& error);
  void publish();

  // Of the scheduler's thread.
  const std::unique_ptr<engine::Engine> engine_;
  const std::function<void()> on_failure_;
  std::map<Key, Unfinished> unfinished_;
  std::optional<sdk::Error> failure_;

  mutable std::mutex mutex_;  // For the next five.
  std::condition_variable posted_;
  std::vector<std::function<void()>> commands_;
  GroupId next_group_ = kProbeGroup + 1;
  Status status_{};
  bool stopping_ = false;

  std::mutex swap_mutex_;
  std::thread thread_;
};

}  // namespace aprhost::server
