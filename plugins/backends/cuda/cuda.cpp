// The plugin: opening a device.
#include <algorithm>

#include "aprhost/sdk/cost.hpp"
#include "aprhost/sdk/plugin.hpp"
#include "plugins/backends/cuda/devices.hpp"
#include "plugins/backends/cuda/program.hpp"

namespace aprhost::cuda {
namespace {

class Backend {
 public:
  static std::vector<sdk::Device> devices() { return usable_devices(); }

  explicit Backend(std::string_view name) {
    const std::vector<sdk::Device> all = devices();
    const auto found = name.empty() ? all.begin() : std::ranges::find(all, name, &sdk::Device::name);
    if (found == all.end()) {
      std::vector<std::string> names(all.size());
      std::ranges::transform(all, names.begin(), &sdk::Device::name);
      sdk::fail(sdk::Status::kBackendUnavailable, "there is no device '", name,
                "' (devices: ", sdk::join(names), ")");
    }
    device_ = *found;
  }

  std::string description() const { return device_.description; }

  std::unique_ptr<sdk::Program> compile(const sdk::Graph& graph, const aprh_limits& limits) const {
    return std::make_unique<Program>(std::stoi(device_.name), graph, limits);
  }

  aprh_cost cost(const sdk::Graph& graph, const aprh_limits& limits) const {
    const int device = std::stoi(device_.name);
    aprh_cost cost = cost_of(device, graph, limits);
    // The kernels of reproducible mode take a few rows at a time.
    if (limits.reproducible == 0) cost.preferred_rows = preferred_rows_of(device);
    return cost;
  }

 private:
  sdk::Device device_;
};

}  // namespace
}  // namespace aprhost::cuda

APRH_PLUGIN(APRH_BACKEND_ID, aprhost::sdk::backend_api<aprhost::cuda::Backend>(), APRH_COST_ID,
            aprhost::sdk::cost_api<aprhost::cuda::Backend>())
