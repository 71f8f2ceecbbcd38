// cuBLASLt, which is found when the program runs.
#pragma once

#include <array>
#include <map>
#include <span>

#include "plugins/backends/cuda/kernels/kernels.hpp"
#include "plugins/backends/cuda/products/cublas_abi.hpp"

namespace aprhost::cuda {

// sums[row][column] is the float32 dot product of rows[row] and weights[column], which are f16. All three
// start at multiples of 256 bytes.
struct Gemm {
  const uint16_t* weights;
  const uint16_t* rows;
  float* sums;
  uint32_t column_count;
  uint32_t row_count;
  uint32_t depth;
  uint32_t sum_stride;
};

class Cublas {
 public:
  // For the current device. Throws kBackendUnavailable if the library is missing or does not start. It is
  // large, so the first call is slow. Borrows the device memory of `workspace`.
  explicit Cublas(std::span<std::byte> workspace);

  size_t version() const;
  // With the algorithm that has this rank among the library's suggestions, or else the first.
  void multiply(Queue& queue, const Gemm& gemm, uint32_t rank);

  static constexpr uint32_t kRanks = 3;

 private:
  using Algorithms = std::array<lt::Algorithm, kRanks>;

  const Algorithms& algorithms_for(const Gemm& gemm);

  std::span<std::byte> workspace_;
  lt::Held<lt::Handle> handle_;
  lt::Held<lt::Operation> operation_;
  lt::Held<lt::Preference> preference_;
  // By the sizes. The library itself remembers only its first suggestion.
  std::map<std::array<uint32_t, 4>, Algorithms> algorithms_;
};

}  // namespace aprhost::cuda
