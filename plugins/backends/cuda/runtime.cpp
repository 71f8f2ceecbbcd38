#include "plugins/backends/cuda/runtime.hpp"

#include <algorithm>
#include <cstdlib>

#include "aprhost/sdk/error.hpp"
#include "plugins/backends/cuda/kernels/products/products.hpp"
#include "plugins/backends/shared/tuning.hpp"

namespace aprhost::cuda {
namespace {

// Two blocks of this size fit the multiprocessors that have the most.
constexpr uint32_t kMostSharedBytes = 112 << 10;
// From this version on a graph keeps the overlap of its kernels.
constexpr int kOverlapVersion = 12030;

int attribute(cudaDeviceAttr name, int device) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, name, device), "describe the device");
  return value;
}

}  // namespace

void check(cudaError_t result, const char* doing) {
  if (result == cudaSuccess) return;
  const bool unavailable = result == cudaErrorMemoryAllocation || result == cudaErrorDevicesUnavailable ||
                           result == cudaErrorNoKernelImageForDevice ||
                           result == cudaErrorUnsupportedPtxVersion;
  sdk::fail(unavailable ? sdk::Status::kBackendUnavailable : sdk::Status::kInferenceFailed, "CUDA failed to ",
            doing, ": ", cudaGetErrorString(result));
}

PinnedBytes allocate_pinned(size_t bytes) {
  void* pointer = nullptr;
  check(cudaMallocHost(&pointer, std::max<size_t>(bytes, 1)), "allocate host memory");
  return PinnedBytes(pointer);
}

Stream::Stream(int device, bool is_reproducible) : device_(device) {
  const char* plain = std::getenv("APRHOST_CUDA_PLAIN");
  records_ = plain == nullptr || std::string_view(plain) != "1";
  make_current();
  check(cudaStreamCreateWithFlags(&queue_.stream, cudaStreamNonBlocking), "create a stream");
  stream_.reset(queue_.stream);
  queue_.multiprocessor_count = attribute(cudaDevAttrMultiProcessorCount, device);
  queue_.most_shared_bytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
  queue_.shared_bytes = at_most(queue_.most_shared_bytes, kMostSharedBytes);
  queue_.has_warpgroups = load_tile_kernels(queue_.most_shared_bytes);
  int driver_version = 0;
  check(cudaDriverGetVersion(&driver_version), "tell its version");
  queue_.can_overlap =
      load_kernels(queue_.most_shared_bytes) && std::min(driver_version, CUDART_VERSION) >= kOverlapVersion;
  queue_.overlaps = queue_.can_overlap && records_;
  queue_.stream_tuning = {backends::tuned("cuda.pace_bytes", {1 << 20, 2048}),
                          backends::tuned("cuda.early_bytes", {0, 6144}),
                          backends::tuned("cuda.late_bytes", {0, 4096})};
  queue_.is_reproducible = is_reproducible;
}

void Stream::make_current() const { check(cudaSetDevice(device_), "select the device"); }

void Stream::clear(void* device, size_t bytes) {
  check(cudaMemsetAsync(device, 0, bytes, queue_.stream), "clear memory");
}

void Stream::upload(void* device, const void* host, size_t bytes) {
  check(cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, queue_.stream), "copy to the device");
}

void Stream::download(void* host, const void* device, size_t bytes) {
  check(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, queue_.stream), "copy from the device");
}

void Stream::download_rows(void* host, const void* device, size_t row_bytes, size_t stride_bytes,
                           size_t row_count) {
  if (row_count == 1 || row_bytes == stride_bytes) return download(host, device, row_count * row_bytes);
  check(cudaMemcpy2DAsync(host, row_bytes, device, stride_bytes, row_bytes, row_count, cudaMemcpyDeviceToHost,
                          queue_.stream),
        "copy from the device");
}

Recording Stream::record(const std::function<void()>& enqueue) {
  // The mode leaves other threads free to compile programs meanwhile.
  check(cudaStreamBeginCapture(queue_.stream, cudaStreamCaptureModeThreadLocal), "start a graph");
  std::exception_ptr problem;
  try {
    enqueue();
  } catch (...) {
    problem = std::current_exception();
  }
  cudaGraph_t graph = nullptr;
  const cudaError_t ended = cudaStreamEndCapture(queue_.stream, &graph);
  const Owned<CUgraph_st, cudaGraphDestroy> owner(graph);
  if (problem) std::rethrow_exception(problem);
  check(ended, "record a graph");
  cudaGraphExec_t recording = nullptr;
  check(cudaGraphInstantiate(&recording, graph, 0), "prepare a graph");
  return Recording(recording);
}

void Stream::replay(const Recording& recording) {
  check(cudaGraphLaunch(recording.get(), queue_.stream), "launch a graph");
}

void Stream::wait() { check(cudaStreamSynchronize(queue_.stream), "finish its work"); }

void* Memory::allocate_bytes(size_t bytes) {
  const size_t unit = bytes > kPageBytes / 2 ? kPageBytes : 512;
  taken_bytes_ += (bytes + unit - 1) / unit * unit;
  if (stream_ == nullptr || bytes == 0) return nullptr;
  void* pointer = nullptr;
  check(cudaMalloc(&pointer, bytes), "allocate device memory");
  allocations_.emplace_back(pointer);
  stream_->clear(pointer, bytes);
  return pointer;
}

}  // namespace aprhost::cuda
