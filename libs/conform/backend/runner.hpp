// Runs a graph on a backend as the host would, and compares the results.
#pragma once

#include <string>
#include <vector>

#include "core/backend.hpp"
#include "libs/conform/findings.hpp"
#include "libs/conform/random.hpp"

namespace aprhost::conform {

// The relative error of one float operation.
constexpr double kFloatError = 0x1p-24;

// A program, and for each of some sequences a shuffled page table, a window table and a state slot.
class Runner {
 public:
  struct Options {
    uint32_t positions = 256;
    uint32_t sequences = 1;
    uint32_t threads = 2;
    bool reproducible = false;  // Whatever the trial says.
    // If not zero, a sequence has only this many window pages, and uses them in turn.
    uint32_t window_ring = 0;
    uint32_t spare_states = 0;   // Slots after those of the sequences.
    uint32_t max_positions = 0;  // If it is to be more than `positions`, for which there are pages.
    uint32_t weights = APRH_WEIGHTS_AUTO;
    uint64_t weight_room = 0;
  };
  struct Part {
    uint32_t sequence;
    uint32_t position;
    std::span<const int32_t> tokens;
    uint32_t output_count = UINT32_MAX;
    // Unless they are given, both are the slot that has the sequence's number.
    std::optional<uint32_t> start_state;
    std::vector<uint32_t> end_states;
    bool is_long = false;
  };

  Runner(const core::Registry& plugins, const std::string& backend, const sdk::Graph& graph, Options options);

  Floats step(const std::vector<Part>& parts, const core::Observer& observer = {});
  std::vector<aprh_candidate> top(const std::vector<Part>& parts, uint32_t count);
  // Tokens 0, 1, 2 and so on, as one prompt.
  Floats count_to(uint32_t row_count);

  // The first positions of a sequence's page, in the neutral layout. A backend that cannot do it refuses.
  Floats read_page(uint32_t sequence, uint32_t index, uint32_t token_count,
                   sdk::CacheKind kind = sdk::CacheKind::kPage);
  void write_page(uint32_t sequence, uint32_t index, uint32_t token_count, const Floats& values,
                  sdk::CacheKind kind = sdk::CacheKind::kPage);
  Floats read_state(uint32_t slot) { return read_page(slot, 0, 1, sdk::CacheKind::kState); }
  void write_state(uint32_t slot, const Floats& values) {
    write_page(slot, 0, 1, values, sdk::CacheKind::kState);
  }

  // For a case that lays its cache out itself.
  core::Program& program() { return program_; }

 private:
  core::Batch batch_of(const std::vector<Part>& parts) const;
  uint32_t place_of(sdk::CacheKind kind, uint32_t sequence, uint32_t index) const;

  core::Program program_;
  std::vector<std::vector<uint32_t>> pages_;  // By sequence.
  std::vector<std::vector<uint32_t>> window_pages_;
};

// The largest magnitude.
double peak_of(const Floats& values);

// A NaN is within no bound, and has nothing's bits.
Fault is_within(const Floats& actual, const Floats& expected, const std::vector<double>& bounds);
Fault is_within(const Floats& actual, const Floats& expected, double bound);
Fault has_same_bits(std::span<const float> actual, std::span<const float> expected);

}  // namespace aprhost::conform
