// A model on a backend, which answers any number of requests at once.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "libs/runtime/events.hpp"
#include "libs/runtime/plan.hpp"
#include "libs/runtime/scheduler.hpp"

namespace aprhost::runtime {

struct RunOptions {
  engine::BackendChoice backend;
  uint32_t sequence_count = 1;  // Replies that are generated at once. Further ones wait.
  uint64_t cache_bytes = 0;     // Zero for a budget that fits the memory that is there.
  // If the caller knows that no sequence will be longer, less memory is set aside.
  uint32_t most_tokens = UINT32_MAX;
  bool scores_prompts = false;  // Makes room to do that quickly.
  // "lookup", the name of a smaller model with the same tokenizer, or "off" or nothing.
  std::string draft;
  std::function<core::ModelFile(const std::string& name)> open_draft;
};

// Thread-safe. It has no thread of its own unless it is asked for one: callers take turns to step the engine.
class Runner {
 public:
  using Ticket = Scheduler::GroupId;

  // Compiles the model.
  Runner(const Model& model, const RunOptions& options);
  // On a program that `model` has compiled.
  Runner(Model model, std::unique_ptr<core::Program> program);
  // Gives the program back. No other thread may be using the runner.
  std::unique_ptr<core::Program> release() && { return std::move(scheduler_).release(); }

  const Model& model() const { return model_; }
  // The longest sequence: the model's context limit, unless the budget or `most_tokens` holds less. A swap
  // may change it.
  uint32_t context_tokens() const { return status().load.context_tokens; }
  Plan prepare(Request request) const {
    return runtime::prepare(model_, std::move(request), context_tokens());
  }

  // `sink` gets one event at a time, on whichever thread steps the engine. It must not throw or block, and
  // may call only `submit`, `cancel` and `status`.
  Ticket submit(Plan plan, Sink sink);
  // Ends the choices that have not ended, after the current step.
  void cancel(Ticket ticket) { scheduler_.cancel(ticket); }

  // Runs one step, or waits for the one that another thread is running.
  void advance() { scheduler_.advance(); }
  // From now on a thread of its own steps the engine. `on_failure` is called there if the engine breaks.
  void run_in_background(std::function<void()> on_failure) {
    scheduler_.run_in_background(std::move(on_failure));
  }

  // Moves the model and its cache between two steps, and logs that. If this throws, the old backend goes on.
  engine::SwapReport swap(const std::string& backend, engine::Transfer transfer = engine::Transfer::kMove);
  Scheduler::Status status() const { return scheduler_.status(); }

 private:
  struct Compiled {
    std::unique_ptr<engine::Engine> engine;
    std::optional<engine::Workload> workload;
  };

  static Compiled compile(const Model& model, const RunOptions& options);
  Runner(Model model, Compiled compiled);

  const Model model_;
  const std::optional<engine::Workload> workload_;  // Without it, a swap keeps the program's limits.
  Scheduler scheduler_;
};

}  // namespace aprhost::runtime
