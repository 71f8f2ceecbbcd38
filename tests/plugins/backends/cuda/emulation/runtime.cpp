// The runtime's calls. Work waits in its stream until something makes it run, so a missing synchronisation
// gives stale data. Each buffer is an allocation of exactly its size, and starts as NaNs.
//
// APRHOST_EMULATED_GPU describes the device, as in "capability=75,multiprocessors=40". See Settings.
#include <malloc.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "aprhost/sdk/log.hpp"
#include "tests/plugins/backends/cuda/emulation/grid.hpp"
#include "tests/plugins/backends/cuda/emulation/library.hpp"

// Returns what went wrong, or nothing.
using Work = std::function<std::string()>;

struct CUgraph_st {
  std::vector<Work> work;
};
struct CUgraphExec_st : CUgraph_st {};
struct CUevent_st {
  // The stream may reach it after it is destroyed.
  std::shared_ptr<std::optional<int64_t>> microseconds = std::make_shared<std::optional<int64_t>>();
};
struct CUstream_st {
  int device;
  std::vector<Work> pending;
  std::optional<CUgraph_st> captured;
  bool is_invalidated = false;
};

namespace aprhost::emulation {

int64_t setting(std::string_view name, int64_t otherwise) {
  const char* text = std::getenv("APRHOST_EMULATED_GPU");
  const std::string list = sdk::concat(',', text != nullptr ? text : "");
  const size_t start = list.find(sdk::concat(',', name, '='));
  return start == std::string::npos ? otherwise : std::stoll(list.substr(start + name.size() + 2));
}

namespace {

struct Settings {
  int driver = setting("driver", CUDART_VERSION);
  int devices = setting("devices", 1);
  int capability = setting("capability", 90);
  int multiprocessors = setting("multiprocessors", 4);
  int integrated = setting("integrated", 0);
  int gtx = setting("gtx", 0);  // The number in the name of such a card.
  size_t memory = setting("memory", int64_t{8} << 30);
  // The call with this number fails, of those that reach the device.
  int64_t failing_call = setting("failing_call", -1);

