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
  Convolution convolution_of(const Node& node, ValueId x, bool has_silu);
  Delta delta_of(const Stage& stage);
  // Null if the stage's rows always go one by one.
  std::byte* scratch_for_tiles(const Stage& stage, const Delta& delta);

  Context& context_;
  std::map<const Node*, States> states_;
  std::map<size_t, std::byte*> scratch_;  // By its size.
};

}  // namespace aprhost::cuda
