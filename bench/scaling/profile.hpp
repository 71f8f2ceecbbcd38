// Where the time of a step goes.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "bench/scaling/virtual_team.hpp"

namespace aprhost::scaling {

// The label of what the host does outside the backend.
constexpr std::string_view kEngine = "engine";

// One loop, with the caller's work since the loop before it.
struct Span {
  std::string label;
  Nanoseconds serial = 0;  // That work, and the loop too if it was not shared.
  Nanoseconds shared = 0;  // The critical path of the loop, if it was.
};

using Profile = std::vector<Span>;

// What a model that was cut down lacks, as factors.
struct Scale {
  double layers = 1;
  double vocabulary = 1;
};

// The same stage of all layers.
struct StageTime {
  std::string name;
  double serial = 0;  // In nanoseconds.
  double total = 0;
};

// The median of each loop over the steps, summed by stage, in the order of their first loops. The nth loop
// with a label is the same loop in every step, and takes no time in a step that lacks it.
std::vector<StageTime> summarise(const std::vector<Profile>& steps, Scale scale);

}  // namespace aprhost::scaling