  // The most that a block may take.
  int shared_bytes() const {
    if (capability < 80) return 64 << 10;
    if (capability == 80 || capability == 87) return 163 << 10;
    return (capability < 90 || capability >= 120 ? 99 : 227) << 10;
  }
};

using Allocations = std::map<const std::byte*, size_t>;

struct State {
  std::mutex mutex;
  Allocations device_memory;
  Allocations pinned_memory;
  std::vector<cudaStream_t> streams;
  std::map<Kernel, size_t> shared_limits;
  std::string failure;  // Of a kernel. Every call then fails, until the last stream is gone.
  int64_t failing_call = -1;
  int64_t library_microseconds = 0;
  // Since the first of the present streams was made.
  int64_t call_count = 0;
  int64_t allocation_count = 0;
  int64_t kernel_count = 0;
  int64_t library_count = 0;
  int64_t replay_count = 0;
  int64_t wait_count = 0;
} state;

thread_local int current_device = 0;
thread_local cudaStream_t capturing = nullptr;

template <class Body>
cudaError_t call(Body body) {
  const std::scoped_lock lock(state.mutex);
  if (state.call_count++ == state.failing_call) state.failure = "an injected fault";
  return state.failure.empty() ? body() : cudaErrorLaunchFailure;
}

// For a call that a capture does not allow, and that ruins it.
bool spoils_capture() {
  if (capturing != nullptr) capturing->is_invalidated = true;
  return capturing != nullptr;
}

bool holds(const Allocations& allocations, const void* pointer, size_t bytes) {
  const auto* start = static_cast<const std::byte*>(pointer);
  auto after = allocations.upper_bound(start);
  if (after == allocations.begin()) return false;
  --after;
  return reinterpret_cast<uintptr_t>(start) + bytes <=
         reinterpret_cast<uintptr_t>(after->first) + after->second;
}

size_t free_bytes() {
  size_t bytes = Settings().memory;
  for (const auto& allocation : state.device_memory) bytes -= std::min(bytes, allocation.second);
  return bytes;
}

cudaError_t drain(cudaStream_t stream) {
  for (const Work& work : std::exchange(stream->pending, {})) {
    if (state.failure.empty()) state.failure = work();
  }
  return state.failure.empty() ? cudaSuccess : cudaErrorLaunchFailure;
}

cudaError_t submit(cudaStream_t stream, Work work) {
  if (std::ranges::count(state.streams, stream) == 0 || stream->device != current_device) {
    return cudaErrorInvalidResourceHandle;
  }
  if (stream->is_invalidated) return cudaErrorStreamCaptureInvalidated;
  (stream->captured ? stream->captured->work : stream->pending).push_back(std::move(work));
  return cudaSuccess;
}

cudaError_t allocate(Allocations& allocations, void** pointer, size_t bytes) {
  if (spoils_capture()) return cudaErrorStreamCaptureUnsupported;
  ++state.allocation_count;
  if (::posix_memalign(pointer, 256, bytes) != 0) return cudaErrorMemoryAllocation;
  std::memset(*pointer, 0xFF, bytes);
  allocations[static_cast<std::byte*>(*pointer)] = bytes;
  return cudaSuccess;
}

// It waits for the device. It works after a failure too, so that the leak checker sees only true leaks.
cudaError_t release(Allocations& allocations, void* pointer) {
  const std::scoped_lock lock(state.mutex);
  if (spoils_capture()) return cudaErrorStreamCaptureUnsupported;
  for (cudaStream_t stream : state.streams) drain(stream);
  if (allocations.erase(static_cast<std::byte*>(pointer)) == 0) return cudaErrorInvalidValue;
  std::free(pointer);
  return cudaSuccess;
}

}  // namespace

bool is_device_memory(const void* pointer, size_t bytes) {
  const std::scoped_lock lock(state.mutex);
  return holds(state.device_memory, pointer, bytes);
}

cudaError_t submit_library_work(cudaStream_t stream, std::function<void()> work, int64_t microseconds) {
  return call([&] {
    return submit(stream, [work = std::move(work), microseconds] {
      work();
      ++state.library_count;
      state.library_microseconds += microseconds;
      return std::string();
    });
  });
}

cudaError_t describe_kernel(cudaFuncAttributes* attributes) {
  // Kernels for warpgroups are empty on other devices, which the backend tells by this.
  attributes->numRegs = Settings().capability == 90 ? 168 : 4;
  attributes->ptxVersion = std::min(Settings().capability, 90);
  return call([] { return cudaSuccess; });
}

cudaError_t allow_shared_bytes(Kernel kernel, int bytes) {
  return call([&] {
    if (bytes > Settings().shared_bytes()) return cudaErrorInvalidValue;
    state.shared_limits[kernel] = bytes;
    return cudaSuccess;
  });
}

cudaError_t launch(const cudaLaunchConfig_t& config, Kernel kernel, std::function<void()> thread) {
  return call([&] {
    const dim3 grid = config.gridDim;
    const dim3 block = config.blockDim;
    // A device also takes blocks of part of a warp, or of several dimensions.
    if (grid.x == 0 || grid.y == 0 || grid.z == 0 || grid.x > INT32_MAX || grid.y > 65535 || grid.z > 65535 ||
        block.x == 0 || block.x > 1024 || block.x % kWarpLanes != 0 || block.y != 1 || block.z != 1) {
      return cudaErrorInvalidConfiguration;
    }
    const size_t limit = state.shared_limits.try_emplace(kernel, 48 << 10).first->second;
    const bool overlaps =
        config.numAttrs != 0 && config.attrs->val.programmaticStreamSerializationAllowed != 0;
    if (config.dynamicSmemBytes > limit || (overlaps && Settings().capability < 90))
      return cudaErrorInvalidValue;
    return submit(config.stream,
                  [launched = Grid{grid, block.x, config.dynamicSmemBytes, overlaps, std::move(thread)}] {
                    ++state.kernel_count;
                    cuda::ptx::device_has_warpgroups = Settings().capability == 90;
                    return run(launched);
                  });
  });
}

}  // namespace aprhost::emulation

using namespace aprhost::emulation;

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaSuccess: return "no error";
    case cudaErrorInvalidValue: return "invalid argument";
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorInvalidConfiguration: return "invalid configuration argument";
    case cudaErrorInsufficientDriver: return "CUDA driver version is insufficient for CUDA runtime version";
    case cudaErrorDevicesUnavailable: return "CUDA-capable device(s) is/are busy or unavailable";
    case cudaErrorNoDevice: return "no CUDA-capable device is detected";
    case cudaErrorNoKernelImageForDevice: return "no kernel image is available for execution on the device";
    case cudaErrorUnsupportedPtxVersion: return "the provided PTX was compiled with an unsupported toolchain";
    case cudaErrorInvalidDevice: return "invalid device ordinal";
    case cudaErrorInvalidResourceHandle: return "invalid resource handle";
    case cudaErrorIllegalState: return "the operation cannot be performed in the present state";
    case cudaErrorNotReady: return "device not ready";
    case cudaErrorLaunchFailure: return state.failure.c_str();
    case cudaErrorStreamCaptureUnsupported: return "operation not permitted when stream is capturing";
    case cudaErrorStreamCaptureInvalidated: return "operation failed due to a previous error during capture";
  }
  return "unrecognized error code";
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = Settings().driver;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  const Settings settings;
  if (settings.driver / 1000 < CUDART_VERSION / 1000) return cudaErrorInsufficientDriver;
  *count = settings.devices;
  return *count == 0 ? cudaErrorNoDevice : cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  const Settings settings;
  *properties = {"Emulated GPU",           settings.memory,          settings.capability / 10,
                 settings.capability % 10, settings.multiprocessors, settings.integrated};
  if (settings.gtx != 0)
    std::snprintf(properties->name, sizeof properties->name, "NVIDIA GeForce GTX %d", settings.gtx);
  return device < settings.devices ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  const Settings settings;
  switch (attribute) {
    case cudaDevAttrMultiProcessorCount: *value = settings.multiprocessors; break;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: *value = settings.shared_bytes(); break;
  }
  return device < settings.devices ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t cudaSetDevice(int device) {
  if (device >= Settings().devices) return cudaErrorInvalidDevice;
  current_device = device;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return call([&] {
    *free = free_bytes();
    *total = Settings().memory;
    return cudaSuccess;
  });
}

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  return call([&] {
    return bytes > free_bytes() ? cudaErrorMemoryAllocation : allocate(state.device_memory, pointer, bytes);
  });
}

