// Chooses how a matrix product is computed, by the size of the batch and by what is fastest on the card.
#pragma once

#include <memory>

#include "plugins/backends/cuda/context.hpp"
#include "plugins/backends/cuda/kernels/products/products.hpp"

namespace aprhost::cuda {

// Its launches hold the scratch that all products of a graph share, and may outlive it.
class Multiplier {
 public:
  // Takes a product that has its rows. The first batch of a size may wait for the device, so it must not be
  // recorded.
  using Launch = std::function<void(Queue& queue, const Product& product)>;

  explicit Multiplier(Context& context);

  // In the order of the plan, which has `stage`.
  Launch launch_for(const Product& product, const Stage& stage);

 private:
  class Products;

  const backends::Plan& plan_;
  std::shared_ptr<Products> products_;
  const Stage* last_stage_ = nullptr;
};

}  // namespace aprhost::cuda
