// Whether a model's Q and K rows are in the wrong order for RoPE, with no source to compare with.
#pragma once

#include <optional>

#include "libs/diagnose/specimen.hpp"

namespace aprhost::diagnose {

// The perplexity on the sample prose with the rows reordered, if that is far below `perplexity`, the model's
// own. Reordering a sound model can only harm it, however weak it is. Memory may hold the weights only once,
// so `program` is released meanwhile, and compiled again.
std::optional<double> perplexity_if_reordered(const Specimen& specimen, engine::BackendChoice choice,
                                              double perplexity, std::unique_ptr<core::Program>& program);

}  // namespace aprhost::diagnose
