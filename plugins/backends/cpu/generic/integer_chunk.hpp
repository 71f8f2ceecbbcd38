// A whole chunk's keys and values as 16-bit integers.
//
// A sum's error goes by the lengths of its row and its column, so it is least if all elements of the depth
// are of one size. Each is therefore divided by its typical size here, and multiplied by it in the row. Any
// sizes give the right result, so they are estimated from a sample: the last panel of each page.
#pragma once

#include "plugins/backends/cpu/generic/integer_panels.hpp"

namespace aprhost::cpu::generic {

template <class V>
class IntegerChunk {
 public:
  // Of the room, for each element of the depth.
  static constexpr size_t kBytes =
      2 * kChunkPositions * sizeof(int16_t) + 5 * sizeof(float) + kChunkPositions / kSliceValues * kLineBytes;
  // No value's size is under this part of the largest's.
  static constexpr float kLeastValueSize = 0x1p-20F;

  explicit IntegerChunk(const Chunk& chunk)
      : depth((chunk.head_size + kSliceValues - 1) / kSliceValues * kSliceValues),
        key_means(reinterpret_cast<float*>(chunk.room)),
        key_sizes(key_means + depth),
        keys{reinterpret_cast<uint32_t*>(key_sizes + 4 * depth), key_units_, key_starts_, depth / 2,
             kChunkPositions / kPanelRows},
        values{keys.pairs + depth / 2 * kChunkPositions, key_sizes + depth,
               reinterpret_cast<uint32_t*>(key_sizes + 3 * depth), kChunkPositions / 2,
               chunk.stride / kPanelRows - 1},
        chunk_(chunk),
        gains_(key_sizes + 2 * depth),
        columns_(reinterpret_cast<float*>(values.pairs + depth / 2 * kChunkPositions)) {}

  // Returns false if a key or a value is not finite, or so large that its square is not.
  bool convert() {
    for (size_t i = 0; i < 2 * kChunkPositions; i += kPagePositions) {
      const std::byte* page = chunk_.pages[i / kPagePositions % kChunkPages];
      const size_t offset = chunk_.scales_at + i / kChunkPositions * kPagePositions * sizeof(float);
      for (size_t j = 0; j < kPagePositions; j += V::kLanes) {
        store<V>(scales_ + i + j,
                 chunk_.scales_at != 0 ? load<V>(page + offset + j * sizeof(float)) : V::splat(1));
      }
    }
    measure_keys();
    round_keys();
    measure_values();
    round_values();

    Floats<V> largest = {};
    Floats<V> total = {};
    for (size_t i = 0; i < kChunkPositions; i += V::kLanes) {
      largest = V::max(largest, load<V>(keys.units + i));
      total += load<V>(keys.units + i);
    }
    largest_key_unit = largest_lane<V>(largest);
    Floats<V> squares = {};
    for (size_t i = 0; i < values.panel_count * kPanelRows; i += V::kLanes)
      squares = V::fma(load<V>(values.units + i), load<V>(values.units + i), squares);
    squared_value_units = sum_of_lanes<V>(squares);
    return __builtin_isfinite(sum_of_lanes<V>(total) + squared_value_units) != 0;
  }

  // key[position][i] = key_means[i] + key_sizes[i] * keys[i][position]
  // value[position][i] = value_sizes[position] * values[position][i]
  const size_t depth;  // The head's size, padded with zeros.
  float* const key_means;
  float* const key_sizes;
  const IntegerMatrix keys;
  const IntegerMatrix values;
  alignas(kLineBytes) float value_sizes[kChunkPositions];  // The largest is one.
  float largest_key_length = 0;
  float largest_key_unit = 0;
  float squared_value_units = 0;   // Their sum.
  float squared_value_length = 0;  // The mean of the positions, in `values`.

 private:
  static constexpr size_t kSamples = kChunkPages * kPanelRows;
  static constexpr float kLeastSize = 0x1p-60F;

  static size_t sample(size_t i) {
    return (i / kPanelRows + 1) * kPagePositions - kPanelRows + i % kPanelRows;
  }

  // From both of these, the next of the depth is kPanelRows on.
  const uint16_t* key_at(size_t position) const {
    return reinterpret_cast<const uint16_t*>(chunk_.pages[position / kPagePositions]) +
           position % kPagePositions / kPanelRows * chunk_.head_size * kPanelRows + position % kPanelRows;
  }
  const uint16_t* value_at(size_t position, size_t i) const {
    return reinterpret_cast<const uint16_t*>(chunk_.pages[position / kPagePositions]) +
           (chunk_.head_size + i / kPanelRows * kPanelRows) * kPagePositions +
           position % kPagePositions * kPanelRows + i % kPanelRows;
  }

