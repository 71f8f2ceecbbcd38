#include "libs/conform/backend/runner.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace aprhost::conform {
namespace {

using sdk::concat;

constexpr uint32_t kMostRows = 1024;

uint32_t pages_for(uint32_t positions) { return (positions + sdk::kPageTokens - 1) / sdk::kPageTokens; }

uint32_t ring_of(const Runner::Options& options) {
  return options.window_ring != 0 ? options.window_ring : pages_for(options.positions);
}

// For each sequence, `count` pages in a shuffled order, repeated until they cover all positions.
std::vector<std::vector<uint32_t>> tables_for(const Runner::Options& options, uint32_t count, uint32_t seed) {
  std::vector<uint32_t> pages(size_t{count} * options.sequences);
  std::iota(pages.begin(), pages.end(), 0);
  std::shuffle(pages.begin(), pages.end(), std::mt19937(seed));
  std::vector<std::vector<uint32_t>> tables(options.sequences);
  for (size_t i = 0; i < size_t{pages_for(options.positions)} * options.sequences; ++i)
    tables[i % tables.size()].push_back(pages[i % pages.size()]);
  return tables;
}

aprh_limits limits_for(const sdk::Graph& graph, const Runner::Options& options) {
  const uint32_t rows = std::min(options.positions * options.sequences, kMostRows);
  return {.max_rows = rows,
          .max_outputs = rows,
          .max_sequences = options.sequences,
          .max_positions = std::max(options.positions, options.max_positions),
          .page_count = pages_for(options.positions) * options.sequences,
          .thread_count = options.threads,
          .reproducible = options.reproducible,
          .window_page_count = graph.largest_window() != 0 ? ring_of(options) * options.sequences : 0,
          .state_count =
              graph.cache_values(sdk::CacheKind::kState) != 0 ? options.sequences + options.spare_states : 0,
          .weights = options.weights,
          .weight_room = options.weight_room};
}

}  // namespace

Runner::Runner(const core::Registry& plugins, const std::string& backend, const sdk::Graph& graph,
               Options options)
    : program_(plugins, backend, graph, limits_for(graph, options)),
      pages_(tables_for(options, pages_for(options.positions), options.threads)),
      window_pages_(tables_for(options, ring_of(options), options.threads + 100)) {}

core::Batch Runner::batch_of(const std::vector<Part>& parts) const {
  core::Batch batch;
  for (const Part& part : parts) {
    // A backend may not look at pages that the sequence has not reached.
    const size_t page_count = pages_for(part.position + part.tokens.size());
    batch.add(part.tokens, part.position,
              {{pages_[part.sequence].data(), page_count},
               {window_pages_[part.sequence].data(), page_count},
               part.start_state.value_or(part.sequence),
               part.end_states.empty() ? std::span(&part.sequence, 1) : std::span(part.end_states),
               part.is_long},
              part.output_count);
  }
  return batch;
}

Floats Runner::step(const std::vector<Part>& parts, const core::Observer& observer) {
  const core::Batch batch = batch_of(parts);
  Floats logits(batch.output_count() * program_.vocabulary_size());
  program_.step(batch, logits, observer);
  return logits;
}

std::vector<aprh_candidate> Runner::top(const std::vector<Part>& parts, uint32_t count) {
  const core::Batch batch = batch_of(parts);
  std::vector<aprh_candidate> top(batch.output_count() * count);
  program_.step(batch, count, top);
  return top;
}

Floats Runner::count_to(uint32_t row_count) {
  std::vector<int32_t> tokens(row_count);
  std::iota(tokens.begin(), tokens.end(), 0);
  return step({{0, 0, tokens}});
}

uint32_t Runner::place_of(sdk::CacheKind kind, uint32_t sequence, uint32_t index) const {
  if (kind == sdk::CacheKind::kState) return sequence;
  return (kind == sdk::CacheKind::kPage ? pages_ : window_pages_)[sequence][index];
}

Floats Runner::read_page(uint32_t sequence, uint32_t index, uint32_t token_count, sdk::CacheKind kind) {
  try {
    return program_.read_cache(kind, place_of(kind, sequence, index), token_count);
  } catch (const sdk::Error& error) {
    throw Refusal{error.what()};
  }
}

void Runner::write_page(uint32_t sequence, uint32_t index, uint32_t token_count, const Floats& values,
                        sdk::CacheKind kind) {
  try {
    program_.write_cache(kind, place_of(kind, sequence, index), token_count, values);
  } catch (const sdk::Error& error) {
    throw Refusal{error.what()};
  }
}

double peak_of(const Floats& values) {
  float peak = 0;
  for (const float value : values) peak = std::max(peak, std::abs(value));
  return peak;
}

Fault is_within(const Floats& actual, const Floats& expected, const std::vector<double>& bounds) {
  if (actual.empty() || actual.size() != expected.size())
    return concat(actual.size(), " values, expected ", expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    if (std::abs(double{actual[i]} - expected[i]) <= bounds[i]) continue;
    return concat("value ", i, " is ", actual[i], ", not ", expected[i], " within ", bounds[i]);
  }
  return {};
}

Fault is_within(const Floats& actual, const Floats& expected, double bound) {
  return is_within(actual, expected, std::vector<double>(expected.size(), bound));
}

Fault has_same_bits(std::span<const float> actual, std::span<const float> expected) {
  if (actual.empty() || actual.size() != expected.size())
    return concat(actual.size(), " values, expected ", expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    if (std::bit_cast<uint32_t>(actual[i]) == std::bit_cast<uint32_t>(expected[i]) && !std::isnan(actual[i]))
      continue;
    return concat("value ", i, " is ", actual[i], " and lacks the bits of ", expected[i]);
  }
  return {};
}

}  // namespace aprhost::conform