cudaError_t cudaMallocHost(void** pointer, size_t bytes) {
  return call([&] { return allocate(state.pinned_memory, pointer, bytes); });
}

cudaError_t cudaFree(void* pointer) { return release(state.device_memory, pointer); }

cudaError_t cudaFreeHost(void* pointer) { return release(state.pinned_memory, pointer); }

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  const std::scoped_lock lock(state.mutex);
  if (state.streams.empty()) {
    state.failing_call = Settings().failing_call;
    state.call_count = state.allocation_count = state.kernel_count = state.library_count =
        state.replay_count = state.wait_count = 0;
  }
  *stream = state.streams.emplace_back(new CUstream_st{current_device});
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const std::scoped_lock lock(state.mutex);
  if (std::erase(state.streams, stream) == 0) return cudaErrorInvalidResourceHandle;
  const cudaError_t result = drain(stream);
  if (capturing == stream) capturing = nullptr;
  delete stream;
  if (state.streams.empty()) {
    aprhost::sdk::debug("emulated GPU: allocations=", state.allocation_count, " kernels=", state.kernel_count,
                        " gemms=", state.library_count, " replays=", state.replay_count,
                        " waits=", state.wait_count, " calls=", state.call_count);
    state.failure.clear();
    ::malloc_trim(0);  // A device's memory leaves no holes in the heap.
  }
  return result;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return call([&] {
    ++state.wait_count;
    if (!stream->captured) return drain(stream);
    stream->is_invalidated = true;
    return cudaErrorStreamCaptureUnsupported;
  });
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return call([&] {
    *event = new CUevent_st;
    return cudaSuccess;
  });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

// The device's clock is no real one: each instruction of a whole warp takes a microsecond.
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return call([&] {
    return submit(stream, [time = event->microseconds] {
      *time = instruction_count() + state.library_microseconds;
      return std::string();
    });
  });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return call([&] {
    if (!*start->microseconds || !*end->microseconds) return cudaErrorNotReady;
    *milliseconds = static_cast<float>(**end->microseconds - **start->microseconds) / 1000;
    return cudaSuccess;
  });
}

cudaError_t cudaMemsetAsync(void* device, int value, size_t bytes, cudaStream_t stream) {
  return call([&] {
    if (!holds(state.device_memory, device, bytes)) return cudaErrorInvalidValue;
    return submit(stream, [=] {
      std::memset(device, value, bytes);
      return std::string();
    });
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return cudaMemcpy2DAsync(to, bytes, from, bytes, bytes, 1, kind, stream);
}

cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                              size_t height, cudaMemcpyKind kind, cudaStream_t stream) {
  return call([&] {
    const auto fits = [&](const void* pointer, size_t pitch, bool on_device) {
      return width <= pitch &&
             holds(state.device_memory, pointer, on_device ? (height - 1) * pitch + width : 1) == on_device;
    };
    if (!fits(to, to_pitch, kind != cudaMemcpyDeviceToHost) ||
        !fits(from, from_pitch, kind != cudaMemcpyHostToDevice)) {
      return cudaErrorInvalidValue;
    }
    return submit(stream, [=] {
      for (size_t row = 0; row < height; ++row) {
        std::memcpy(static_cast<char*>(to) + row * to_pitch,
                    static_cast<const char*>(from) + row * from_pitch, width);
      }
      return std::string();
    });
  });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  return call([&] {
    if (stream->captured) return cudaErrorIllegalState;
    stream->captured.emplace();
    capturing = stream;
    return cudaSuccess;
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = nullptr;
  if (std::exchange(capturing, nullptr) != stream) return cudaErrorIllegalState;
  std::optional<CUgraph_st> captured = std::exchange(stream->captured, std::nullopt);
  if (std::exchange(stream->is_invalidated, false)) return cudaErrorStreamCaptureInvalidated;
  return call([&] {
    *graph = new CUgraph_st(std::move(*captured));
    return cudaSuccess;
  });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long) {
  return call([&] {
    if (graph == nullptr) return cudaErrorInvalidValue;
    ++state.allocation_count;
    *executable = new CUgraphExec_st{*graph};
    return cudaSuccess;
  });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return call([&] {
    if (spoils_capture()) return cudaErrorStreamCaptureUnsupported;
    ++state.replay_count;
    cudaError_t result = cudaSuccess;
    for (const Work& work : executable->work) result = submit(stream, work);
    return result;
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete executable;
  return cudaSuccess;
}
