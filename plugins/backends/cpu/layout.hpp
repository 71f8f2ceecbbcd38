// How weights, keys and values lie in memory. Data only, so that code for any instruction set can include it.
//
// A matrix is cut into panels of 16 rows, the last padded with zeros. Within a panel the rows are
// interleaved so that a vector lane is an output: activations are broadcast, and nothing is summed across
// lanes. A panel is its blocks, one after another.
//
// Float forms. The depth is padded with zeros to whole blocks of 32.
//
//   f32, f16   [depth][16 rows]
//   bf16       [depth / 2][16 rows][2]
//
// Quantized forms. A *quad* is four consecutive values of each row, a byte each: [16 rows][4], which is one
// 64-byte line. Quads of fewer than 8 bits share lines (see Planes). A block holds, in this order:
//
//   scale      f16[16 rows]
//   minimum    f16[16 rows], if `has_minimum`
//   groups     if `group_count` > 1: the quads of each group's s, then, if `has_minimum`, those of its m
//   slices     one for each 32 values: 8 quads of codes
//
// A value is scale * s * level + minimum * m, where s and m are 1 in a block of one group. The level is
// kIq4Levels[code] if `has_table`, else code - offset. Codes and s of 8 bits are signed, all others unsigned.
#pragma once

#include <cstddef>
#include <cstdint>

#include "plugins/backends/shared/form.hpp"

namespace aprhost::cpu {

constexpr size_t kPanelRows = 16;
constexpr size_t kLineBytes = 64;
constexpr size_t kSliceValues = 32;
constexpr size_t kSliceQuads = 8;

// Some bits of each value of a quad: they lie in every byte of a line from bit `from` on, and belong at `to`.
struct Field {
  uint8_t line;
  uint8_t from;
  uint8_t to;
  uint8_t bits;  // Zero if the quad has no such field.
};

constexpr size_t kQuadFields = 3;

// A run of up to 8 quads, packed into whole lines.
struct Planes {
  size_t quad_count;
  size_t bytes;
  Field fields[kSliceQuads][kQuadFields];
};

using backends::Form;
using enum backends::Form;

struct Layout {
  const char* type;  // The tensor type that is packed in this form.
  size_t bits;
  size_t block_values = kSliceValues;
  size_t group_count = 1;
  size_t group_bits = 0;
  int offset = 0;
  bool has_minimum = false;
  bool has_table = false;

  // These follow from the above.
  Planes groups = {};
  Planes slice = {};
  size_t groups_offset = 0;
  size_t slices_offset = 0;
  size_t block_bytes = 0;
};

constexpr size_t kMinimumOffset = kPanelRows * sizeof(uint16_t);

// Of 5 and 6 bits, each line holds one quad whole, which a single mask reads; the other quads fill the rest.
static constexpr Planes planes_of(size_t bits, size_t quad_count) {
  Planes planes = {quad_count, quad_count * bits * kLineBytes / 8};
  for (size_t quad = 0; quad < quad_count; ++quad) {
    size_t count = 0;
    uint8_t to = 0;
    const auto add = [&](size_t line, size_t from, size_t width) {
      planes.fields[quad][count++] = {static_cast<uint8_t>(line), static_cast<uint8_t>(from), to,
                                      static_cast<uint8_t>(width)};
      to += width;
    };
    if (bits == 6 && quad % 4 < 2) {
      add(quad / 4 * 3 + quad % 2, 0, 6);
    } else if (bits == 6) {
      add(quad / 4 * 3 + 2, quad % 2 * 4, 4);
      add(quad / 4 * 3 + quad % 2, 6, 2);
    } else if (bits == 5 && quad < 5) {
      add(quad, 0, 5);
    } else if (bits == 5) {
      add(2 * (quad - 5), 5, 3);
      if (quad < 7) add(2 * (quad - 5) + 1, 5, 2);
      for (size_t line = 1; quad == 7 && line < 4; line += 2) add(line, 7, 1);
    } else {
      const size_t low = bits & ~size_t{1};
      add(quad * low / 8, quad * low % 8, low);
      if (bits != low) add(quad_count * low / 8, quad, 1);
    }
  }
  return planes;
}

static constexpr Layout completed(Layout layout) {
  const size_t factors = layout.has_minimum ? 2 : 1;
  if (layout.bits <= 8) {
    layout.groups = planes_of(layout.group_bits, layout.group_count / 4 * factors);
    layout.slice = planes_of(layout.bits, kSliceQuads);
    layout.groups_offset = kMinimumOffset * factors;
    layout.slices_offset = layout.groups_offset + layout.groups.bytes;
  }
  layout.block_bytes = layout.slices_offset + layout.block_values * layout.bits * kPanelRows / 8;
  return layout;
}

// In the order of Form.
constexpr Layout kLayouts[kFormCount] = {
    completed({.type = "f32", .bits = 32}),
    completed({.type = "f16", .bits = 16}),
    completed({.type = "bf16", .bits = 16}),
    completed({.type = "q4_0", .bits = 4, .offset = 8}),
    completed({.type = "q4_1", .bits = 4, .has_minimum = true}),
    completed({.type = "q5_0", .bits = 5, .offset = 16}),
    completed({.type = "q5_1", .bits = 5, .has_minimum = true}),
    completed({.type = "q8_0", .bits = 8}),
    completed({.type = "iq4_nl", .bits = 4, .has_table = true}),
    completed({.type = "q2_k",
               .bits = 2,
               .block_values = 256,
               .group_count = 16,
               .group_bits = 4,
               .has_minimum = true}),
    completed(
        {.type = "q3_k", .bits = 3, .block_values = 256, .group_count = 16, .group_bits = 8, .offset = 4}),
    completed({.type = "q4_k",
               .bits = 4,
               .block_values = 256,
               .group_count = 8,
               .group_bits = 6,
               .has_minimum = true}),
    completed({.type = "q5_k",
               .bits = 5,
               .block_values = 256,
               .group_count = 8,
               .group_bits = 6,
               .has_minimum = true}),
    completed(
        {.type = "q6_k", .bits = 6, .block_values = 256, .group_count = 16, .group_bits = 8, .offset = 32}),
    completed({.type = "iq4_xs",
               .bits = 4,
               .block_values = 256,
               .group_count = 8,
               .group_bits = 8,
               .has_table = true}),
};

// One head's share of a page of the cache is f16 or f32 panels, so that attention is two matrix products:
//
//   keys     [4 panels][head_size][16 positions]
//   values   [head_size / 16, rounded up][64 positions][16 elements]
//   scales   [keys, values][64 positions], as floats: the power of two by which each is to be multiplied
constexpr size_t kPagePositions = 64;

// Attention takes its softmax over fixed chunks of the context and merges them in order. So the chunks can go
// to different threads, or to one, with the same result.
constexpr size_t kChunkPages = 4;
constexpr size_t kChunkPositions = kChunkPages * kPagePositions;

}  // namespace aprhost::cpu
