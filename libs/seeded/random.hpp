// Seeded data for checks of plugins. The same seed gives the same data everywhere.
#pragma once

#include <random>
#include <string_view>
#include <vector>

#include "aprhost/sdk/tensor.hpp"

namespace aprhost::seeded {

using Floats = std::vector<float>;

constexpr const char* kWeightTypes[] = {"f32",  "f16",  "bf16", "q4_0", "q4_1", "q5_0",   "q5_1",  "q8_0",
                                        "q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_nl", "iq4_xs"};

class Random {
 public:
  // A `fill` of random bytes, with each block's minimum set to give it a mean near zero, as in a real model.
  static constexpr int kCentred = -2;

  explicit Random(uint32_t seed) : engine_(seed) {}

  uint32_t below(uint32_t limit) { return engine_() % limit; }
  // Even between -`limit` and `limit`.
  Floats floats(size_t count, float limit = 1);
  // Up to 1, and exact in both 16-bit formats.
  Floats coarse(size_t count);
  std::vector<int32_t> tokens(size_t count, uint32_t limit);
  // Each has a name of its own.
  sdk::Tensor tensor(const sdk::Shape& shape, const Floats& values);
  sdk::Tensor tensor(const sdk::Shape& shape, float limit = 1);
  // Values of about `size`. Every bit of a quantized block is random, but for its scales' exponents; or, if
  // `fill` is given, every byte but the scales is that.
  sdk::Tensor matrix(std::string_view type, uint64_t rows, uint64_t depth, float size = 1, int fill = -1);

 private:
  std::mt19937 engine_;
  int tensor_count_ = 0;
};

// The same rows as `count` matrices of one shape, as the op `experts` takes them.
sdk::Tensor stacked(const sdk::Tensor& matrix, uint64_t count);

// The same rows, made on demand.
sdk::Tensor lazy(const sdk::Tensor& tensor);

}  // namespace aprhost::seeded
