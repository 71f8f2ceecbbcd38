// The plugin: finding devices and opening one.
#include <algorithm>

#include "aprhost/sdk/cost.hpp"
#include "aprhost/sdk/plugin.hpp"
#include "plugins/backends/cuda/program.hpp"

namespace aprhost::cuda {
namespace {

constexpr int kTuring = 75;

template <class... Parts>
[[noreturn]] void unavailable(const Parts&... parts) {
  sdk::fail(sdk::Status::kBackendUnavailable, parts...);
}

std::string version_text(int version) { return sdk::concat(version / 1000, '.', version % 1000 / 10); }

int device_count() {
  int driver_version = 0;
  check(cudaDriverGetVersion(&driver_version), "tell its version");
  if (driver_version == 0) unavailable("no NVIDIA driver is installed");
  int count = 0;
  const cudaError_t result = cudaGetDeviceCount(&count);
  if (result == cudaErrorInsufficientDriver) {
    unavailable("the NVIDIA driver is for CUDA ", version_text(driver_version), ", and this build needs ",
                version_text(CUDART_VERSION));
  }
  if (result != cudaSuccess) unavailable(cudaGetErrorString(result));
  return count;
}

class Backend {
 public:
  // The runtime numbers the fastest device first.
  static std::vector<sdk::Device> devices() {
    std::vector<sdk::Device> usable;
    std::vector<std::string> old;
    const int count = device_count();
    for (int index = 0; index < count; ++index) {
      cudaDeviceProp properties = {};
      check(cudaGetDeviceProperties(&properties, index), "describe a device");
      const std::string description =
          sdk::concat(properties.name, ", compute capability ", properties.major, '.', properties.minor);
      if (properties.major * 10 + properties.minor < kTuring) {
        old.push_back(description);
      } else {
        usable.push_back({APRH_DEVICE_GPU, sdk::concat(index), description, properties.totalGlobalMem});
      }
    }
    if (usable.empty())
      unavailable("no device has compute capability 7.5 or later (", sdk::join(old, "; "), ")");
    return usable;
  }

  explicit Backend(std::string_view name) {
    const std::vector<sdk::Device> all = devices();
    const auto found = name.empty() ? all.begin() : std::ranges::find(all, name, &sdk::Device::name);
    if (found == all.end()) {
      std::vector<std::string> names(all.size());
      std::ranges::transform(all, names.begin(), &sdk::Device::name);
      unavailable("there is no device '", name, "' (devices: ", sdk::join(names), ")");
    }
    device_ = *found;
  }

  std::string description() const { return device_.description; }

  std::unique_ptr<sdk::Program> compile(const sdk::Graph& graph, const aprh_limits& limits) const {
    return std::make_unique<Program>(std::stoi(device_.name), graph, limits);
  }

  aprh_cost cost(const sdk::Graph& graph, const aprh_limits& limits) const {
    return cost_of(std::stoi(device_.name), graph, limits);
  }

 private:
  sdk::Device device_;
};

}  // namespace
}  // namespace aprhost::cuda

APRH_PLUGIN(APRH_BACKEND_ID, aprhost::sdk::backend_api<aprhost::cuda::Backend>(), APRH_COST_ID,
            aprhost::sdk::cost_api<aprhost::cuda::Backend>())
