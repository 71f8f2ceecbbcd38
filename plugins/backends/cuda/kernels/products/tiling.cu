// Chooses how a product on f16 tensor cores is cut, and lays out its scratch.
#include "plugins/backends/cuda/kernels/products/tiles.hpp"
#include "plugins/backends/cuda/kernels/values.cuh"

namespace aprhost::cuda {
namespace {

// Splits pay only while there is about a block for each multiprocessor, which bounds their sums.
size_t partial_bytes(uint32_t row_count, uint32_t width) {
  return std::min<size_t>(size_t{64} * row_count * stride_of(width), 20 << 20);
}

size_t half_bytes(uint32_t row_count, uint32_t width, uint32_t term_count) {
  return size_t{row_count} * term_count * stride_of(width) * sizeof(uint16_t);
}

size_t scratch_bytes(uint32_t row_count, uint32_t width, uint32_t term_count) {
  return half_bytes(row_count, width, term_count) + partial_bytes(row_count, width) +
         row_count * sizeof(float);
}

// A device has one shape for each size of pass, or none.
const TileShape* shape_for(const Queue& queue, uint32_t pass_rows) {
  for (const TileShape& shape : kTileShapes) {
    if (shape.pass_rows == pass_rows && (queue.has_warpgroups || !shape.by_warpgroups)) return &shape;
  }
  return nullptr;
}

// Sets as many stages as fit in `shared_bytes` and are of use. False if those are too few.
bool fit_stages(uint32_t shared_bytes, uint32_t chunk_bytes, uint32_t round_count, Tiling& tiling) {
  const uint32_t least = tiling.shape.least_stages();
  tiling.stage_count = at_most(round_count + least - 1, kMostStages);
  while (tiling.stage_count >= least && tiling.shared_bytes(chunk_bytes) > shared_bytes) --tiling.stage_count;
  return tiling.stage_count >= least;
}

// Keeps the tiling that a model expects to be the fastest. Its constants are microseconds, fitted to an H100.
// Other cards have less memory bandwidth and slower tensor cores for each multiprocessor, which changes the
// times more than their order.
class TilingSearch {
 public:
  TilingSearch(const Queue& queue, const Product& product, uint32_t term_count)
      : queue_(queue),
        product_(product),
        term_count_(term_count),
        chunk_bytes_(largest_chunk_bytes(product)),
        chunk_count_(product.matrices[0].chunk_count),
        sum_count_(size_t{product.row_count} * pairs_before(product, product.segment_count)) {}

  const Tiling& best() const { return best_; }

  void try_shape(const TileShape& shape) {
    for (const uint32_t tiles : {16, 12, 8, 4, 2, 1}) {
      const uint32_t columns = tiles / shape.warp_tiles;
      if (columns == 0 || columns % shape.least_column_warps() != 0) continue;
      const uint32_t blocks =
          block_count(product_, tiles) * pass_count(product_, shape.pass_rows / term_count_);
      const uint32_t splits = most_splits(blocks);
      for (uint32_t depth = 1; depth * tiles <= kStageChunks && depth <= at_most(chunk_count_, 8);
           depth *= 2) {
        try_stages({shape, columns, depth, 1}, blocks);
        if (splits > 1) try_stages({shape, columns, depth, splits}, blocks * splits);
      }
    }
  }

 private:
  // As many as give each multiprocessor a block and fit the scratch, less those that would be empty.
  uint32_t most_splits(uint32_t block_count) const {
    if (product_.passes != nullptr) return 1;
    const size_t room =
        partial_bytes(product_.row_count, product_.input.width) / (sum_count_ * sizeof(float2));
    const uint32_t most =
        std::clamp<size_t>(queue_.multiprocessor_count / block_count, 1, std::clamp<size_t>(room, 1, 16));
    return parts(chunk_count_, parts(chunk_count_, most));
  }

  // For one block on each multiprocessor, and for two.
  void try_stages(Tiling tiling, uint32_t block_count) {
    constexpr uint32_t kRegisters = 65536;
    const uint32_t rounds = parts(parts(chunk_count_, tiling.splits), tiling.depth_warps);
    const uint32_t turns = parts(block_count, queue_.multiprocessor_count);
    for (uint32_t together = 1; together <= at_most(turns, 2); ++together) {
      const uint32_t shared_bytes = (queue_.most_shared_bytes + kReservedBytes) / together - kReservedBytes;
      if (together * tiling.warp_count() * kLanes * tiling.shape.registers > kRegisters ||
          !fit_stages(shared_bytes, chunk_bytes_, rounds, tiling))
        return;
      const float time = time_of(tiling, rounds, turns, together);
      if (time < least_time_) best_ = tiling;
      least_time_ = std::min(time, least_time_);
    }
  }

