// The cases that every backend passes. `aprhost conform` and the tests of the built-in backends both run
// them.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "core/graph_builder.hpp"
#include "libs/conform/backend/runner.hpp"

namespace aprhost::conform {

// How much a backend may round beyond float arithmetic. The bounds of the cases follow from this.
struct Rounding {
  // Of an activation that meets a quantized weight, relative to the largest in its block.
  double block_error = 0;
  // Relative, of a product, where its factors may be rounded to 16 bits.
  double product_error = 0;
  // Relative, of the shares with which attention mixes its values.
  double share_error = 0;
};

// One case on one backend.
class Trial : public Findings {
 public:
  struct Setup {
    const core::Registry& plugins;
    const core::Registry& reference_plugins;  // Where `reference` is taken from.
    std::string backend;
    Rounding rounding;
    // If not, only the programs of cases that compare batches bit for bit are compiled as reproducible.
    bool reproducible;
  };

  explicit Trial(Setup setup) : setup_(std::move(setup)) {}

  const Rounding& rounding() const { return setup_.rounding; }
  // The graph on the backend under test. Throws Refusal if that will not compile it.
  Runner runner(const sdk::Graph& graph, Runner::Options options = {});
  Runner reference(const sdk::Graph& graph, Runner::Options options = {}) const;

  // Of all the graphs that the backend was given, and of those that it compiled.
  const std::set<sdk::Op>& offered_ops() const { return offered_ops_; }
  const std::set<sdk::Op>& compiled_ops() const { return compiled_ops_; }

 private:
  Setup setup_;
  std::set<sdk::Op> offered_ops_;
  std::set<sdk::Op> compiled_ops_;
};

struct BackendCase {
  const char* name;
  void (*run)(Trial& trial);
};

// Those of all the files below.
std::vector<BackendCase> backend_cases();

std::vector<BackendCase> attention_cases();
std::vector<BackendCase> batch_cases();
std::vector<BackendCase> chain_cases();
std::vector<BackendCase> expert_cases();
std::vector<BackendCase> family_cases();
std::vector<BackendCase> graph_cases();
std::vector<BackendCase> matmul_cases();
std::vector<BackendCase> page_cases();
std::vector<BackendCase> state_cases();

}  // namespace aprhost::conform
