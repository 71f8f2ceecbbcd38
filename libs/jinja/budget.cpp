#include "libs/jinja/budget.hpp"

namespace aprhost::jinja {
namespace {

thread_local Budget* current = nullptr;

}  // namespace

Budget::Budget(const Limits& limits) : limits_(limits), outer_(current) { current = this; }

Budget::~Budget() { current = outer_; }

void Budget::spend_steps(uint64_t count) {
  if (current == nullptr) return;
  current->steps_ += count;
  if (current->steps_ > current->limits_.steps) {
    throw LimitPassed(
        sdk::concat("the template takes more than the limit of ", current->limits_.steps, " steps"));
  }
}

void Budget::spend_bytes(uint64_t count) {
  if (current == nullptr) return;
  if (count > current->limits_.created_bytes - current->created_bytes_) {
    throw LimitPassed(sdk::concat("the template creates more than the limit of ",
                                  current->limits_.created_bytes, " bytes"));
  }
  current->created_bytes_ += count;
}

void Budget::check_string(size_t byte_count) {
  if (current != nullptr && byte_count > current->limits_.string_bytes) {
    throw LimitPassed(sdk::concat("a string or the output is longer than the limit of ",
                                  current->limits_.string_bytes, " bytes"));
  }
}

Budget::Level::Level() {
  if (current == nullptr) return;
  if (current->depth_ == current->limits_.depth) {
    throw LimitPassed(sdk::concat("the template nests or recurses deeper than the limit of ",
                                  current->limits_.depth, " levels"));
  }
  spend_steps();
  ++current->depth_;
}

Budget::Level::~Level() {
  if (current != nullptr) --current->depth_;
}

}  // namespace aprhost::jinja
