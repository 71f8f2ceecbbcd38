// Element-wise kernels and norms.
#pragma once

#include "plugins/backends/cpu/generic/vectors.hpp"

namespace aprhost::cpu::generic {

// SiLU and GELU are x * sigmoid(u), since (1 + tanh(u)) / 2 = sigmoid(2 u).
template <class V, Activation kActivation>
[[gnu::always_inline]] inline Floats<V> activate(Floats<V> x, float parameter) {
  if constexpr (kActivation == Activation::kNone) return x;
  if constexpr (kActivation == Activation::kScale) return x * parameter;
  if constexpr (kActivation == Activation::kSoftcap) return soft_cap<V>(x, parameter);
  Floats<V> minus_u = -x;
  if constexpr (kActivation == Activation::kGeluTanh) {
    minus_u = x * V::fma(x * x, V::splat(-1.5957691216 * 0.044715), V::splat(-1.5957691216));
  }
  return (kActivation == Activation::kSigmoid ? V::splat(1) : x) /
         (V::splat(1) + exponential<V>(V::min(V::splat(89), minus_u)));
}

template <class V, Activation kActivation>
void combine_with(const Combination c) {
  constexpr size_t kAheadRows = 3;
  for (size_t row = 0; row < c.row_count; ++row) {
    for (size_t i = 0; i < c.width; i += V::kLanes) {
      // A product's rows are too short for the processor to see what comes next.
      if (i % kPanelRows == 0 && row + kAheadRows < c.row_count) {
        prefetch<V>(c.out, ((row + kAheadRows) * c.out_stride + i) * sizeof(float));
        if (c.addend.data != nullptr)
          prefetch<V>(c.addend.data, ((row + kAheadRows) * c.addend.stride + i) * sizeof(float));
      }
      Floats<V> y = load<V>(c.x.data + row * c.x.stride + i);
      if (c.bias != nullptr) y += load<V>(c.bias + i);
      y = activate<V, kActivation>(y, c.parameter);
      if (c.factor.data != nullptr) {
        Floats<V> factor = load<V>(c.factor.data + row * c.factor.stride + i);
        if (c.factor_bias != nullptr) factor += load<V>(c.factor_bias + i);
        y *= factor;
      }
      if (c.addend.data != nullptr) y += load<V>(c.addend.data + row * c.addend.stride + i);
      store<V>(c.out + row * c.out_stride + i, y, c.width - i);
    }
  }
}

template <class V>
void combine(const Combination& combination) {
  switch (combination.activation) {
    case Activation::kNone: return combine_with<V, Activation::kNone>(combination);
    case Activation::kSilu: return combine_with<V, Activation::kSilu>(combination);
    case Activation::kGeluTanh: return combine_with<V, Activation::kGeluTanh>(combination);
    case Activation::kSigmoid: return combine_with<V, Activation::kSigmoid>(combination);
    case Activation::kScale: return combine_with<V, Activation::kScale>(combination);
    case Activation::kSoftcap: return combine_with<V, Activation::kSoftcap>(combination);
  }
}

// The mean of term(x[i]).
template <class V, class Term>
float mean_of(const float* x, size_t width, Term term) {
  Floats<V> sums[4] = {};
  size_t i = 0;
  for (; i + 4 * V::kLanes <= width; i += 4 * V::kLanes) {
    for (size_t j = 0; j < 4; ++j) sums[j] += term(load<V>(x + i + j * V::kLanes));
  }
  for (; i < width; i += V::kLanes) sums[0] += first_lanes<V>(term(load<V>(x + i)), width - i, 0);
  return sum_of_lanes<V>((sums[0] + sums[1]) + (sums[2] + sums[3])) / width;
}

// Of the distances from `centre`.
template <class V>
double mean_square(const float* x, size_t width, Floats<V> centre) {
  const float mean = mean_of<V>(x, width, [&](Floats<V> v) { return (v - centre) * (v - centre); });
  if (!__builtin_isinf(mean)) return mean;
  // The squares overflowed, which would turn the row into zeros.
  constexpr float kShrink = 0x1p-80F;
  return 0x1p160 * mean_of<V>(x, width, [&](Floats<V> v) {
           return ((v - centre) * kShrink) * ((v - centre) * kShrink);
         });
}

template <class V>
void normalize(const Norm& norm, const float* x, float* out) {
  const auto [scale, bias, width, epsilon] = norm;
  const Floats<V> mean = V::splat(bias != nullptr ? mean_of<V>(x, width, [](Floats<V> v) { return v; }) : 0);
  const Floats<V> gain = V::splat(1 / __builtin_sqrt(mean_square<V>(x, width, mean) + epsilon));
  for (size_t i = 0; i < width; i += V::kLanes) {
    Floats<V> y = (load<V>(x + i) - mean) * gain * load<V>(scale + i);
    if (bias != nullptr) y += load<V>(bias + i);
    store<V>(out + i, y, width - i);
  }
}

template <class V>
float narrow(const float* x, size_t count, uint16_t* out) {
  Floats<V> peaks = {};
  for (size_t i = 0; i < count; i += V::kLanes)
    peaks = V::max(V::max(load<V>(x + i), -load<V>(x + i)), peaks);
  const float peak = fold_lanes<V>(peaks, [](auto a, auto b) { return a > b ? a : b; });
  float scale = 1;
  // From 2^-8 on, what f16 rounds away near zero is under 2^-17 of the peak.
  if ((peak >= 0x1p15F && __builtin_isfinite(peak) != 0) || (peak < 0x1p-8F && peak != 0)) {
    const uint32_t exponent = __builtin_bit_cast(uint32_t, peak > 0x1p-100F ? peak : 0x1p-100F) & 0x7F800000U;
    scale = __builtin_bit_cast(float, exponent) * 0x1p-14F;
  }
  const Floats<V> gain = V::splat(1 / scale);
  for (size_t i = 0; i < count; i += V::kLanes) {
    const Floats<V> value = load<V>(x + i);
    // Adding value * 0 turns an infinity into a NaN, which the host will see.
    V::store_f16(out + i, value * gain + value * V::splat(0));
  }
  return scale;
}

}  // namespace aprhost::cpu::generic
