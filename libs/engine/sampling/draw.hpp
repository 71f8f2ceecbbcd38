// A token that has been drawn or scored, and is yet to be reported.
#pragma once

#include <exception>
#include <vector>

#include "aprhost/abi/backend.h"

namespace aprhost::engine {

struct Draw {
  int32_t token = 0;
  // Only if the request wants log-probabilities.
  float logprob = 0;
  std::vector<aprh_candidate> best;
  std::exception_ptr error;  // In place of the rest.
};

}  // namespace aprhost::engine
