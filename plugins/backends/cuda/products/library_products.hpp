// Products of many rows through cuBLASLt: the weights are decoded to f16, a slice at a time, for each batch.
#pragma once

#include <future>

#include "plugins/backends/cuda/context.hpp"
#include "plugins/backends/cuda/kernels/products/library.hpp"
#include "plugins/backends/cuda/products/cublas.hpp"

namespace aprhost::cuda {

// How a product shares work with those just before and after it.
struct Handover {
  bool is_rounded = false;      // The one before has rounded this one's rows.
  const Input* next = nullptr;  // It rounds its results for this, which reads them.
  bool keeps_results = true;    // Something besides `next` reads them.
};

class LibraryProducts {
 public:
  // Takes the scratch for all the products of the plan. The library loads on another thread meanwhile.
  explicit LibraryProducts(Context& context);

  // Waits for the library. Null if it cannot be used, and `absence` then says why.
  const Cublas* library();
  const std::string& absence() const { return absence_; }

  // Whether a product can round its results for the next.
  bool hands_over(const Product& product) const;
  void round(Queue& queue, const Product& product);
  // Once `library` has answered. `rank` chooses its algorithm.
  void multiply(Queue& queue, const Product& product, uint32_t rank, const Handover& handover);

 private:
  uint32_t max_rows_;
  uint32_t sum_tiles_ = 0;  // In a batch of `max_rows_`.
  size_t decoded_values_;
  RoundedRows rounded_;
  uint16_t* decoded_;
  float* sums_;
  std::future<std::unique_ptr<Cublas>> loading_;
  std::unique_ptr<Cublas> library_;
  std::string absence_;
};

}  // namespace aprhost::cuda
