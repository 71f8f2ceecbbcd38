#include "plugins/backends/vulkan/results.hpp"

namespace aprhost::vulkan {
namespace {

constexpr uint32_t kSegmentLogits = 2048;  // As in shaders/top.comp.
constexpr uint32_t kMostCandidates = 256;

struct TopArguments {
  uint32_t width, stride, top_stride, top_count;
};

}  // namespace

Results::Results(uint32_t vocabulary_size, uint32_t most_rows, Pipelines& pipelines, Arena& device,
                 Arena& host)
    : width_(vocabulary_size),
      segment_count_(divide_up(width_, kSegmentLogits)),
      pipeline_(pipelines.request(Shader::kTop)),
      logits_(device.reserve_value(most_rows, width_, "the logits")),
      host_(host.reserve_value(most_rows, std::max(width_, candidates_stride(kMostCandidates)), "the logits")
                .region),
      finalists_(size_t{segment_count_} * kMostCandidates) {}

uint32_t Results::device_top_count(uint32_t top_count) {
  return top_count <= kMostCandidates ? top_count : 0;
}

void Results::record(const Pass& pass, uint32_t device_top_count) const {
  if (device_top_count == 0) {
    const Region rows = logits_.rows(0, pass.rows.count);
    return pass.commands.copy(rows, host_.part(0, rows.bytes));
  }
  const Value result = {host_, candidates_stride(device_top_count)};
  pass.each_window(std::max(logits_.row_bytes(), result.row_bytes()), [&](uint32_t first, uint32_t count) {
    pass.commands.dispatch(
        pipeline_, {{0, logits_.rows(first, count)}, {1, result.rows(first, count), kWritten}},
        TopArguments{width_, logits_.stride, result.stride, device_top_count}, {count, segment_count_, 1});
  });
}

void Results::deliver(uint32_t row_count, const aprh_output& output) {
  const uint32_t count = output.top_count;
  for (size_t row = 0; row < row_count; ++row) {
    if (count == 0) {
      std::copy_n(host_.as<float>() + row * logits_.stride, width_, output.logits + row * width_);
      continue;
    }
    const std::span top(output.top + row * count, count);
    if (device_top_count(count) == 0) {
      sdk::select_top({host_.as<float>() + row * logits_.stride, width_}, top);
      continue;
    }
    // Among equal logits the finalists are in the order of their tokens. Only the last segment can be short.
    const aprh_candidate* candidates = host_.as<aprh_candidate>() + row * candidates_stride(count) / 2;
    const uint32_t whole = segment_count_ - 1;
    const std::span finalists(finalists_.data(),
                              whole * count + std::min(count, width_ - whole * kSegmentLogits));
    for (size_t i = 0; i < finalists.size(); ++i) finalists[i] = candidates[i].logit;
    sdk::select_top(finalists, top);
    for (aprh_candidate& candidate : top) candidate = candidates[candidate.token];
  }
}

}  // namespace aprhost::vulkan
