#include "libs/model/views.hpp"

#include <algorithm>
#include <cassert>
#include <cstring>
#include <mutex>
#include <numeric>
#include <optional>

#include "aprhost/sdk/error.hpp"

namespace aprhost::model {
namespace {

using sdk::Tensor;

// Applies a view of a matrix's rows to a vector's values.
template <class View>
Tensor on_values(const Tensor& vector, View view) {
  const Tensor column = view(copied(vector, {vector.value_count(), 1}));
  return copied(column, {column.value_count()});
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

// Where head `index` of the transposed grid was.
uint64_t source_head(const HeadGrid& grid, uint64_t index) {
  return index % grid.outer * grid.inner + index / grid.outer;
}

sdk::MappedRows at_most(uint64_t row_count, sdk::MappedRows rows) {
  rows.row_count = std::min(rows.row_count, row_count);
  return rows;
}

// The rows from `first` on, in `shape`.
Tensor rows_as(const Tensor& tensor, uint64_t first, sdk::Shape shape) {
  const uint64_t row_count = Tensor("", tensor.type(), shape, {}).row_count();
  return {tensor.name(),
          tensor.type(),
          std::move(shape),
          {.data = tensor.data() != nullptr ? tensor.data() + first * tensor.row_bytes() : nullptr,
           .read = [=](uint64_t row, uint64_t rows, std::byte* out) { tensor.read(first + row, rows, out); },
           .evict = [=](uint64_t row, uint64_t rows) { tensor.evict(first + row, rows); },
           .locate =
               [=](uint64_t row, bool will_read) {
                 return at_most(row_count - row, tensor.locate(first + row, will_read));
               }}};
}

// Every column needs every row, so a matrix is read once and held until all its columns have been taken.
class HeldMatrix {
 public:
  explicit HeldMatrix(Tensor source) : source_(std::move(source)) {}

  Tensor for_columns(uint64_t count) {
    const std::lock_guard lock(mutex_);
    if (!copy_) {
      copy_ = copied(source_, source_.shape());
      taken_columns_ = 0;
    }
    Tensor copy = *copy_;
    taken_columns_ += count;
    if (taken_columns_ >= source_.row_values()) copy_.reset();
    return copy;
  }

 private:
  Tensor source_;
  std::mutex mutex_;
  std::optional<Tensor> copy_;
  uint64_t taken_columns_ = 0;
};

struct Gathering {
  // Calls `visit` with a source, a row of it, a count and how many of the rows came before those.
  template <class Visit>
  void for_runs(uint64_t first, uint64_t count, Visit visit) const {
    for (uint64_t done = 0; done < count;) {
      const uint64_t within = (first + done) % run_rows;
      const uint64_t rows = std::min(run_rows - within, count - done);
      const RowPlace place = place_of((first + done) / run_rows);
      visit(sources[place.source], place.row + within, rows, done);
      done += rows;
    }
  }

  std::vector<Tensor> sources;
  uint64_t run_rows;
  std::function<RowPlace(uint64_t run)> place_of;
};

}  // namespace

Tensor copied(const Tensor& tensor, sdk::Shape shape) {
  std::vector<std::byte> bytes(tensor.byte_count());
  tensor.read(0, tensor.row_count(), bytes.data());
  return Tensor::owned(tensor.name(), tensor.type(), std::move(shape), std::move(bytes));
}

Tensor slice(const Tensor& tensor, uint64_t first, uint64_t count) {
  if (tensor.shape().size() == 1) {
    return on_values(tensor, [&](const Tensor& column) { return slice(column, first, count); });
  }
  assert(first + count <= tensor.row_count());
  return rows_as(tensor, first, {count, tensor.row_values()});
}

Tensor reshaped(const Tensor& tensor, sdk::Shape shape) {
  Tensor view = rows_as(tensor, 0, std::move(shape));
  assert(view.row_count() == tensor.row_count() && view.row_values() == tensor.row_values());
  return view;
}

Tensor gathered(std::vector<Tensor> sources, sdk::Shape shape, uint64_t run_rows,
                std::function<RowPlace(uint64_t run)> place_of) {
  const auto self =
      std::make_shared<const Gathering>(Gathering{std::move(sources), run_rows, std::move(place_of)});
  const auto read = [self](uint64_t first, uint64_t count, std::byte* out) {
    self->for_runs(first, count, [&](const Tensor& source, uint64_t row, uint64_t rows, uint64_t done) {
      source.read(row, rows, out + done * source.row_bytes());
    });
  };
  const auto evict = [self](uint64_t first, uint64_t count) {
    self->for_runs(first, count, [](const Tensor& source, uint64_t row, uint64_t rows, uint64_t) {
      source.evict(row, rows);
    });
  };
  const auto locate = [self](uint64_t row, bool will_read) {
    const uint64_t within = row % self->run_rows;
    const RowPlace place = self->place_of(row / self->run_rows);
    return at_most(self->run_rows - within,
                   self->sources[place.source].locate(place.row + within, will_read));
  };
  return {self->sources.front().name(),
          self->sources.front().type(),
          std::move(shape),
          {.read = read, .evict = evict, .locate = locate}};
}

Tensor with_output_heads_transposed(const Tensor& tensor, HeadGrid grid) {
  const uint64_t grid_rows = grid.outer * grid.inner * grid.head_size;
  if (tensor.shape().empty() || tensor.shape().size() > 2 || tensor.shape()[0] < grid_rows)
    refuse(tensor, sdk::concat("does not hold ", grid.outer * grid.inner, " heads of ", grid.head_size));
  if (grid.outer == 1 || grid.inner == 1) return tensor;
  if (tensor.shape().size() == 1)
    return on_values(tensor,
                     [&](const Tensor& column) { return with_output_heads_transposed(column, grid); });
  const uint64_t first = tensor.row_count() - grid_rows;
  const uint64_t run_rows = std::gcd(first, grid.head_size);
  return gathered({tensor}, tensor.shape(), run_rows, [=](uint64_t run) -> RowPlace {
    if (run * run_rows < first) return {0, run * run_rows};
    const uint64_t row = run * run_rows - first;
    return {0, first + source_head(grid, row / grid.head_size) * grid.head_size + row % grid.head_size};
  });
}

Tensor with_input_heads_transposed(const Tensor& tensor, HeadGrid grid) {
  const uint64_t heads = grid.outer * grid.inner;
  if (tensor.type().is_quantized() || tensor.row_values() != heads * grid.head_size)
    refuse(tensor, sdk::concat("does not take ", heads, " heads of ", grid.head_size));
  if (grid.outer == 1 || grid.inner == 1) return tensor;
  const auto read = [=](uint64_t first, uint64_t count, std::byte* out) {
    const uint64_t head_bytes = tensor.type().bytes(grid.head_size);
    std::vector<std::byte> scratch;
    const std::byte* source = tensor.rows(first, count, scratch);
    for (uint64_t row = 0; row < count; ++row, source += tensor.row_bytes()) {
      for (uint64_t head = 0; head < heads; ++head, out += head_bytes)
        std::memcpy(out, source + source_head(grid, head) * head_bytes, head_bytes);
    }
  };
  return {tensor.name(),
          tensor.type(),
          tensor.shape(),
          {.read = read, .evict = [=](uint64_t first, uint64_t count) { tensor.evict(first, count); }}};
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
                 if (count == 0) return;
                 // One read of the span that holds the rows: each read of a file is a system call.
                 uint64_t begin = tensor.row_count();
                 uint64_t end = 0;
                 for (uint64_t row = first; row < first + count; ++row) {
                   begin = std::min(begin, source_row(row));
                   end = std::max(end, source_row(row) + 1);
                 }
                 const uint64_t row_bytes = tensor.row_bytes();
                 std::vector<std::byte> scratch;
                 const std::byte* rows = tensor.rows(begin, end - begin, scratch);
                 for (uint64_t i = 0; i < count; ++i)
                   std::memcpy(out + i * row_bytes, rows + (source_row(first + i) - begin) * row_bytes,
                               row_bytes);
               },
           .evict =
               [=](uint64_t first, uint64_t count) {
                 // A head's rows are mixed, so each head goes when its last row does.
                 const uint64_t begin = first / head_size * head_size;
                 tensor.evict(begin, (first + count) / head_size * head_size - begin);
               },
           .locate =
               [=](uint64_t row, bool will_read) {
                 // Each half of a head is every other row of the source.
                 sdk::MappedRows rows = tensor.locate(source_row(row), will_read);
                 if (to != Pairing::kHalves) return at_most(1, rows);
                 rows.row_count = (rows.row_count + 1) / 2;
                 rows.stride *= 2;
                 return at_most(head_size / 2 - row % (head_size / 2), rows);
               }}};
}

Tensor transposed(const Tensor& tensor) {
  const uint32_t bytes = tensor.type().block_bytes;
  if (tensor.shape().size() != 2 || tensor.type().is_quantized() || (bytes != 2 && bytes != 4)) {
    refuse(tensor, "cannot be transposed");
  }
  const auto read = bytes == 2 ? read_columns<2> : read_columns<4>;
  const auto held = std::make_shared<HeldMatrix>(tensor);
  return {tensor.name(),
          tensor.type(),
          {tensor.shape()[1], tensor.shape()[0]},
          {.read = [=](uint64_t first, uint64_t count,
                       std::byte* out) { read(held->for_columns(count), first, count, out); },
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

Tensor with_values(const Tensor& vector, float (*change)(float)) {
  if (vector.shape().size() != 1) refuse(vector, "is not a vector");
  std::vector<float> values = vector.decode();
  std::ranges::transform(values, values.begin(), change);
  return Tensor::from_floats(vector.name(), vector.shape(), values);
}

}  // namespace aprhost::model
