#include "libs/probe/exercise.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "libs/probe/rounding.hpp"

namespace aprhost::probe {
namespace {

using seeded::Floats;
using Row = std::span<const float>;

// Errors up to these pass at once. They are about three times what the coarsest rounding usually brings.
constexpr double kQuantizedError = 0.06;
constexpr double kFloatError = 0.02;
// Some rows are far more sensitive than others. So a larger error is compared with a multiple of the largest
// that some tries at rounding bring in that row.
constexpr uint32_t kRoundingTries = 8;
constexpr double kRoundingFactor = 3;
// Between the scores of the last chosen expert and the next, so that no rounding changes the choice.
constexpr float kRoutingMargin = 0.15F;

constexpr uint32_t kShortLength = 8;
constexpr uint32_t kPeriod = 11;  // Of the first text, if the position does not matter.

template <class Value>
std::span<const Value> row_of(const std::vector<Value>& rows, size_t row, size_t width = kSketchVocabulary) {
  return std::span(rows).subspan(row * width, width);
}

Floats interpret(sdk::Program&& interpreter, const core::Batch& batch, size_t width = kSketchVocabulary) {
  Floats logits(batch.output_count() * width);
  interpreter.step(batch.to_abi(), {.struct_size = sizeof(aprh_output), .logits = logits.data()});
  return logits;
}

double relative(double squared_error, Row expected) {
  const double error =
      std::sqrt(squared_error / std::inner_product(expected.begin(), expected.end(), expected.begin(), 0.0));
  return std::isnan(error) ? INFINITY : error;
}

double error_of(Row logits, Row expected) {
  double squares = 0;
  for (size_t i = 0; i < expected.size(); ++i) squares += std::pow(double{logits[i]} - expected[i], 2);
  return relative(squares, expected);
}

// Each candidate must have about its token's logit, and about that of its rank.
double error_of(std::span<const aprh_candidate> top, Row expected) {
  std::vector<aprh_candidate> best(top.size());
  sdk::select_top(expected, best);
  double squares = 0;
  for (size_t i = 0; i < top.size(); ++i) {
    if (static_cast<uint32_t>(top[i].token) >= expected.size()) return INFINITY;
    const double logit = top[i].logit;
    squares +=
        std::pow(std::max(std::abs(logit - expected[top[i].token]), std::abs(logit - best[i].logit)), 2);
  }
  return relative(squares, expected);
}

}  // namespace

Exercise::Exercise(sdk::Graph graph, uint32_t thread_count)
    : graph_(std::move(graph)),
      limits_{.struct_size = sizeof(aprh_limits),
              .max_sequences = kSequences,
              .max_positions = kSketchPositions,
              .page_count = kSequences * kPages,
              .thread_count = thread_count,
              .window_page_count = graph_.largest_window() != 0 ? kSequences * kPages : 0,
              .state_count = graph_.cache_values(sdk::CacheKind::kState) != 0 ? kSequences : 0},
      lengths_{depends_on_position(graph_.nodes) ? kSketchPositions : kPeriod, kShortLength} {
  std::iota(slots_.begin(), slots_.end(), 0);
  std::iota(pages_.rbegin(), pages_.rend(), 0);
  const std::vector<int32_t> tokens = usable_tokens();
  seeded::Random random(2);
  for (size_t text = 0; text < texts_.size(); ++text) {
    for (uint32_t i = 0; i < kSketchPositions; ++i)
      texts_[text].push_back(i < lengths_[text] ? tokens[random.below(tokens.size())]
                                                : texts_[text][i % lengths_[text]]);
  }
  expected_ = interpret(sdk::Interpreter(graph_, limits_), both_texts());
}

Exercise::Error Exercise::step(core::Program& program, const std::vector<Part>& parts, uint32_t top_count) {
  const core::Batch batch = batch_of(parts);
  Floats logits(batch.output_count() * kSketchVocabulary, NAN);
  std::vector<aprh_candidate> top(batch.output_count() * top_count, {-1});
  if (top_count == 0) {
    program.step(batch, logits);
  } else {
    program.step(batch, top_count, top);
  }
  Error largest;
  size_t output = 0;
  for (const Part& part : parts) {
    const uint32_t end = part.position + part.count;
    for (uint32_t position = end - part.output_count; position < end; ++position, ++output) {
      const size_t row = part.sequence == kShortSequence ? lengths_[0] + position : position % lengths_[0];
      const double size = top_count == 0 ? error_of(row_of(logits, output), row_of(expected_, row))
                                         : error_of(row_of(top, output, top_count), row_of(expected_, row));
      const Error error = {size, allowed_error(row, size)};
      if (error.size > error.allowed) return error;
      if (error.size > largest.size) largest = error;
    }
  }
  return largest;
}

double Exercise::allowed_error(size_t row, double error) {
  const bool is_quantized = std::ranges::any_of(
      graph_.weights, [](const sdk::Tensor& weight) { return weight.type().is_quantized(); });
  const double usual = is_quantized ? kQuantizedError : kFloatError;
  if (error <= usual) return usual;
  if (rounding_errors_.empty()) {
    rounding_errors_.resize(lengths_[0] + lengths_[1]);
    for (uint32_t seed = 0; seed < kRoundingTries; ++seed) {
      const Floats rounded = interpret(RoundingInterpreter(graph_, limits_, seed), both_texts());
      for (size_t i = 0; i < rounding_errors_.size(); ++i)
        rounding_errors_[i] =
            std::max(rounding_errors_[i], error_of(row_of(rounded, i), row_of(expected_, i)));
    }
  }
  return std::max(usual, kRoundingFactor * rounding_errors_[row]);
}

// Those whose experts are clear.
std::vector<int32_t> Exercise::usable_tokens() const {
  std::vector<int32_t> tokens(kSketchVocabulary);
  std::iota(tokens.begin(), tokens.end(), 0);
  const auto experts = std::ranges::find(graph_.nodes, sdk::Op::kExperts, &sdk::Node::op);
  if (experts == graph_.nodes.end() || experts->top_k == graph_.input_width(*experts, 1)) return tokens;
  sdk::Graph router = graph_;
  router.nodes.resize(experts->inputs[1] + 1);
  core::Batch batch;
  for (const int32_t& token : tokens) batch.add({&token, 1}, 0, places_of(0, 1), 1);
  const Floats scores = interpret(sdk::Interpreter(router, limits_), batch, router.vocabulary_size());
  std::erase_if(tokens, [&](size_t token) {
    std::vector<aprh_candidate> best(experts->top_k + 1);
    sdk::select_top(row_of(scores, token, router.vocabulary_size()), best);
    return best[experts->top_k - 1].logit - best.back().logit < kRoutingMargin;
  });
  return tokens;
}

core::Places Exercise::places_of(uint32_t sequence, uint32_t length) const {
  const auto pages =
      std::span(pages_).subspan(sequence * kPages, (length + sdk::kPageTokens - 1) / sdk::kPageTokens);
  return {pages, pages, sequence, std::span(slots_).subspan(sequence, 1), sequence != kShortSequence};
}

core::Batch Exercise::batch_of(const std::vector<Part>& parts) const {
  core::Batch batch;
  for (const Part& part : parts) {
    batch.add(std::span(texts_[part.sequence == kShortSequence]).subspan(part.position, part.count),
              part.position, places_of(part.sequence, part.position + part.count), part.output_count);
  }
  return batch;
}

core::Batch Exercise::both_texts() const {
  return batch_of({{0, 0, lengths_[0]}, {kShortSequence, 0, lengths_[1]}});
}

}  // namespace aprhost::probe
