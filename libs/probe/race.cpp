// Whether a backend beats `cpu` at products with weights, which are most of a model's time.
#include <algorithm>
#include <bit>
#include <chrono>
#include <cmath>
#include <map>

#include "core/backend.hpp"
#include "core/graph_builder.hpp"
#include "libs/probe/task.hpp"
#include "libs/probe/weights.hpp"

namespace aprhost::probe {
namespace {

constexpr uint32_t kWidestCourse = 2048;
constexpr uint64_t kLongestCourseBytes = 128 << 20;
constexpr uint32_t kHiddenFactor = 4;
constexpr uint32_t kDistinctRows = 64;
constexpr uint32_t kPromptRows = sdk::kPageTokens;
constexpr double kPromptTokensPerNewToken = 4;

// Copies of few rows take as long to multiply as distinct ones, and far less to make.
sdk::Tensor repeated(const sdk::Tensor& rows, uint64_t row_count, std::string name) {
  std::vector<std::byte> bytes(row_count * rows.row_bytes());
  for (uint64_t row = 0; row < row_count; ++row)
    rows.read(row % rows.row_count(), 1, &bytes[row * rows.row_bytes()]);
  return sdk::Tensor::owned(std::move(name), rows.type(), {row_count, rows.row_values()}, std::move(bytes));
}

sdk::Graph graph_of(const Course& course) {
  seeded::Random random(3);
  const auto rows_of = [&](uint32_t depth) {
    return matrix_of_size(random, course.type, kDistinctRows, depth, 1 / std::sqrt(depth));
  };
  const sdk::Tensor up = rows_of(course.width);
  const sdk::Tensor down = rows_of(kHiddenFactor * course.width);
  core::GraphBuilder g;
  core::Value x = g.embed(rows_of(course.width));
  for (uint32_t layer = 0; layer < course.layer_count; ++layer) {
    x = g.matmul(x, repeated(up, down.row_values(), sdk::concat("up.", layer)));
    x = g.matmul(x, repeated(down, course.width, sdk::concat("down.", layer)));
  }
  return std::move(g).finish();
}

// For a new token and its share of a prompt. The best of some tries counts, since the first ones warm the
// device up and other programs slow some.
double seconds_on(const core::Registry& registry, const std::string& backend, const sdk::Graph& graph,
                  const Task& task, const Progress& progress) {
  progress("being timed");
  core::Program program(registry, backend, graph,
                        {.max_rows = kPromptRows,
                         .max_outputs = kPromptRows,
                         .max_sequences = 1,
                         .max_positions = kPromptRows,
                         .page_count = 1,
                         .thread_count = task.thread_count,
                         .reproducible = task.reproducible});
  const auto best_of = [&](int tries, uint32_t rows) {
    constexpr uint32_t kPage = 0;
    core::Batch batch;
    batch.add(seeded::Random(4).tokens(rows, kDistinctRows), 0, {{&kPage, 1}}, rows);
    std::vector<aprh_candidate> top(rows);
    std::chrono::duration<double> best = std::chrono::duration<double>::max();
    for (int i = 0; i < tries; ++i) {
      progress("being timed");
      const auto start = std::chrono::steady_clock::now();
      program.step(batch, 1, top);
      best = std::min<decltype(best)>(best, std::chrono::steady_clock::now() - start);
    }
    return best.count() / rows;
  };
  const double prompt_row = best_of(3, kPromptRows);
  return best_of(6, 1) + kPromptTokensPerNewToken * prompt_row;
}

}  // namespace

Course course_for(const sdk::Graph& model) {
  std::map<std::string_view, uint64_t> bytes_by_type;
  uint64_t bytes = 0;
  for (const sdk::Tensor& weight : model.weights) {
    bytes_by_type[weight.type().name] += weight.byte_count();
    bytes += weight.byte_count();
  }
  const std::string_view type =
      std::ranges::max_element(bytes_by_type, {}, [](const auto& entry) { return entry.second; })->first;
  const uint32_t width = std::clamp(std::bit_floor(model.nodes[0].width), 256U, kWidestCourse);
  const uint64_t layer_bytes = sdk::tensor_type(type).bytes(uint64_t{2} * kHiddenFactor * width * width);
  const uint64_t layers = (std::min(bytes, kLongestCourseBytes) + layer_bytes - 1) / layer_bytes;
  return {std::string(type), width, static_cast<uint32_t>(layers)};
}

Verdict race(const core::Registry& registry, const Task& task, const Progress& progress) {
  const sdk::Graph graph = graph_of(task.course);
  const double own = seconds_on(registry, task.backend, graph, task, progress);
  const double ratio = own / seconds_on(registry, "cpu", graph, task, progress);
  return {ratio < 1 ? Verdict::Kind::kPassed : Verdict::Kind::kFailed,
          sdk::concat("it takes ", std::round(ratio * 100) / 100, " times as long as cpu")};
}

}  // namespace aprhost::probe
