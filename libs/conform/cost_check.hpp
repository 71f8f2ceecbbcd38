// Whether a backend tells the truth about what a graph would cost in memory.
#pragma once

#include "libs/conform/suite.hpp"

namespace aprhost::conform {

// `backend` is the subject's id, with its device if it has one. Throws Refusal if it states no cost.
void check_cost(const Subject& subject, const std::string& backend, Result& result);

}  // namespace aprhost::conform
