// A line of --batch-jsonl: an OpenAI-style request, which may have `prompt`, `system` and `task_id` too.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "apps/cli/command.hpp"
#include "libs/runtime/model.hpp"
#include "libs/runtime/request.hpp"

namespace aprhost::app {

struct Task {
  std::string id;  // JSON, exactly as it was written.
  runtime::Request request;
};

class TaskReader {
 public:
  // Borrows `invocation`. What `flags` sets holds for each line that does not set it itself.
  TaskReader(const Invocation& invocation, runtime::Model model, runtime::Request flags);

  // `index` counts the tasks before this one.
  Task read(std::string_view line, uint64_t index) const;

 private:
  const Invocation& invocation_;
  runtime::Model model_;
  runtime::Request flags_;
  bool uses_template_;
  std::optional<std::string> system_;
};

}  // namespace aprhost::app
