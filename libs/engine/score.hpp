// The logits at every position of a fixed sequence of tokens.
#pragma once

#include <functional>
#include <span>

#include "core/backend.hpp"

namespace aprhost::engine {

// Feeds the tokens after the first `cached_count` in steps of as many rows as the program can give logits
// for, and hands each step's logits, [rows, vocabulary], to `receive`.
void score(core::Program& program, std::span<const int32_t> tokens, size_t cached_count,
           const std::function<void(std::span<const float> logits)>& receive);

}  // namespace aprhost::engine
