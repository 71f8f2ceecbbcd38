#include "plugins/backends/cpu/memory.hpp"

#include <sys/mman.h>

#include <cerrno>
#include <system_error>

#include "aprhost/sdk/error.hpp"

namespace aprhost::cpu {

Memory::Memory(size_t bytes, std::string_view purpose) {
  constexpr size_t kHugePageBytes = 2 << 20;
  const size_t size = bytes + kHugePageBytes;
  void* start =
      ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) {
    sdk::fail(sdk::Status::kCannotLoad, "cannot reserve ", bytes, " bytes for ", purpose, ": ",
              std::generic_category().message(errno));
  }
  mapping_ = {start, [size](void* address) { ::munmap(address, size); }};
  data_ = reinterpret_cast<void*>(round_up(reinterpret_cast<uintptr_t>(start), kHugePageBytes));
  ::madvise(data_, bytes / kHugePageBytes * kHugePageBytes, MADV_HUGEPAGE);
}

}  // namespace aprhost::cpu
