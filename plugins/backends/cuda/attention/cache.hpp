// Where keys and values lie on the device. Host code and kernels share these functions.
#pragma once

#include <cmath>

#include "plugins/backends/cuda/layout.hpp"

namespace aprhost::cuda {

constexpr uint32_t kPageSlots = 64;

// Keys or values of one attention node: [page][head], and then as f16 [slot / 8][column / 8][slot % 8][column
// % 8], which are the matrices that tensor cores read from shared memory. As float32, keys are [column /
// 4][slot][4] and values [slot][column]. Heads are padded with zeros to whole steps.
struct Cache {
  void* data;
  uint32_t head_count;
  uint32_t head_size;
  bool holds_values;
  bool is_f32;
  uint32_t kind;  // APRH_CACHE_PAGE or APRH_CACHE_WINDOW_PAGE.
  float gain;     // The power of two by which everything in it was multiplied.

  constexpr uint16_t* halves() const { return static_cast<uint16_t*>(data); }
  constexpr float* floats() const { return static_cast<float*>(data); }
  constexpr size_t page_bytes() const { return page_values() * (is_f32 ? sizeof(float) : sizeof(uint16_t)); }
  // An infinity is stored as a NaN, which the host will see.
  static constexpr float to_stored_float(float value) { return value + value * 0; }
  // What is rounded to f16 and stored. Beyond the range of f16 that is a NaN, which the host will see.
  constexpr float to_stored(float value) const {
    constexpr float kLargest = 65504;
    const float scaled = value * gain;
    return scaled > kLargest || scaled < -kLargest ? NAN : scaled;
  }
  constexpr uint32_t padded_size() const { return parts(head_size, kStepValues) * kStepValues; }
  constexpr uint32_t head_values() const { return padded_size() * kPageSlots; }
  constexpr size_t page_values() const { return size_t{head_count} * head_values(); }
  // Each of these is for float32, and then for f16.
  constexpr uint32_t float_offset_in_head(uint32_t slot, uint32_t i) const {
    return holds_values ? slot * padded_size() + i : (i / 4 * kPageSlots + slot) * 4 + i % 4;
  }
  constexpr uint32_t offset_in_head(uint32_t slot, uint32_t i) const {
    return (slot / 8 * padded_size() + i / 8 * 8 + slot % 8) * 8 + i % 8;
  }
  // Within a page.
  constexpr size_t float_offset(uint32_t slot, uint32_t column) const {
    return size_t{column / head_size} * head_values() + float_offset_in_head(slot, column % head_size);
  }
  constexpr size_t offset(uint32_t slot, uint32_t column) const {
    return size_t{column / head_size} * head_values() + offset_in_head(slot, column % head_size);
  }
};

}  // namespace aprhost::cuda
