// The vector class for generic/, and for dot/ all but the products. Four vectors are one line of a panel.
#pragma once

#include <arm_neon.h>

#include "plugins/backends/cpu/generic/vectors.hpp"

namespace aprhost::cpu::armv8 {

// `Owner` is a type of the namespace whose files use it, so that no two instruction sets share an instance.
template <class Owner>
struct Vectors {
  using Floats = float32x4_t;
  using Words = uint32x4_t;
  using Ints = int32x4_t;
  using Shifted = uint8x16_t;
  static constexpr size_t kLanes = 4;
  static constexpr size_t kAccumulators = 24;
  static constexpr int kSignedBias = 0;
  static constexpr size_t kTileVectors = 4;

  static Floats splat(float x) { return vdupq_n_f32(x); }
  static Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
  static Floats max(Floats a, Floats b) { return vmaxq_f32(a, b); }
  static Floats min(Floats a, Floats b) { return vminq_f32(a, b); }
  static Floats load_f16(const void* from) { return vcvt_f32_f16(generic::load<Vectors, float16x4_t>(from)); }
  static void store_f16(uint16_t* to, Floats x) { vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(x))); }

  static Words insert(Words into, Words from, uint32_t mask) {
    return vbslq_u32(vdupq_n_u32(mask), from, into);
  }
  static Words look_up(const int8_t* table, Words codes) {
    return vreinterpretq_u32_s8(vqtbl1q_s8(vld1q_s8(table), vreinterpretq_u8_u32(codes)));
  }
  static Ints round(Floats x) { return vcvtnq_s32_f32(x); }
  static void store_bytes(int8_t* to, Ints first, Ints second) {
    vst1_s8(to, vmovn_s16(vuzp1q_s16(vreinterpretq_s16_s32(first), vreinterpretq_s16_s32(second))));
  }
  static int32_t largest(Ints x) { return vmaxvq_s32(x); }
  static int32_t sum(Ints x) { return vaddvq_s32(x); }
};

using Armv8 = Vectors<struct Own>;

// Fills in the quantized forms.
void add_quantized(Kernels& kernels);

}  // namespace aprhost::cpu::armv8
