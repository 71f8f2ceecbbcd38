#include "plugins/backends/cuda/devices.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "aprhost/sdk/free_memory.hpp"
#include "plugins/backends/cuda/kernels/kernels.hpp"
#include "plugins/backends/shared/tuning.hpp"

namespace aprhost::cuda {
namespace {

constexpr int kTuring = 75;
// The Turing cards without tensor cores, by a part of their names. The runtime has no attribute for that.
constexpr std::string_view kWithoutTensorCores[] = {"GTX 16", "MX450", "MX550",  "CMP 30HX", " T400",
                                                    " T5",    " T600", " T1000", " T1200",   " T2000"};

template <class... Parts>
[[noreturn]] void unavailable(const Parts&... parts) {
  sdk::fail(sdk::Status::kBackendUnavailable, parts...);
}

std::string version_text(int version) { return sdk::concat(version / 1000, '.', version % 1000 / 10); }

int driver_version() {
  int version = 0;
  check(cudaDriverGetVersion(&version), "tell its version");
  return version;
}

// Many releases of the driver serve one version of CUDA.
std::string driver_text() {
  std::string release;
  std::ifstream("/sys/module/nvidia/version") >> release;
  return sdk::concat("CUDA ", version_text(driver_version()), release.empty() ? "" : ", driver ", release);
}

int device_count() {
  if (driver_version() == 0) unavailable("no NVIDIA driver is installed");
  int count = 0;
  const cudaError_t result = cudaGetDeviceCount(&count);
  if (result == cudaErrorInsufficientDriver) {
    unavailable("the NVIDIA driver is for CUDA ", version_text(driver_version()), ", and this build needs ",
                version_text(CUDART_VERSION));
  }
  if (result != cudaSuccess) unavailable(cudaGetErrorString(result));
  return count;
}

cudaDeviceProp properties_of(int device) {
  cudaDeviceProp properties = {};
  check(cudaGetDeviceProperties(&properties, device), "describe a device");
  return properties;
}

int capability_of(const cudaDeviceProp& properties) { return properties.major * 10 + properties.minor; }

uint32_t flags_of(const cudaDeviceProp& properties) {
  const auto is_named = [&](std::string_view part) {
    return std::string_view(properties.name).find(part) != std::string_view::npos;
  };
  const bool is_slow =
      capability_of(properties) == kTuring && std::ranges::any_of(kWithoutTensorCores, is_named);
  return (properties.integrated != 0 ? APRH_DEVICE_INTEGRATED : 0) |
         (is_slow ? APRH_DEVICE_SECOND_CHOICE : 0);
}

// Nearly any change of the kernels changes it.
uintmax_t plugin_bytes() {
  Dl_info plugin = {};
  std::error_code ignored;
  ::dladdr(reinterpret_cast<void*>(&plugin_bytes), &plugin);
  return std::filesystem::file_size(plugin.dli_fname, ignored);
}

}  // namespace

std::vector<sdk::Device> usable_devices() {
  std::vector<sdk::Device> usable;
  std::vector<std::string> old;
  const int count = device_count();
  for (int index = 0; index < count; ++index) {
    const cudaDeviceProp properties = properties_of(index);
    const std::string description =
        sdk::concat(properties.name, ", compute capability ", properties.major, '.', properties.minor);
    if (capability_of(properties) < kTuring) {
      old.push_back(description);
    } else {
      usable.push_back({APRH_DEVICE_GPU, sdk::concat(index), description, properties.totalGlobalMem,
                        driver_text(), flags_of(properties)});
    }
  }
  if (usable.empty())
    unavailable("no device has compute capability 7.5 or later (", sdk::join(old, "; "), ")");
  return usable;
}

std::string identity_of(int device) {
  const cudaDeviceProp properties = properties_of(device);
  return sdk::concat(properties.name, ", ", properties.multiProcessorCount, " multiprocessors, ",
                     driver_text(), ", a plugin of ", plugin_bytes(), " bytes");
}

// A small card is busy with fewer, and its longer steps would keep a new request waiting.
uint32_t preferred_rows_of(int device) {
  constexpr int kLargeCard = 64;
  if (properties_of(device).multiProcessorCount < kLargeCard)
    return backends::tuned("cuda.rows", {1024, 512, 2048, 4096});
  return backends::tuned("cuda.rows", {2048, 512, 1024, 4096});
}

DeviceMemory memory_of(int device) {
  DeviceMemory memory;
  check(cudaSetDevice(device), "select the device");
  check(cudaMemGetInfo(&memory.free_bytes, &memory.total_bytes), "tell the free memory");
  // The driver counts the page cache as taken, although the system gives that up when it is asked.
  if (properties_of(device).integrated != 0)
    memory.free_bytes = std::min<uint64_t>(sdk::FreeMemory::for_planning().bytes, memory.total_bytes);
  return memory;
}

}  // namespace aprhost::cuda
