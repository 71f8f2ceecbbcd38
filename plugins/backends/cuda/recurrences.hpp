// The launches of the ops with a state.
#pragma once

#include "plugins/backends/cuda/context.hpp"

namespace aprhost::cuda {

// Holds the states.
class Recurrences {
 public:
  // Borrows the context.
  explicit Recurrences(Context& context);

  void add_convolution(const Stage& stage);
  void add_delta(const Stage& stage);

 private:
  Context& context_;
  std::map<const Node*, States> states_;
};

}  // namespace aprhost::cuda
