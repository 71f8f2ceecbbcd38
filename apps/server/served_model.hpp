// The model, and the name by which clients know it.
#pragma once

#include <ctime>
#include <string>

#include "libs/runtime/runner.hpp"

namespace aprhost::server {

// Thread-safe.
struct ServedModel {
  const std::string name;
  const bool answers_to_any_name;
  runtime::Runner runner;
  const std::time_t loaded = std::time(nullptr);
};

}  // namespace aprhost::server
