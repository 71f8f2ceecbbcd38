// Where weights and values lie on the device. Host code and kernels share these functions.
//
// A matrix is stored in the order in which a tensor core's lanes take it. A tile is 8 pairs of rows, and a
// chunk is 128 columns of a tile, in 4 steps of 32. Lane 4g + t holds both rows (sides) of pair g, and in
// each half of a step the quad of columns 4t to 4t + 3. So a lane has 16 quads of a chunk, which it reads
// with 128-bit loads that are adjacent across the warp.
#pragma once

#include <cstddef>
#include <cstdint>

#include "plugins/backends/shared/form.hpp"
#include "plugins/backends/shared/gain.hpp"

namespace aprhost::cuda {

constexpr uint32_t kLanes = 32;
constexpr uint32_t kTilePairs = 8;
constexpr uint32_t kStepValues = 32;
constexpr uint32_t kChunkSteps = 4;
constexpr uint32_t kChunkValues = kChunkSteps * kStepValues;

constexpr uint32_t parts(uint32_t count, uint32_t size) { return (count + size - 1) / size; }
constexpr uint32_t at_most(uint32_t value, uint32_t limit) { return value < limit ? value : limit; }

// The floats from one row of a value to the next. Those past the width are zero and are never written, so
// kernels read whole chunks.
constexpr uint32_t stride_of(uint32_t width) { return parts(width, kChunkValues) * kChunkValues; }

using backends::Form;
using backends::gain_bits;

constexpr bool is_float(Form form) { return form <= Form::kBf16; }

// What the 16 bits that each row has for each step mean. A weight is scale * code + minimum.
enum class Groups {
  kNone,
  kScale,        // The scale, as f16. A second array holds the minimums.
  kBytesOf32,    // A signed s and an m: scale = d * s and minimum = -dmin * m, with f16 d and dmin per chunk.
  kBytesOf16,    // A signed s for each half of the step.
  kNibblesOf16,  // An s and an m for each half of the step.
};

// A chunk is the plane of the codes' low bits, the plane of their high bits, the groups as
// [pair][step][side], and then the extras: minimums like the groups, or [pair][d, dmin][side].
struct Layout {
  uint32_t low_bits;
  uint32_t high_bits = 0;
  Groups groups = Groups::kNone;
  bool has_minimum = false;
  bool has_table = false;

  constexpr uint32_t bits() const { return low_bits + high_bits; }
  // Such codes are two's complement, and are unpacked into the top of a byte, which is then worth `unit`.
  constexpr bool is_signed() const { return groups != Groups::kNone && !has_minimum && !has_table; }
  constexpr uint32_t code_shift() const { return is_signed() ? 8 - bits() : 0; }
  constexpr float unit() const { return 1.0F / (1U << code_shift()); }
  constexpr bool has_groups_of_16() const {
    return groups == Groups::kBytesOf16 || groups == Groups::kNibblesOf16;
  }
  // The 32-bit words that one pair has among the extras.
  constexpr uint32_t extra_words() const {
    if (groups == Groups::kNone) return 0;
    if (groups == Groups::kScale) return has_minimum ? kChunkSteps : 0;
    return has_minimum ? 2 : 1;
  }
  constexpr uint32_t high_offset() const { return 256 * low_bits; }
  constexpr uint32_t groups_offset() const { return 256 * bits(); }
  constexpr uint32_t extra_offset() const { return groups_offset() + (groups == Groups::kNone ? 0 : 128); }
  constexpr uint32_t chunk_bytes() const { return extra_offset() + extra_words() * 4 * kTilePairs; }
};

constexpr Layout layout_of(Form form) {
  switch (form) {
    case Form::kF32: return {32};
    case Form::kQ40: return {4, 0, Groups::kScale};
    case Form::kQ41: return {4, 0, Groups::kScale, true};
    case Form::kQ50: return {4, 1, Groups::kScale};
    case Form::kQ51: return {4, 1, Groups::kScale, true};
    case Form::kQ80: return {8, 0, Groups::kScale};
    case Form::kQ2K: return {2, 0, Groups::kNibblesOf16, true};
    case Form::kQ3K: return {2, 1, Groups::kBytesOf16};
    case Form::kQ4K: return {4, 0, Groups::kBytesOf32, true};
    case Form::kQ5K: return {4, 1, Groups::kBytesOf32, true};
    case Form::kQ6K: return {4, 2, Groups::kBytesOf16};
    case Form::kIq4Nl: return {4, 0, Groups::kScale, false, true};
    case Form::kIq4Xs: return {4, 0, Groups::kBytesOf32, false, true};
    default: return {16};
  }
}

// The order of a tensor core's first operand.
constexpr uint32_t quad_index(uint32_t step, uint32_t half, uint32_t side) {
  return 4 * step + 2 * half + side;
}

// The byte at which a lane's word lies in a plane. In a plane of up to 8 bits, each byte of a word belongs to
// one column, and 8 / bits quads share the word, the first in the lowest bits. In a wider one a quad's values
// follow each other.
constexpr uint32_t word_offset(uint32_t plane_bits, uint32_t lane, uint32_t word) {
  return plane_bits == 1 ? lane * 8 + word * 4 : word / 4 * 512 + lane * 16 + word % 4 * 4;
}

// The two rows of a pair are those that the next op combines: `distance` is half a head before rope, zero for
// the same row of two matrices, and otherwise one.
constexpr uint32_t first_of_pair(uint32_t pair, uint32_t distance) {
  return distance == 0 ? pair : pair / distance * 2 * distance + pair % distance;
}
constexpr uint32_t pair_count(uint32_t width, uint32_t distance) {
  return distance == 0 ? width : parts(width, 2);
}

// The experts of a stack follow each other, each with `tile_count` tiles.
struct Matrix {
  const std::byte* tiles;
  // [pair][side]: the power of two by which a row is multiplied before it is rounded to f16.
  const float* gains;
  Form form;
  uint32_t tile_count;
  uint32_t chunk_count;
  uint32_t chunk_bytes;
};

}  // namespace aprhost::cuda
