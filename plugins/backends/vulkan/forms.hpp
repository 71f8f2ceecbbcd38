// How matrices lie in device memory. Every tensor type maps to one scheme without loss, and
// shaders/weights.glsl reads it with aligned loads of up to 16 bytes.
//
// A *panel* is 8 rows, and a *slice* is 32 values of a row; both are padded with zeros. A panel holds these
// planes, one after another:
//
//   low       [slice][low_bits / 4][8 rows] of 16 bytes; with 2 bits, [slice][8 rows] of 8 bytes
//   high      [slice][8 rows] of 4 * high_bits bytes
//   factors   [slice][8 rows] of 2 or 4 bytes
//   blocks    [slice / 8][8 rows] of two f16: the scale and the minimum's scale of a 256-value block
//   gains     [8 rows] of a float: the power of two by which the row is multiplied before it is rounded to
//   f16
//
// Floats lie in `low` as they are. Codes lie in *quads*: four consecutive values, one in each byte of a word.
// Quad i of a slice is in word i % 4 from bit i / 4 * 4 of a 4-bit plane, in word i / 4 from bit i % 4 * 2 of
// a 2-bit plane, and from bit i of a 1-bit plane. A value is scale * (code - offset) + minimum.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

namespace aprhost::vulkan {

constexpr uint32_t kPanelRows = 8;
constexpr uint32_t kSliceValues = 32;

// What a slice has in the factor plane. Groups are multiplied by their block's scales.
enum class Factors : uint32_t {
  kNone,
  kScale,             // f16
  kScaleAndMinimum,   // f16, f16
  kGroupOf32,         // A byte of scale and one of minimum.
  kSignedGroupsOf16,  // A signed byte of scale for each half.
  kNibbleGroupsOf16,  // For each half a nibble of scale and one of minimum.
};

enum class Coding : uint32_t { kPlain, kTable, kBf16 };

struct Form {
  uint32_t low_bits;
  uint32_t high_bits = 0;
  Factors factors = Factors::kNone;
  uint32_t offset = 0;
  Coding coding = Coding::kPlain;

  constexpr bool has_blocks() const { return factors >= Factors::kGroupOf32; }
  constexpr uint32_t factor_bytes() const {
    return factors == Factors::kNone ? 0 : factors == Factors::kScaleAndMinimum ? 4 : 2;
  }
  constexpr uint64_t panel_bytes(uint64_t slice_count) const {
    return slice_count *
               (kPanelRows * (4 * (low_bits + high_bits) + factor_bytes()) + (has_blocks() ? 4 : 0)) +
           kPanelRows * sizeof(float);
  }
  // The first specialisation constants of the shaders that read it.
  std::vector<uint32_t> constants() const {
    return {low_bits, high_bits, static_cast<uint32_t>(factors), static_cast<uint32_t>(coding), offset};
  }
};

struct Packer {
  std::string_view type;
  Form form;
  // Writes a tensor's row of `depth` values, which may be unaligned, as row `row` of a zeroed panel.
  void (*pack)(const std::byte* source, uint64_t depth, uint32_t row, std::byte* panel);
};

// Null if there is none.
const Packer* find_packer(std::string_view type);

}  // namespace aprhost::vulkan
