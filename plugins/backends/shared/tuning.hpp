// Parameters of kernels whose best value depends on the card.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>

namespace aprhost::backends {

// The first of `candidates`, unless APRHOST_TUNING, a list such as "cuda.a=1,cuda.b=2", names another. Throws
// if that is not among them. It logs the candidates, which is how the GPU check finds what to sweep. Call it
// when a graph is compiled, not in a step.
uint32_t tuned(std::string_view name, std::initializer_list<uint32_t> candidates);

}  // namespace aprhost::backends
