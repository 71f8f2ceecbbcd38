// A template comes with a model, so it is not trusted to end: all that it does is counted.
#pragma once

#include <cstddef>
#include <cstdint>

#include "aprhost/sdk/error.hpp"

namespace aprhost::jinja {

struct Limits {
  uint64_t steps = 8'000'000;                  // An expression, a statement, an item or 32 bytes read.
  uint64_t created_bytes = uint64_t{1} << 28;  // All strings and collections, also those freed again.
  size_t string_bytes = size_t{64} << 20;      // One string, or the output.
  size_t depth = 1000;                         // Expressions, statements and macro calls in progress.
};

class LimitPassed : public sdk::Error {
 public:
  explicit LimitPassed(const std::string& message) : sdk::Error(sdk::Status::kFailed, message) {}
};

// While one exists, the functions below count against it on its thread. Otherwise they allow everything.
class Budget {
 public:
  explicit Budget(const Limits& limits);
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();

  static void spend_steps(uint64_t count = 1);
  static void spend_reading(size_t byte_count) { spend_steps(1 + byte_count / 32); }
  static void spend_bytes(uint64_t count);
  static void check_string(size_t byte_count);

  // One level of recursion.
  class Level {
   public:
    Level();
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level();
  };

 private:
  Limits limits_;
  uint64_t steps_ = 0;
  uint64_t created_bytes_ = 0;
  size_t depth_ = 0;
  Budget* outer_;
};

// Ends the rendering. The evaluator adds the line.
template <class... Parts>
[[noreturn]] void fault(const Parts&... parts) {
  sdk::fail(sdk::Status::kFailed, parts...);
}

template <class... Parts>
[[noreturn]] void not_implemented(const Parts&... parts) {
  sdk::fail(sdk::Status::kCannotLoad, parts..., " is not implemented");
}

}  // namespace aprhost::jinja
