// The stages that compute each row from the same row of their inputs. Those that follow each other run as one
// loop, so they wait at no barrier and a row stays in the L1 cache.
#pragma once

#include <span>

#include "plugins/backends/cpu/operations/operation.hpp"

namespace aprhost::cpu {

bool is_row_stage(const Stage& stage);

class RowStages {
 public:
  RowStages(std::span<const Stage> stages, const Context& context) : stages_(stages), context_(context) {}

  // The values that they write for a row.
  size_t width() const;
  void compute(size_t row) const;
  // All the rows.
  void run() const;

 private:
  std::span<const Stage> stages_;
  const Context& context_;
};

}  // namespace aprhost::cpu
