// One lane's part of a packed chunk, decoded to f16.
#pragma once

#include "plugins/backends/cuda/kernels/weights.cuh"

namespace aprhost::cuda {

// A decoded weight is multiplied by its row's gain and by this.
constexpr float half_gain(Form form) { return is_float(form) ? 1 : 0x1p-16F; }

// `operand` gives one of the eight half steps as a tensor core's first operand: x and y are the lane's
// columns 4t and 4t + 2 of the two sides, and z and w its columns 4t + 1 and 4t + 3. Call it with constants.
template <Form kForm, bool = is_float(kForm)>
class HalfChunk;

template <Form kForm>
class HalfChunk<kForm, true> {
 public:
  // `gains` are those of the lane's pair.
  __device__ __forceinline__ HalfChunk(const std::byte* chunk, uint32_t lane, float2 gains)
      : chunk_(chunk), lane_(lane), gains_(gains) {}

  __device__ __forceinline__ uint4 operand(uint32_t half_step) const {
    if constexpr (kForm == Form::kF16) {
      const auto w = load<uint4>(chunk_ + word_offset(16, lane_, 4 * half_step));
      return {__byte_perm(w.x, w.y, 0x5410), __byte_perm(w.z, w.w, 0x5410), __byte_perm(w.x, w.y, 0x7632),
              __byte_perm(w.z, w.w, 0x7632)};
    } else {
      float4 w[2];
      load_floats<kForm>(chunk_, lane_, half_step, w);
      return {ptx::round_to_halves(w[0].x * gains_.x, w[0].z * gains_.x),
              ptx::round_to_halves(w[1].x * gains_.y, w[1].z * gains_.y),
              ptx::round_to_halves(w[0].y * gains_.x, w[0].w * gains_.x),
              ptx::round_to_halves(w[1].y * gains_.y, w[1].w * gains_.y)};
    }
  }

 private:
  const std::byte* chunk_;
  uint32_t lane_;
  float2 gains_;
};

// A byte is the subnormal f16 of that number times 2^-24, so one multiply-add turns two codes into weights.
// The codes fill their bytes from the top, which leaves a row's weights as large as an f16 scale allows.
template <Form kForm>
class HalfChunk<kForm, false> {
 public:
  __device__ __forceinline__ HalfChunk(const std::byte* chunk, uint32_t lane, float2 gains)
      : chunk_(chunk, lane), gains_(gains) {
    if constexpr (layout_of(kForm).is_signed()) chunk_.flip_signs();
  }

  __device__ __forceinline__ uint4 operand(uint32_t half_step) const {
    const uint32_t scales = scales_of(half_step);
    const uint32_t minimums = minimums_of(half_step, scales);
    const auto two = [&](uint32_t side, uint32_t selector) {
      return ptx::fma_halves(__byte_perm(bytes_of(half_step, side), 0, selector),
                             ptx::repeat_half(scales, side != 0), ptx::repeat_half(minimums, side != 0));
    };
    return {two(0, 0x4240), two(1, 0x4240), two(0, 0x4341), two(1, 0x4341)};
  }

 private:
  static constexpr uint32_t kBoth = 0x00010001;
  static constexpr uint32_t kOnes = 0x3C00 * kBoth;
  static constexpr uint32_t kSigns = 0x8000 * kBoth;

  // Without a minimum they are 128 too large.
  __device__ __forceinline__ uint32_t bytes_of(uint32_t half_step, uint32_t side) const {
    constexpr Layout kLayout = layout_of(kForm);
    return kLayout.has_table ? chunk_.codes(half_step / 2, half_step % 2, side) ^ 0x80808080
                             : chunk_.stored_codes(2 * half_step + side, 8 - kLayout.bits());
  }

  // From here on, words have an f16 for each side.
  __device__ __forceinline__ uint32_t gained(uint32_t halves, float factor) const {
    return ptx::round_to_halves(ptx::widen_half(halves) * (gains_.x * factor),
                                ptx::widen_half(halves >> 16) * (gains_.y * factor));
  }

  // A field of the groups, put into the fraction of `base`, less `base`. That is exact.
  __device__ __forceinline__ uint32_t group_field(uint32_t half_step, uint32_t shift, uint32_t base) const {
    constexpr Layout kLayout = layout_of(kForm);
    if (kLayout.has_groups_of_16()) shift += half_step % 2 * 8;
    uint32_t word = chunk_.group_word(half_step / 2) ^ (base & 128) * 0x01010101;
    if (kLayout.groups == Groups::kNibblesOf16) word = word >> shift % 8 & 0x0F0F0F0F;
    return ptx::fma_halves(__byte_perm(word, base, shift < 8 ? 0x5250 : 0x5351), kOnes,
                           base * kBoth | kSigns);
  }

  __device__ __forceinline__ uint32_t scales_of(uint32_t half_step) const {
    constexpr Layout kLayout = layout_of(kForm);
    constexpr float kFactor = kLayout.has_table ? 256 : 1U << kLayout.bits();
    if constexpr (kLayout.groups == Groups::kScale) {
      return gained(chunk_.group_word(half_step / 2), kFactor);
    } else {
      // The last bit of 1024 is worth one. With 128 more, the field's sign is flipped.
      const uint32_t s = group_field(half_step, 0, kLayout.has_minimum ? 0x6400 : 0x6480);
      return ptx::fma_halves(s, gained(chunk_.extra_word(0), kFactor), kSigns);
    }
  }

  __device__ __forceinline__ uint32_t minimums_of(uint32_t half_step,
                                                  [[maybe_unused]] uint32_t scales) const {
    constexpr Layout kLayout = layout_of(kForm);
    if constexpr (!kLayout.has_minimum) {
      return ptx::fma_halves(scales, 128 * kBoth | kSigns, kSigns);
    } else if constexpr (kLayout.groups == Groups::kScale) {
      return gained(chunk_.extra_word(half_step / 2), half_gain(kForm));
    } else {
      // The last bit of one is worth 2^-10, which keeps the other factor away from the subnormals.
      const uint32_t m = group_field(half_step, kLayout.has_groups_of_16() ? 4 : 8, 0x3C00);
      return ptx::fma_halves(m, gained(chunk_.extra_word(1), -0x1p10F * half_gain(kForm)), kSigns);
    }
  }

  QuantizedChunk<kForm> chunk_;
  float2 gains_;
};

}  // namespace aprhost::cuda
