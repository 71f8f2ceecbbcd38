// Chooses the kernels of a matrix product by the size of the batch.
#pragma once

#include "plugins/backends/cuda/context.hpp"
#include "plugins/backends/cuda/kernels/products.hpp"

namespace aprhost::cuda {

// Holds the scratch that all products of a graph share.
class Multiplier {
 public:
  // Takes a product that has its rows.
  using Launch = std::function<void(Queue& queue, const Product& product)>;

  explicit Multiplier(Context& context);

  Launch launch_for(const Product& product) const;

 private:
  bool amplifies_errors_;
  std::byte* scratch_ = nullptr;  // Null if every product takes the generation kernel.
};

}  // namespace aprhost::cuda
