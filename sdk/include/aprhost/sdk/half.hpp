// The two 16-bit float formats. Widening is exact; narrowing rounds to nearest, ties to even.
#pragma once

#include <bit>
#include <cstdint>

namespace aprhost::sdk {

inline float f16_to_float(uint16_t half) {
  const uint32_t sign = uint32_t{half & 0x8000U} << 16;
  const uint32_t rest = uint32_t{half & 0x7FFFU} << 13;
  // Scaling by 2^112 moves the exponent's bias, and normalises subnormals too.
  const uint32_t finite = std::bit_cast<uint32_t>(std::bit_cast<float>(rest) * 0x1p112F);
  return std::bit_cast<float>(sign | (rest >= 0x0F800000U ? rest | 0x7F800000U : finite));
}

inline uint16_t float_to_f16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t sign = (bits >> 16) & 0x8000U;
  const uint32_t rest = bits & 0x7FFFFFFFU;
  if (rest > 0x7F800000U) return sign | 0x7E00U;
  if (rest >= 0x47800000U) return sign | 0x7C00U;
  // Below 2^-14 the result is subnormal. Floats from 0.5 to 1 have its spacing, so an addition rounds it.
  if (rest < 0x38800000U) return sign | (std::bit_cast<uint32_t>(std::bit_cast<float>(rest) + 0.5F) & 0x7FFU);
  return sign | ((rest - 0x38000000U + 0xFFFU + ((rest >> 13) & 1)) >> 13);
}

inline float bf16_to_float(uint16_t half) { return std::bit_cast<float>(uint32_t{half} << 16); }

inline uint16_t float_to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7FFFFFFFU) > 0x7F800000U) return (bits >> 16) | 0x40U;
  return (bits + 0x7FFFU + ((bits >> 16) & 1)) >> 16;
}

}  // namespace aprhost::sdk