  // A multiprocessor gets `turns` blocks. It is either always busy, or waits for the latencies of each.
  float time_of(const Tiling& tiling, uint32_t rounds, uint32_t turns, uint32_t together) const {
    const auto overlapped = [](float a, float b) { return std::sqrt(a * a + b * b); };
    const TileShape& shape = tiling.shape;
    const float chunk = overlapped(0.135F, (shape.by_warpgroups ? 0.0027F : 0.0053F) * shape.pass_rows);
    const float multiplying = parts(tiling.column_warps * tiling.depth_warps, 4) * shape.warp_tiles * chunk;
    const float copying = 1.16e-5F * tiling.stage_bytes(chunk_bytes_);
    const float busy = overlapped(multiplying, copying);
    const float latency = (0.63F + copying) / (tiling.stage_count + 1 - shape.least_stages());
    const float finishing = 0.0004F * shape.pass_rows * tiling.block_tiles();
    const float joining = tiling.splits > 1 ? 1.5F + 4e-6F * tiling.splits * sum_count_ : 0;
    return joining + std::max(turns * (rounds * busy + finishing),
                              parts(turns, together) * (rounds * std::max(busy, latency) + finishing + 1.8F));
  }

  const Queue& queue_;
  const Product& product_;
  uint32_t term_count_;
  uint32_t chunk_bytes_;
  uint32_t chunk_count_;
  size_t sum_count_;  // Of pairs.
  Tiling best_ = {};
  float least_time_ = INFINITY;
};

uint32_t pass_rows_for(uint32_t row_count) { return std::bit_ceil(std::clamp(row_count, 8U, 128U)); }

void round_and_multiply(Queue& queue, const Product& product, uint32_t term_count, const Tiling& tiling,
                        std::byte* scratch) {
  std::byte* partials = scratch + half_bytes(product.row_count, product.input.width, term_count);
  std::byte* factors = partials + partial_bytes(product.row_count, product.input.width);
  const HalfRows rows = {reinterpret_cast<uint16_t*>(scratch), reinterpret_cast<float*>(factors), term_count};
  Input input = product.input;
  if (product.passes != nullptr) input.picks = nullptr;
  round_rows(queue, input, product.row_count, rows);
  multiply_tiles(queue, product, rows, tiling, reinterpret_cast<float2*>(partials));
}

// A small matrix may do better with more passes than it needs, from 32 rows on.
void dense_product(Queue& queue, const Product& product, uint32_t term_count, std::byte* scratch) {
  TilingSearch search(queue, product, term_count);
  const uint32_t most_rows = pass_rows_for(product.row_count * term_count);
  for (uint32_t rows = at_most(most_rows, 32); rows <= most_rows; rows *= 2) {
    if (const TileShape* shape = shape_for(queue, rows)) search.try_shape(*shape);
  }
  round_and_multiply(queue, product, term_count, search.best(), scratch);
}

}  // namespace

size_t prompt_scratch_bytes(uint32_t row_count, uint32_t width) { return scratch_bytes(row_count, width, 1); }

void prompt_product(Queue& queue, const Product& product, std::byte* scratch) {
  dense_product(queue, product, 1, scratch);
}

size_t precise_prompt_scratch_bytes(uint32_t row_count, uint32_t width) {
  return scratch_bytes(row_count, width, 2);
}

void precise_prompt_product(Queue& queue, const Product& product, std::byte* scratch) {
  dense_product(queue, product, 2, scratch);
}

// Most experts should need one pass. One of 32 rows fits every device.
uint32_t expert_pass_rows(const Queue& queue, uint32_t mean_rows, uint32_t chunk_bytes) {
  uint32_t rows = pass_rows_for(mean_rows * 3 / 2);
  for (; rows > 32; rows /= 2) {
    const TileShape* shape = shape_for(queue, rows);
    if (shape == nullptr) continue;
    Tiling smallest = {*shape, shape->least_column_warps(), 1, 1};
    if (fit_stages(queue.most_shared_bytes, chunk_bytes, 1, smallest)) break;
  }
  return rows;
}

void expert_product(Queue& queue, const Product& product, uint32_t pass_rows, std::byte* scratch) {
  TilingSearch search(queue, product, 1);
  search.try_shape(*shape_for(queue, pass_rows));
  round_and_multiply(queue, product, 1, search.best(), scratch);
}

}  // namespace aprhost::cuda
