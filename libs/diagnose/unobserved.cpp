#include "libs/diagnose/unobserved.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "aprhost/sdk/error.hpp"
#include "libs/diagnose/recording.hpp"
#include "libs/engine/cache.hpp"

namespace aprhost::diagnose {
namespace {

using sdk::concat;

// Of a row's length. By the ABI, handing out values changes no result.
constexpr double kMostChange = 1e-3;
// Of the best logit's height above the mean. The last stages may round one row otherwise than many.
constexpr double kMostTopChange = 0.1;

// One step of a sequence that starts from an empty cache. It says what is wrong, or is empty.
using Step = std::function<std::string(const core::Batch& batch, size_t first, size_t count)>;

std::string feed(core::Program& program, std::span<const int32_t> tokens, size_t single_count, bool wants_all,
                 const Step& step) {
  const size_t prompt_count = tokens.size() > single_count ? tokens.size() - single_count : 1;
  engine::Cache cache(program);
  engine::Sequence sequence{{tokens.begin(), tokens.end()}};
  cache.grow_to(sequence, tokens.size());
  core::Batch batch;
  for (size_t first = 0, count = 0; first < tokens.size(); first += count) {
    count = first < prompt_count ? std::min<size_t>(prompt_count - first, program.limits().max_outputs) : 1;
    batch.clear();
    cache.add(batch, sequence, tokens.subspan(first, count), wants_all ? count : 1);
    if (std::string fault = step(batch, first, count); !fault.empty()) return fault;
    cache.commit(sequence, count, count);
  }
  return "";
}

}  // namespace

std::string find_unobserved_fault(core::Program& program, std::span<const int32_t> tokens,
                                  size_t single_count, std::span<const float> observed) {
  const size_t width = program.vocabulary_size();
  const auto all_logits = [&](const core::Batch& batch, size_t first, size_t count) -> std::string {
    std::vector<float> logits(count * width);
    program.step(batch, logits);
    const std::vector<double> errors =
        row_errors(observed.subspan(first * width, count * width), logits, width);
    const auto worst = std::ranges::max_element(errors);
    if (*worst <= kMostChange) return "";
    return concat("the logits at position ", first + (worst - errors.begin()),
                  " are right only while the nodes are observed; in a plain run they ",
                  std::isinf(*worst) ? "are not finite" : concat("differ by ", percent(*worst)));
  };
  const auto best_only = [&](const core::Batch& batch, size_t first, size_t count) -> std::string {
    const size_t position = first + count - 1;
    const std::span<const float> row = observed.subspan(position * width, width);
    aprh_candidate top{};
    program.step(batch, 1, std::span(&top, 1));
    const double best = std::ranges::max(row);
    const double slack = kMostTopChange * (best - std::accumulate(row.begin(), row.end(), 0.0) / width);
    const auto is_near = [&](float logit) { return std::abs(logit - best) <= slack; };
    if (static_cast<uint32_t>(top.token) < width && is_near(row[top.token]) && is_near(top.logit)) return "";
    return concat("a plain run that asks only for the best token at position ", position, " gets ", top.token,
                  " with the logit ", brief(top.logit), ", but that is ",
                  std::ranges::max_element(row) - row.begin(), " with ", brief(best));
  };
  const std::string fault = feed(program, tokens, single_count, true, all_logits);
  return !fault.empty() ? fault : feed(program, tokens, single_count, false, best_only);
}

}  // namespace aprhost::diagnose
