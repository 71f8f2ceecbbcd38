#include "plugins/backends/cuda/narrowing.hpp"

#include <algorithm>
#include <numeric>
#include <span>

namespace aprhost::cuda {

std::optional<Narrowing> narrowing_of(const backends::Plan& plan) {
  using backends::Stage;
  const std::span stages = plan.stages;
  Narrowing narrowing = {plan.first_output_stage};
  // The queries were prepared with the keys, and may lie in no value.
  if (narrowing.stage != 0 && stages[narrowing.stage - 1].kind == Stage::Kind::kStore) ++narrowing.stage;
  const std::span rest = stages.subspan(narrowing.stage);
  const auto multiplies = [](const Stage& stage) {
    return stage.kind == Stage::Kind::kMultiply || stage.kind == Stage::Kind::kExperts;
  };
  if (rest.empty() || std::ranges::none_of(rest.first(rest.size() - 1), multiplies)) return std::nullopt;

  std::vector<bool> is_read(plan.widths.size());
  for (const Stage& stage : rest) {
    for (const backends::ValueId value : stage.inputs) {
      if (value != backends::kNoValue) is_read[value] = true;
    }
  }
  for (size_t index = 0; index < stages.size(); ++index) {
    if (index >= narrowing.stage && stages[index].kind != Stage::Kind::kAngles) continue;
    for (const backends::ValueId value : stages[index].outputs) {
      if (is_read[value]) narrowing.carried.push_back(value);
    }
  }
  return narrowing;
}

OutputBatch::OutputBatch(const aprh_limits& limits)
    : tokens_(limits.max_outputs),
      positions_(limits.max_outputs),
      sequences_(limits.max_outputs),
      all_rows_(limits.max_outputs) {
  std::iota(all_rows_.begin(), all_rows_.end(), 0);
}

std::optional<aprh_batch> OutputBatch::of(const aprh_batch& batch) {
  if (batch.output_count == 0 || batch.output_count > batch.row_count / 2) return std::nullopt;
  for (uint32_t i = 0; i < batch.output_count; ++i) {
    const uint32_t row = batch.output_rows[i];
    tokens_[i] = batch.tokens[row];
    positions_[i] = batch.positions[row];
    sequences_[i] = batch.sequences[row];
    if (i != 0 && sequences_[i] == sequences_[i - 1] && row != batch.output_rows[i - 1] + 1)
      return std::nullopt;
  }
  aprh_batch outputs = batch;
  outputs.row_count = batch.output_count;
  outputs.tokens = tokens_.data();
  outputs.positions = positions_.data();
  outputs.sequences = sequences_.data();
  outputs.output_rows = all_rows_.data();
  outputs.start_states = outputs.end_states = nullptr;
  return outputs;
}

}  // namespace aprhost::cuda
