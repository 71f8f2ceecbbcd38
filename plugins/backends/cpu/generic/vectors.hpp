// The float kernels are written once, with the compiler's vector operators, over a class V that each
// instruction set defines in its own namespace:
//
//   using Floats, Words;                  vectors of float and uint32_t, with kLanes lanes: 4, 8 or 16
//   kLanes, kAccumulators                 the latter: how many vectors a tile may keep in registers
//   Floats splat(float)
//   Floats fma(Floats a, Floats b, Floats c)          a * b + c
//   Floats max(Floats a, Floats b), min(...)          b if it is NaN
//   Floats load_f16(const void*)
//   void store_f16(uint16_t*, Floats)
#pragma once

#include "plugins/backends/cpu/kernels.hpp"

namespace aprhost::cpu::generic {

template <class V>
using Floats = typename V::Floats;

template <class V>
constexpr size_t least(size_t a, size_t b) {
  return a < b ? a : b;
}

// The size of the next part when `count` things are cut into the fewest, even parts of at most `most`.
template <class V>
constexpr size_t even_part(size_t count, size_t most) {
  if (count <= most) return count;
  return count >= most * most ? most : (count - 1) / ((count + most - 1) / most) + 1;
}

template <class V, class Vector = Floats<V>>
[[gnu::always_inline]] inline Vector load(const void* from) {
  Vector vector;
  __builtin_memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class V>
[[gnu::always_inline]] inline void store(float* to, Floats<V> vector) {
  __builtin_memcpy(to, &vector, sizeof vector);
}

// Stores at most `count` lanes.
template <class V>
[[gnu::always_inline]] inline void store(float* to, Floats<V> vector, size_t count) {
  if (count >= V::kLanes) [[likely]] {
    store<V>(to, vector);
  } else {
    float lanes[V::kLanes];
    store<V>(lanes, vector);
    __builtin_memcpy(to, lanes, count * sizeof(float));
  }
}

// The first `count` lanes of `vector`, and `rest` in the others.
template <class V>
[[gnu::always_inline]] inline Floats<V> first_lanes(Floats<V> vector, size_t count, float rest) {
  static constexpr float kIndexes[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load<V>(kIndexes) < V::splat(static_cast<int>(count)) ? vector : V::splat(rest);
}

// Folds the lanes with `both`, which takes two vectors of four.
template <class V, class Both>
[[gnu::always_inline]] inline float fold_lanes(Floats<V> vector, Both both) {
  using Four = float __attribute__((vector_size(16)));
  Four parts[V::kLanes / 4];
  __builtin_memcpy(parts, &vector, sizeof vector);
  Four four = parts[0];
#pragma GCC unroll 4
  for (size_t i = 1; i < V::kLanes / 4; ++i) four = both(four, parts[i]);
  four = both(four, __builtin_shufflevector(four, four, 2, 3, 0, 1));
  return both(four, __builtin_shufflevector(four, four, 1, 0, 3, 2))[0];
}

template <class V>
[[gnu::always_inline]] inline float sum_of_lanes(Floats<V> vector) {
  return fold_lanes<V>(vector, [](auto a, auto b) { return a + b; });
}

// The address need not be valid.
template <class V>
[[gnu::always_inline]] inline void prefetch(const void* base, uintptr_t offset) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(base) + offset));
}

// exp(x) for x up to 89, within 3e-7 of its value. It is zero below -87.7 and infinite above 88.4.
template <class V>
[[gnu::always_inline]] inline Floats<V> exponential(Floats<V> x) {
  // Adding this rounds to an integer, and leaves that with the exponent's bias in the low bits.
  const Floats<V> rounder = V::splat(0x1.8p23F + 127);
  x = V::max(V::splat(-88), x);
  const Floats<V> shifted = V::fma(x, V::splat(1.44269504F), rounder);
  const Floats<V> n = shifted - rounder;
  const Floats<V> r = V::fma(n, V::splat(2.12194440e-4F), V::fma(n, V::splat(-0.693359375F), x));
  Floats<V> p = V::fma(V::splat(8.2903147e-3F), r, V::splat(4.1897929e-2F));
  p = V::fma(p, r, V::splat(0.16667636F));
  p = V::fma(p, r, V::splat(0.49999150F));
  p = V::fma(p, r, V::splat(0.99999970F));
  p = V::fma(p, r, V::splat(1));
  return p * reinterpret_cast<Floats<V>>(reinterpret_cast<typename V::Words>(shifted) << 23);
}

// cap * tanh(x / cap)
template <class V>
[[gnu::always_inline]] inline Floats<V> soft_cap(Floats<V> x, float cap) {
  const Floats<V> u = x * (1 / cap);
  const Floats<V> one = V::splat(1);
  const Floats<V> far = one - V::splat(2) / (one + exponential<V>(V::min(V::splat(89), u + u)));
  // Near zero that difference would lose its digits, and the series takes over.
  const Floats<V> square = u * u;
  Floats<V> series = V::fma(V::splat(62.0F / 2835), square, V::splat(-17.0F / 315));
  series = V::fma(series, square, V::splat(2.0F / 15));
  series = V::fma(series, square, V::splat(-1.0F / 3));
  return square < V::splat(0.1F) ? x * V::fma(series, square, one) : far * cap;
}

}  // namespace aprhost::cpu::generic
