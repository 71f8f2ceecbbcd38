// Owners of the CUDA runtime's objects. Each belongs to the device that is current when it is made.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "plugins/backends/cuda/kernels/kernels.hpp"

namespace aprhost::cuda {

// Releasing fails only after an earlier call has, and that one was reported.
template <class Pointee, cudaError_t (*kRelease)(Pointee*)>
struct Release {
  void operator()(Pointee* pointer) const { static_cast<void>(kRelease(pointer)); }
};
template <class Pointee, cudaError_t (*kRelease)(Pointee*)>
using Owned = std::unique_ptr<Pointee, Release<Pointee, kRelease>>;

using PinnedBytes = Owned<void, cudaFreeHost>;
using Recording = Owned<CUgraphExec_st, cudaGraphExecDestroy>;

// Host memory that copies reach without waiting.
PinnedBytes allocate_pinned(size_t bytes);

// Work runs in order, some time after it is queued. Host memory that it names must stay until `wait` returns.
class Stream {
 public:
  // Makes `device` current.
  Stream(int device, bool is_reproducible);

  // For the kernels that follow other work than a kernel.
  Queue queue() const { return queue_; }
  int device() const { return device_; }
  // Each thread has a current device of its own.
  void make_current() const;
  // Whether steps may be recorded.
  bool records() const { return records_; }

  void clear(void* device, size_t bytes);
  void upload(void* device, const void* host, size_t bytes);
  void download(void* host, const void* device, size_t bytes);
  // Packs rows that lie `stride_bytes` apart on the device.
  void download_rows(void* host, const void* device, size_t row_bytes, size_t stride_bytes, size_t row_count);
  // The kernels that `enqueue` queues, as a CUDA graph. They do not run.
  Recording record(const std::function<void()>& enqueue);
  void replay(const Recording& recording);
  void wait();

 private:
  int device_;
  Owned<CUstream_st, cudaStreamDestroy> stream_;
  Queue queue_;
  bool records_;
};

// Device memory that lives as long as this object, and starts as zeros. Without a stream it only counts the
// bytes, and hands out null.
class Memory {
 public:
  // The driver gives a large allocation whole pages.
  static constexpr size_t kPageBytes = 2 << 20;

  explicit Memory(Stream* stream) : stream_(stream) {}

  template <class Item>
  Item* allocate(size_t count) {
    return static_cast<Item*>(allocate_bytes(count * sizeof(Item)));
  }
  Stream* stream() const { return stream_; }
  uint64_t taken_bytes() const { return taken_bytes_; }

 private:
  void* allocate_bytes(size_t bytes);

  Stream* stream_;
  uint64_t taken_bytes_ = 0;
  std::vector<Owned<void, cudaFree>> allocations_;
};

}  // namespace aprhost::cuda
