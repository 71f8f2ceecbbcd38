#include "plugins/backends/cuda/weights.hpp"

#include <algorithm>

#include "aprhost/sdk/threads.hpp"

namespace aprhost::cuda {
namespace {

constexpr uint32_t kTileRows = 2 * kTilePairs;
constexpr uint32_t kTaskTiles = 8;
constexpr size_t kStagedBytes = 32 << 20;

}  // namespace

Matrix Weights::matrix(const PairedRows& rows) {
  const auto [entry, is_new] =
      matrices_.try_emplace({rows.sides[0], rows.sides[1], rows.distance}, describe(rows));
  Matrix& packed = entry->second;
  if (is_new) {
    const sdk::Shape& shape = rows.sides[0]->shape();
    const uint32_t expert_count = shape.size() == 3 ? shape[0] : 1;
    const size_t expert_bytes = size_t{packed.tile_count} * packed.chunk_count * packed.chunk_bytes;
    const size_t expert_gains = size_t{packed.tile_count} * kTileRows;
    auto* tiles = allocate<std::byte>(expert_count * expert_bytes);
    auto* gains = allocate<float>(expert_count * expert_gains);
    for (PairedRows one = rows; memory_.stream() != nullptr && one.expert < expert_count; ++one.expert)
      upload(one, tiles + one.expert * expert_bytes, gains + one.expert * expert_gains);
    packed.tiles = tiles;
    packed.gains = gains;
  }
  return packed;
}

void Weights::upload(const PairedRows& rows, std::byte* tiles, float* gains) {
  const Matrix packed = describe(rows);
  const size_t tile_bytes = size_t{packed.chunk_count} * packed.chunk_bytes;
  const uint32_t round_tiles = std::max<size_t>(kStagedBytes / tile_bytes / kTaskTiles, 1) * kTaskTiles;
  for (uint32_t first = 0; first < packed.tile_count; first += round_tiles) {
    const uint32_t count = at_most(packed.tile_count - first, round_tiles);
    staged_tiles_.resize(std::max(staged_tiles_.size(), count * tile_bytes));
    staged_gains_.resize(size_t{count} * kTileRows);
    sdk::parallel_for(parts(count, kTaskTiles), thread_count_, [&](uint64_t task) {
      const uint32_t tile = task * kTaskTiles;
      pack(rows, first + tile, at_most(count - tile, kTaskTiles), &staged_tiles_[tile * tile_bytes],
           &staged_gains_[tile * kTileRows]);
    });
    Stream& stream = *memory_.stream();
    stream.upload(tiles + first * tile_bytes, staged_tiles_.data(), count * tile_bytes);
    stream.upload(gains + first * kTileRows, staged_gains_.data(), staged_gains_.size() * sizeof(float));
    stream.wait();
  }
}

const float* Weights::vector(const sdk::Tensor& tensor) {
  if (const auto found = vectors_.find(&tensor); found != vectors_.end()) return found->second;
  auto* device = allocate<float>(stride_of(tensor.value_count()));
  if (Stream* stream = memory_.stream()) {
    const std::vector<float> values = tensor.decode();
    stream->upload(device, values.data(), values.size() * sizeof(float));
    stream->wait();
  }
  return vectors_[&tensor] = device;
}

}  // namespace aprhost::cuda
