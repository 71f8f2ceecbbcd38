#include "plugins/backends/cpu/memory.hpp"

#include <sys/mman.h>

#include <cerrno>
#include <system_error>

#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/free_memory.hpp"

namespace aprhost::cpu {
namespace {

std::string in_mebibytes(uint64_t bytes) { return sdk::concat(bytes >> 20, " MiB"); }

}  // namespace

void require_free_memory(uint64_t bytes, std::string_view purpose, std::string_view advice) {
  const sdk::FreeMemory free = sdk::FreeMemory::measure();
  if (bytes <= free.bytes) return;
  sdk::fail(sdk::Status::kCannotLoad, "not enough memory: ", purpose, " need ",
            in_mebibytes(round_up(bytes, 1 << 20)), ", but only ", in_mebibytes(free.bytes), " is available",
            free.cgroup_limit_bytes
                ? sdk::concat(" under the cgroup's limit of ", in_mebibytes(*free.cgroup_limit_bytes))
                : "",
            "; ", advice);
}

Memory::Memory(size_t bytes, std::string_view purpose) {
  const size_t size = bytes + kHugePageBytes;
  void* start =
      ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) {
    sdk::fail(sdk::Status::kCannotLoad, "cannot reserve ", bytes, " bytes for ", purpose, ": ",
              std::generic_category().message(errno));
  }
  mapping_ = {start, [size](void* address) { ::munmap(address, size); }};
  data_ = reinterpret_cast<void*>(round_up(reinterpret_cast<uintptr_t>(start), kHugePageBytes));
  // A huge page at the end would take more than `bytes`, and some systems give them unasked.
  ::madvise(start, size, MADV_NOHUGEPAGE);
  ::madvise(data_, bytes / kHugePageBytes * kHugePageBytes, MADV_HUGEPAGE);
}

}  // namespace aprhost::cpu
