// The SDK's interpreter as a backend.
#include "aprhost/sdk/cost.hpp"
#include "aprhost/sdk/interpreter.hpp"
#include "aprhost/sdk/plugin.hpp"

namespace aprhost {
namespace {

class Reference {
 public:
  explicit Reference(std::string_view device) {
    if (!device.empty()) sdk::fail(sdk::Status::kBackendUnavailable, "there is no device '", device, "'");
  }

  std::string description() const { return "sums in double"; }

  std::unique_ptr<sdk::Program> compile(sdk::Graph graph, const aprh_limits& limits) const {
    return std::make_unique<sdk::Interpreter>(std::move(graph), limits);
  }

  aprh_cost cost(const sdk::Graph& graph, const aprh_limits& limits) const {
    return sdk::interpreter_cost(graph, limits);
  }
};

}  // namespace
}  // namespace aprhost

APRH_PLUGIN(APRH_BACKEND_ID, aprhost::sdk::backend_api<aprhost::Reference>(), APRH_COST_ID,
            aprhost::sdk::cost_api<aprhost::Reference>())