  // What all keys have in common changes no share, and would only take up digits.
  void measure_keys() {
    constexpr size_t kVectors = kSamples / V::kLanes;
    for (size_t i = 0; i < chunk_.head_size; ++i) {
      Floats<V> x[kVectors];
      Floats<V> sums = {};
#pragma GCC unroll 8
      for (size_t v = 0; v < kVectors; ++v) {
        const size_t position = sample(v * V::kLanes);
        x[v] = V::load_f16(key_at(position) + i * kPanelRows) * load<V>(scales_ + position);
        sums += x[v];
      }
      const float mean = sum_of_lanes<V>(sums) / kSamples;
      Floats<V> distances = {};
#pragma GCC unroll 8
      for (size_t v = 0; v < kVectors; ++v) distances += magnitude<V>(x[v] - mean);
      // The others may differ from a constant sample by a rounding.
      const float size = sum_of_lanes<V>(distances) / kSamples + __builtin_fabsf(mean) * 0x1p-11F;
      key_means[i] = mean;
      key_sizes[i] = size > kLeastSize ? size : kLeastSize;
      gains_[i] = 1 / key_sizes[i];
    }
    for (size_t i = chunk_.head_size; i < depth; ++i) key_means[i] = key_sizes[i] = 0;
  }

  void round_keys() {
    const size_t size = chunk_.head_size;
    float* columns = columns_;
    const float* means = key_means;
    const float* gains = gains_;
    for (size_t i = size; i < depth; ++i) store<V>(columns + i * V::kLanes, Floats<V>{});
    Floats<V> longest = {};
    for (size_t position = 0; position < kChunkPositions; position += V::kLanes) {
      const uint16_t* from = key_at(position);
      const Floats<V> scale = load<V>(scales_ + position);
      for (size_t i = 0; i < size; ++i)
        store<V>(columns + i * V::kLanes, (V::load_f16(from + i * kPanelRows) * scale - means[i]) * gains[i]);
      longest = V::max(longest, round_columns<V>(columns, position, keys));
    }
    largest_key_length = largest_lane<V>(longest);
  }

  // A value's size is relative to what is usual in each channel, so that no outlier channel decides it.
  void measure_values() {
    const size_t width = values.panel_count * kPanelRows;
    const float* scales = scales_ + kChunkPositions;
    for (size_t i = 0; i < width; i += V::kLanes) {
      Floats<V> usual[kChunkPages] = {};
      for (size_t j = 0; j < kPanelRows; ++j) {
#pragma GCC unroll 4
        for (size_t page = 0; page < kChunkPages; ++page) {
          const size_t first = sample(page * kPanelRows);
          usual[page] += magnitude<V>(V::load_f16(value_at(first, i) + j * kPanelRows)) * scales[first + j];
        }
      }
      store<V>(gains_ + i, 1 / V::max(V::splat(kLeastSize), (usual[0] + usual[1]) + (usual[2] + usual[3])));
    }
    constexpr size_t kAtOnce = 8;
    for (size_t first = 0; first < kChunkPositions; first += kAtOnce) {
      Floats<V> sums[kAtOnce] = {};
      for (size_t i = 0; i < width; i += V::kLanes) {
        const uint16_t* from = value_at(first, i);
#pragma GCC unroll 8
        for (size_t j = 0; j < kAtOnce; ++j)
          sums[j] = V::fma(magnitude<V>(V::load_f16(from + j * kPanelRows)), load<V>(gains_ + i), sums[j]);
      }
#pragma GCC unroll 8
      for (size_t j = 0; j < kAtOnce; ++j)
        value_sizes[first + j] = sum_of_lanes<V>(sums[j]) * scales[first + j];
    }
    Floats<V> largest = V::splat(kLeastSize);
    for (size_t j = 0; j < kChunkPositions; j += V::kLanes)
      largest = V::max(largest, load<V>(value_sizes + j));
    const float gain = 1 / largest_lane<V>(largest);
    for (size_t j = 0; j < kChunkPositions; j += V::kLanes)
      store<V>(value_sizes + j, V::max(V::splat(kLeastValueSize), load<V>(value_sizes + j) * gain));
  }

  void round_values() {
    float* columns = columns_;
    float gains[kChunkPositions];
    for (size_t j = 0; j < kChunkPositions; j += V::kLanes)
      store<V>(gains + j, load<V>(scales_ + kChunkPositions + j) / load<V>(value_sizes + j));
    Floats<V> squares = {};
    for (size_t i = 0; i < values.panel_count * kPanelRows; i += V::kLanes) {
      for (size_t first = 0; first < kChunkPositions; first += kPagePositions) {
        const uint16_t* from = value_at(first, i);
        for (size_t j = 0; j < kPagePositions; ++j)
          store<V>(columns + (first + j) * V::kLanes, V::load_f16(from + j * kPanelRows) * gains[first + j]);
      }
      const Floats<V> lengths = round_columns<V>(columns, i, values);
      squares = V::fma(lengths, lengths, squares);
    }
    squared_value_length = sum_of_lanes<V>(squares) / kChunkPositions;
  }

  const Chunk& chunk_;
  float* gains_;    // The inverse of each channel's size, for either matrix.
  float* columns_;  // [depth][kLanes], for either matrix.
  alignas(kLineBytes) float key_units_[kChunkPositions];
  alignas(kLineBytes) uint32_t key_starts_[kChunkPositions];
  alignas(kLineBytes) float scales_[2 * kChunkPositions];  // The cache's, of the keys and then the values.
};

}  // namespace aprhost::cpu::generic
