// The interpreter, with a cost that is wrong in the way that APRHOST_TEST_TWIST names.
#include <cstdlib>

#include "aprhost/sdk/cost.hpp"
#include "aprhost/sdk/interpreter.hpp"
#include "aprhost/sdk/plugin.hpp"

namespace {

namespace sdk = aprhost::sdk;

struct Misstating {
  explicit Misstating(std::string_view) {}

  std::string description() const { return "a test"; }

  std::unique_ptr<sdk::Program> compile(sdk::Graph graph, const aprh_limits& limits) const {
    return std::make_unique<sdk::Interpreter>(std::move(graph), limits);
  }

  aprh_cost cost(const sdk::Graph& graph, const aprh_limits& limits) const {
    const char* given = std::getenv("APRHOST_TEST_TWIST");
    const std::string_view twist = given != nullptr ? given : "";
    aprh_cost cost = sdk::interpreter_cost(graph, limits);
    if (twist == "halves-the-cache") {
      for (uint64_t& bytes : cost.place_bytes) bytes /= 2;
    }
    if (twist == "forgets-the-windows") cost.place_bytes[APRH_CACHE_WINDOW_PAGE] = 0;
    if (twist == "reads-weights") graph.weights.back().decode();
    return cost;
  }
};

}  // namespace

APRH_PLUGIN(APRH_BACKEND_ID, sdk::backend_api<Misstating>(), APRH_COST_ID, sdk::cost_api<Misstating>())
