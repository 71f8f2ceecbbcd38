#include "libs/seeded/random.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/half.hpp"

namespace aprhost::seeded {
namespace {

// Where a block's f16 scales lie, and about how large its integers are.
struct BlockScales {
  std::string_view type;
  std::vector<size_t> offsets;
  float level;
  float centre = 0;  // The second scale, in units of the first, that gives the values a mean of zero.
};

const BlockScales kBlockScales[] = {
    {"q4_0", {0}, 8},
    {"q4_1", {0, 2}, 16, -7.5F},
    {"q5_0", {0}, 16},
    {"q5_1", {0, 2}, 32, -15.5F},
    {"q8_0", {0}, 128},
    {"q2_k", {80, 82}, 32, 1.5F},
    {"q3_k", {108}, 64},
    {"q4_k", {0, 2}, 512, 7.5F},
    {"q5_k", {0, 2}, 1024, 15.5F},
    {"q6_k", {208}, 2048},
    {"iq4_nl", {0}, 128},
    {"iq4_xs", {0}, 2048},
};

}  // namespace

Floats Random::floats(size_t count, float limit) {
  Floats values(count);
  for (float& value : values) value = static_cast<int32_t>(engine_()) * 0x1p-31F * limit;
  return values;
}

Floats Random::coarse(size_t count) {
  Floats values = floats(count);
  for (float& value : values) value = std::round(value * 128) / 128;
  return values;
}

std::vector<int32_t> Random::tokens(size_t count, uint32_t limit) {
  std::vector<int32_t> tokens(count);
  for (int32_t& token : tokens) token = below(limit);
  return tokens;
}

sdk::Tensor Random::tensor(const sdk::Shape& shape, const Floats& values) {
  return sdk::Tensor::from_floats(sdk::concat("tensor.", tensor_count_++), shape, values);
}

sdk::Tensor Random::tensor(const sdk::Shape& shape, float limit) {
  return tensor(shape,
                floats(std::reduce(shape.begin(), shape.end(), uint64_t{1}, std::multiplies()), limit));
}

sdk::Tensor Random::matrix(std::string_view type_name, uint64_t rows, uint64_t depth, float size, int fill) {
  if (type_name == "f32") return tensor({rows, depth}, size);
  const sdk::TensorType& type = sdk::tensor_type(type_name);
  std::vector<std::byte> bytes(type.bytes(rows * depth));
  const auto put = [&](size_t offset, uint16_t half) { std::memcpy(&bytes[offset], &half, sizeof half); };
  if (type.is_quantized()) {
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(fill < 0 ? engine_() : fill);
    const BlockScales& scales = *std::ranges::find(kBlockScales, type_name, &BlockScales::type);
    for (size_t block = 0; block < bytes.size(); block += type.block_bytes) {
      float scale = 0;
      for (const size_t offset : scales.offsets) {
        const bool follows = fill == kCentred && offset != scales.offsets[0];
        scale = follows ? scale * scales.centre : floats(1, size / scales.level)[0];
        put(block + offset, sdk::float_to_f16(scale));
      }
    }
  } else {
    const Floats values = floats(rows * depth, size);
    const auto narrow = type_name == "f16" ? sdk::float_to_f16 : sdk::float_to_bf16;
    for (size_t i = 0; i < values.size(); ++i) put(2 * i, narrow(values[i]));
  }
  return sdk::Tensor::owned(sdk::concat("tensor.", tensor_count_++), type, {rows, depth}, std::move(bytes));
}

sdk::Tensor stacked(const sdk::Tensor& matrix, uint64_t count) {
  return {matrix.name(),
          matrix.type(),
          {count, matrix.row_count() / count, matrix.row_values()},
          {.data = matrix.data(), .owner = std::make_shared<sdk::Tensor>(matrix)}};
}

sdk::Tensor lazy(const sdk::Tensor& tensor) {
  return {
      tensor.name(),
      tensor.type(),
      tensor.shape(),
      {.read = [tensor](uint64_t first, uint64_t count, std::byte* out) { tensor.read(first, count, out); }}};
}

}  // namespace aprhost::seeded
