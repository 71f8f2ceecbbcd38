// Packed weights as tiles.
#pragma once

#include "plugins/backends/cpu/amx/bf16.hpp"
#include "plugins/backends/cpu/dot/walk.hpp"
#include "plugins/backends/cpu/dot/weights.hpp"

namespace aprhost::cpu::amx {

// Decodes one slice of a panel, a quad at a time. F16 makes two tiles, of its high and its low parts.
template <Form kForm>
class SliceDecoder {
 public:
  // `index` counts from the block at `packed`.
  [[gnu::always_inline]] SliceDecoder(const std::byte* packed, size_t index, Tile* out)
      : column_{packed + index / kSlices * kLayout.block_bytes, 0}, slice_(index % kSlices), out_(out) {
    if constexpr (kLayout.bits <= 8) {
#pragma GCC unroll 2
      for (size_t g = 0; g < kGroups; ++g) {
        const size_t group = slice_ * kGroups + g;
        const Floats minimum = kLayout.has_minimum ? without_payload(column_.minimum(group)) : Floats{};
        scales_[g] = without_payload(column_.scale(group));
        shifts_[g] = Amx::fma(scales_[g], Amx::splat(-kBase - dot::kBias<Amx, kForm>), minimum);
      }
    }
  }

  [[gnu::always_inline]] void decode(size_t quad) const {
    if constexpr (kLayout.bits <= 8) {
      const Words codes = column_.quad(slice_, quad);
      const size_t g = quad * kGroups / kSliceQuads;
      const auto weight = [&](size_t k) __attribute__((always_inline)) {
        const Words based =
            merge_bytes(bits_of(Amx::splat(kBase)), kIsWide ? 0b0010 : 0b0100, codes, k * 0x01010101U);
        return bits_of(Amx::fma(from_bits(based), scales_[g], shifts_[g])) + kHalfStep;
      };
      out_->lines[2 * quad] = pair_of(weight(0), weight(1));
      out_->lines[2 * quad + 1] = pair_of(weight(2), weight(3));
    } else {
#pragma GCC unroll 2
      for (size_t pair = 2 * quad; pair < 2 * quad + 2; ++pair) {
        const std::byte* line = column_.block + pair * kLineBytes;
        if constexpr (kForm == kBf16) {
          out_->lines[pair] = generic::load<Amx, Words>(line);
        } else {
          split_pair(Amx::load_f16(line), Amx::load_f16(line + kLineBytes / 2), out_[0].lines[pair],
                     out_[1].lines[pair]);
        }
      }
    }
  }

 private:
  static constexpr Layout kLayout = kLayouts[kForm];
  static constexpr size_t kSlices = kLayout.block_values / kSliceValues;
  static constexpr size_t kGroups = kLayout.group_count / kSlices;
  // A byte that is put into the mantissa of this float adds itself to it, which saves a conversion. The
  // smaller one has room for only 7 bits, but cancels more exactly.
  static constexpr bool kIsWide = kLayout.bits == 8 || kLayout.has_table;
  static constexpr float kBase = kIsWide ? 32768 : 128;

  dot::Column<Amx, kForm> column_;
  size_t slice_;
  Tile* out_;
  Floats scales_[kGroups] = {};
  Floats shifts_[kGroups] = {};
};

}  // namespace aprhost::cpu::amx
