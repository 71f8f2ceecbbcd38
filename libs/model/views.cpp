#include "libs/model/views.hpp"

#include <cassert>
#include <cstring>

#include "aprhost/sdk/error.hpp"

namespace aprhost::model {
namespace {

using sdk::Tensor;

// Applies a view of a matrix's rows to a vector's values.
template <class View>
Tensor on_values(const Tensor& vector, View view) {
  const auto reshaped = [](const Tensor& tensor, sdk::Shape shape) {
    std::vector<std::byte> bytes(tensor.byte_count());
    tensor.read(0, tensor.row_count(), bytes.data());
    return Tensor::owned(tensor.name(), tensor.type(), std::move(shape), std::move(bytes));
  };
  const Tensor column = view(reshaped(vector, {vector.value_count(), 1}));
  return reshaped(column, {column.value_count()});
}

// Copies `count` columns from `first` on, as rows.
template <size_t kBytes>
void read_columns(const Tensor& tensor, uint64_t first, uint64_t count, std::byte* out) {
  constexpr uint64_t kBandRows = 16;  // A band's columns stay in the cache while they are gathered.
  const uint64_t rows = tensor.row_count();
  const uint64_t row_bytes = tensor.row_bytes();
  std::vector<std::byte> scratch;
  for (uint64_t top = 0; top < rows; top += kBandRows) {
    const uint64_t height = std::min(kBandRows, rows - top);
    const std::byte* band = tensor.rows(top, height, scratch) + first * kBytes;
    for (uint64_t column = 0; column < count; ++column) {
      std::byte* target = out + (column * rows + top) * kBytes;
      for (uint64_t row = 0; row < height; ++row) {
        std::memcpy(target + row * kBytes, band + row * row_bytes + column * kBytes, kBytes);
      }
    }
  }
}

[[noreturn]] void refuse(const Tensor& tensor, std::string_view problem) {
  sdk::fail(sdk::Status::kMalformed, "tensor '", tensor.name(), "' of type ", tensor.type().name,
            " and shape ", sdk::to_string(tensor.shape()), ' ', problem);
}

}  // namespace

Tensor slice(const Tensor& tensor, uint64_t first, uint64_t count) {
  if (tensor.shape().size() == 1) {
    return on_values(tensor, [&](const Tensor& column) { return slice(column, first, count); });
  }
  assert(tensor.shape().size() == 2 && first + count <= tensor.row_count());
  return {tensor.name(),
          tensor.type(),
          {count, tensor.row_values()},
          {.data = tensor.data() != nullptr ? tensor.data() + first * tensor.row_bytes() : nullptr,
           .read = [=](uint64_t row, uint64_t rows, std::byte* out) { tensor.read(first + row, rows, out); },
           .evict = [=](uint64_t row, uint64_t rows) { tensor.evict(first + row, rows); }}};
}

Tensor with_pairing(const Tensor& tensor, uint64_t head_size, Pairing to) {
  if (tensor.shape().empty() || tensor.shape().size() > 2 || tensor.shape()[0] % head_size != 0) {
    refuse(tensor, sdk::concat("does not hold whole heads of ", head_size));
  }
  if (tensor.shape().size() == 1) {
    return on_values(tensor, [&](const Tensor& column) { return with_pairing(column, head_size, to); });
  }
  const auto source_row = [=](uint64_t row) {
    const uint64_t i = row % head_size;
    const uint64_t half = head_size / 2;
    return row - i + (to == Pairing::kHalves ? i % half * 2 + i / half : i % 2 * half + i / 2);
  };
  return {tensor.name(),
          tensor.type(),
          tensor.shape(),
          {.read =
               [=](uint64_t first, uint64_t count, std::byte* out) {
                 for (uint64_t i = 0; i < count; ++i)
                   tensor.read(source_row(first + i), 1, out + i * tensor.row_bytes());
               },
           .evict =
               [=](uint64_t first, uint64_t count) {
                 // A head's rows are mixed, so each head goes when its last row does.
                 const uint64_t begin = first / head_size * head_size;
                 tensor.evict(begin, (first + count) / head_size * head_size - begin);
               }}};
}

Tensor transposed(const Tensor& tensor) {
  const uint32_t bytes = tensor.type().block_bytes;
  if (tensor.shape().size() != 2 || tensor.type().is_quantized() || (bytes != 2 && bytes != 4)) {
    refuse(tensor, "cannot be transposed");
  }
  const auto read = bytes == 2 ? read_columns<2> : read_columns<4>;
  return {tensor.name(),
          tensor.type(),
          {tensor.shape()[1], tensor.shape()[0]},
          {.read = [=](uint64_t first, uint64_t count, std::byte* out) { read(tensor, first, count, out); },
           .evict =
               [=](uint64_t first, uint64_t count) {
                 // Every row needs every page, so they go with the last row.
                 if (first + count == tensor.row_values()) tensor.evict(0, tensor.row_count());
               }}};
}

Tensor widened(const Tensor& tensor) {
  if (tensor.type().name == "f32") return tensor;
  return Tensor::from_floats(tensor.name(), tensor.shape(), tensor.decode());
}

}  // namespace aprhost::model
