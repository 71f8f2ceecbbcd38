// The work that may crash or hang, and so is done in a helper process.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/registry.hpp"
#include "libs/probe/sketch.hpp"

namespace aprhost::probe {

// The weights that a race multiplies with.
struct Course {
  std::string type;
  uint32_t width = 0;
  uint32_t layer_count = 0;
};

struct Task {
  enum class Kind {
    kList,     // Load the plugin and list its devices.
    kCompare,  // Run `sketches` on the backend and on `reference`.
    kRace,     // Time `course` on the backend and on `cpu`.
  };

  Kind kind = Kind::kList;
  std::string backend;  // An id, or "id:device".
  uint32_t thread_count = 0;
  bool reproducible = false;
  bool maps_weights = false;
  std::vector<Sketch> sketches;
  Course course;
};

struct Verdict {
  // Each is the first character of a verdict's text.
  enum class Kind : char {
    kPassed = 'P',
    kFailed = 'F',       // It is wrong, or loses the race.
    kBroke = 'B',        // It crashed or hung, or a step failed.
    kRefused = 'R',      // It would not compile a sketch.
    kUnavailable = 'U',  // For now: it is out of memory, say.
  };

  static Verdict from_text(std::string_view text) { return {Kind{text.at(0)}, std::string(text.substr(1))}; }
  std::string text() const { return static_cast<char>(kind) + reason; }

  Kind kind = Kind::kPassed;
  std::string reason;  // Of a pass, what was measured.
};

// Hears of each call of a plugin before it is made: "compiling attention with f16".
using Progress = std::function<void(std::string_view doing)>;

// In this process.
Verdict perform(const core::Registry& registry, const Task& task, const Progress& progress);

// Its parts, which throw what a backend throws.
Verdict compare(const core::Registry& registry, const Task& task, const Progress& progress);
Verdict race(const core::Registry& registry, const Task& task, const Progress& progress);

// One that stands for the model: its commonest type, and weights that fit the processor's caches no better.
Course course_for(const sdk::Graph& model);

// A task with the folders of its plugins. Equal ones give equal bytes.
std::string encode(const Task& task, const std::vector<std::string>& folders = {});
std::pair<Task, std::vector<std::string>> decode(std::string_view bytes);

}  // namespace aprhost::probe
