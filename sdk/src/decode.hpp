// One decoder for each tensor type that can be computed with.
#pragma once

#include <cstddef>
#include <span>

namespace aprhost::sdk::decode {

using Decoder = void(const std::byte* blocks, std::span<float> out);

Decoder f32, f16, bf16, q4_0, q4_1, q5_0, q5_1, q8_0, q2_k, q3_k, q4_k, q5_k, q6_k, iq4_nl, iq4_xs;

}  // namespace aprhost::sdk::decode
