#include "plugins/backends/cuda/products/library_products.hpp"

#include <algorithm>

#include "aprhost/sdk/log.hpp"

namespace aprhost::cuda {
namespace {

// Slices are multiples of the library's own tiles, which also keeps them aligned.
constexpr uint32_t kSliceUnit = 16;
constexpr uint32_t kMostSumTiles = 4096;
// The logits are mostly wanted for few rows, so they get no room of their own beyond this.
constexpr uint32_t kLogitTiles = 256;
constexpr size_t kWorkspaceBytes = 4 << 20;

uint32_t in_slice_units(uint32_t tiles) { return parts(tiles, kSliceUnit) * kSliceUnit; }

uint32_t tiles_of(const Stage& stage) {
  uint32_t tiles = 0;
  for (const Projection& projection : stage.projections)
    tiles += parts(projection.main->width, projection.factor != nullptr ? kTilePairs : kTileColumns);
  return tiles;
}

// Cuts `whole` into the fewest slices of up to `room` tiles, of about one size.
template <class Body>
void for_each_slice(TileRange whole, size_t room, Body body) {
  const auto most = static_cast<uint32_t>(std::min<size_t>(room / kSliceUnit * kSliceUnit, whole.count));
  const uint32_t size = in_slice_units(parts(whole.count, parts(whole.count, most)));
  for (uint32_t done = 0; done < whole.count; done += size)
    body(TileRange{whole.first + done, at_most(size, whole.count - done)});
}

}  // namespace

LibraryProducts::LibraryProducts(Context& context) : max_rows_(context.limits.max_rows) {
  size_t deepest = 0;
  size_t largest = 0;
  for (const Stage& stage : context.plan.stages) {
    if (stage.kind != Stage::Kind::kMultiply) continue;
    const size_t depth = stride_of(context.plan.widths[stage.inputs[0]]);
    const uint32_t tiles = at_most(in_slice_units(tiles_of(stage)),
                                   &stage == &context.plan.stages.back() ? kLogitTiles : kMostSumTiles);
    sum_tiles_ = std::max(sum_tiles_, tiles);
    deepest = std::max(deepest, depth);
    largest = std::max(largest, tiles * kTileColumns * depth);
  }
  // The weights get at most as many bytes as the sums, so fewer rows make all the scratch smaller.
  const size_t sum_count = size_t{max_rows_} * sum_tiles_ * kTileColumns;
  decoded_values_ = std::max(std::min(largest, 2 * sum_count), kSliceUnit * kTileColumns * deepest);
  rounded_ = {context.memory.allocate<uint16_t>(max_rows_ * deepest),
              context.memory.allocate<float>(max_rows_)};
  decoded_ = context.memory.allocate<uint16_t>(decoded_values_);
  sums_ = context.memory.allocate<float>(sum_count);
  auto* workspace = context.memory.allocate<std::byte>(kWorkspaceBytes);
  const Stream* stream = context.memory.stream();
  if (stream == nullptr) return;
  load_library_kernels(stream->queue());
  loading_ = std::async(std::launch::async, [stream, workspace] {
    stream->make_current();
    return std::make_unique<Cublas>(std::span(workspace, kWorkspaceBytes));
  });
}

const Cublas* LibraryProducts::library() {
  if (!loading_.valid()) return library_.get();
  try {
    library_ = loading_.get();
    sdk::debug("cuda: found cuBLASLt ", library_->version());
  } catch (const sdk::Error& error) {
    absence_ = error.what();
    sdk::debug("cuda: ", absence_);
  }
  return library_.get();
}

bool LibraryProducts::hands_over(const Product& product) const {
  return has_plain_rows(product) && tile_count_of(product) <= sum_tiles_;
}

void LibraryProducts::round(Queue& queue, const Product& product) {
  round_to_rows(queue, product.input, product.row_count, rounded_);
}

void LibraryProducts::multiply(Queue& queue, const Product& product, uint32_t rank,
                               const Handover& handover) {
  if (!handover.is_rounded) round(queue, product);
  const uint32_t depth = stride_of(product.input.width);
  for_each_slice(
      {0, tile_count_of(product)}, size_t{sum_tiles_} * max_rows_ / product.row_count, [&](TileRange summed) {
        for_each_slice(summed, decoded_values_ / depth / kTileColumns, [&](TileRange decoded) {
          decode_tiles(queue, product, decoded, decoded_);
          library_->multiply(queue,
                             {.weights = decoded_,
                              .rows = rounded_.halves,
                              .sums = sums_ + size_t{decoded.first - summed.first} * kTileColumns,
                              .column_count = decoded.count * kTileColumns,
                              .row_count = product.row_count,
                              .depth = depth,
                              .sum_stride = summed.count * kTileColumns},
                             rank);
        });
        if (handover.next != nullptr) {
          finish_and_round(queue, product, sums_, *handover.next, handover.keeps_results, rounded_);
        } else {
          finish_sums(queue, product, summed, sums_, rounded_);
        }
      });
}

}  // namespace aprhost::cuda
