// Lets many threads use one engine. They take turns to step it, and their wishes take effect between two
// steps.
#pragma once

#include <atomic>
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

namespace aprhost::runtime {

// Thread-safe. The callbacks of requests run on the thread whose turn it is, and may call all but `advance`,
// `swap` and the destructor.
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

    // One failed step may be the fault of its batch, so the background thread, when idle, follows it with a
    // step of its own. It repeats that until one succeeds, since a server that is out of use gets no request
    // that could.
    bool backend_is_failing() const { return load.failed_steps > 1; }
  };

  explicit Scheduler(std::unique_ptr<engine::Engine> engine);
  // Requests that have not ended by the end of the current step are dropped without a word.
  ~Scheduler();

  // Gives the program back. No other thread may be using the scheduler.
  std::unique_ptr<core::Program> release() && { return std::move(*engine_).release(); }

  GroupId new_group() { return next_group_++; }
  // Each request needs `on_finish` and `on_error`, and exactly one of them is called.
  void submit(GroupId group, std::vector<engine::Request> requests);
  // For a callback of the group. A `cancel` that has come during the step ends this request too.
  void follow_up(GroupId group, engine::Request request);
  // Does nothing to those that have ended.
  void cancel(GroupId group);

  // Runs one step, or waits for the one that another thread is running.
  void advance() { take_turn(true); }
  // Starts a thread that steps whenever there is work. Call it at most once, before any request.
  void run_in_background(std::function<void()> on_failure);

  // Runs `compile` on the calling thread while the old program keeps stepping, and returns once the new one
  // has taken over. If this throws, the old one keeps running. Swaps take turns. `name` is for the log.
  engine::SwapReport swap(std::string_view name, const Compile& compile,
                          engine::Transfer transfer = engine::Transfer::kMove);

  // As of the last step.
  Status status() const;

 private:
  using Key = std::pair<GroupId, size_t>;  // The second counts the requests of all groups.

  static constexpr GroupId kProbeGroup = 0;

  struct Unfinished {
    engine::Engine::RequestId id;
    std::function<void(const sdk::Error& error)> on_error;
  };

  void post(std::function<void()> command);
  void take_turn(bool steps);
  void run();
  void probe();
  void start(GroupId group, engine::Request request);
  void end_with_error(Key key, const sdk::Error& error);
  void fail(const std::exception& error);
  void publish();

  // Of the thread whose turn it is.
  const std::unique_ptr<engine::Engine> engine_;
  std::function<void()> on_failure_;
  std::map<Key, Unfinished> unfinished_;
  size_t started_count_ = 0;
  std::optional<sdk::Error> failure_;

  mutable std::mutex mutex_;         // For the rest of this block.
  std::condition_variable changed_;  // A command has come, or a turn has ended.
  std::vector<std::function<void()>> commands_;
  Status status_{};
  bool is_in_turn_ = false;
  uint64_t turn_count_ = 0;
  bool has_unfinished_ = false;
  bool stopping_ = false;

  std::atomic<GroupId> next_group_ = kProbeGroup + 1;
  std::mutex swap_mutex_;
  std::thread thread_;
};

}  // namespace aprhost::runtime
