// Free memory, from files laid out as the kernel's documentation of /proc and of both cgroup versions has
// them.
#include <gtest/gtest.h>
#include <sys/resource.h>

#include "aprhost/sdk/free_memory.hpp"
#include "tests/support/support.hpp"

namespace aprhost::cpu {
namespace {

using sdk::FreeMemory;

class Free : public testing::Test {
 protected:
  Free() { set_swap(0); }

  void set_swap(int kibibytes) const {
    root_.write("proc/meminfo",
                sdk::concat("MemTotal: 900 kB\nMemFree:  10 kB\nMemAvailable:   800 kB\nSwapFree: ",
                            kibibytes, " kB\n"));
  }
  void set(std::string_view name, std::string_view content) const {
    root_.write(sdk::concat("sys/fs/cgroup/", name), content);
  }
  uint64_t bytes() const { return FreeMemory::measure(root_.path()).bytes; }

  test::TemporaryFolder root_;
};

TEST_F(Free, CountsPageCacheSwapAndTheCacheOfZfs) {
  EXPECT_EQ(bytes(), 800 << 10);
  set_swap(100);
  EXPECT_EQ(bytes(), 900 << 10);
  root_.write("proc/spl/kstat/zfs/arcstats",
              "9 1 0x01 147 39984 1 2\nname type data\nc_min 4 1024\nsize 4 3072\n");
  EXPECT_EQ(bytes(), 902 << 10);
  EXPECT_EQ(FreeMemory::measure(root_.path()).cgroup_limit_bytes, std::nullopt);
}

TEST_F(Free, IsUnboundedWithoutProc) {
  EXPECT_EQ(FreeMemory::measure(root_.path() + "/none").bytes, UINT64_MAX);
}

TEST_F(Free, IsWhatTheTightestVersion2GroupLeaves) {
  root_.write("proc/self/cgroup", "0::/pod/job\n");
  set("pod/job/memory.max", "max\n");
  EXPECT_EQ(bytes(), 800 << 10);
  set("pod/memory.max", "10000\n");
  set("pod/memory.current", "9900\n");
  // `file` includes shared memory, which cannot be dropped.
  set("pod/memory.stat",
      "anon 800\nfile 9000\nshmem 2000\ninactive_file 4000\nactive_file 3000\nslab_reclaimable 100\n");
  EXPECT_EQ(bytes(), 7200);
  EXPECT_EQ(FreeMemory::measure(root_.path()).cgroup_limit_bytes, 10000);
  set_swap(1);
  EXPECT_EQ(bytes(), 7200 + 1024);
  set("pod/memory.swap.max", "500\n");
  set("pod/memory.swap.current", "200\n");
  EXPECT_EQ(bytes(), 7200 + 300);
}

TEST_F(Free, ForPlanningLeavesOutSwapAndWhatWouldBeThrottledOrRefused) {
  const auto planned = [&] { return FreeMemory::for_planning(root_.path()).bytes; };
  set_swap(100);
  EXPECT_EQ(planned(), 800 << 10);
  root_.write("proc/meminfo",
              "MemAvailable: 800 kB\nSwapFree: 100 kB\nCommitLimit: 500 kB\nCommitted_AS: 200 kB\n");
  EXPECT_EQ(planned(), 800 << 10);
  root_.write("proc/sys/vm/overcommit_memory", "2\n");
  EXPECT_EQ(planned(), 300 << 10);
  root_.write("proc/self/cgroup", "0::/job\n");
  set("job/memory.max", "10000\n");
  set("job/memory.current", "1000\n");
  EXPECT_EQ(planned(), 9000);
  set("job/memory.high", "8000\n");
  EXPECT_EQ(planned(), 7000);
  EXPECT_EQ(bytes(), 9000 + (100 << 10));
}

TEST_F(Free, ForPlanningObeysALimitOnTheAddressSpace) {
  constexpr uint64_t kLimit = uint64_t{1} << 50;
  root_.write("proc/self/status", sdk::concat("Name:\ta\nVmSize:\t", (kLimit >> 10) - 5, " kB\n"));
  rlimit before;
  ASSERT_EQ(::getrlimit(RLIMIT_AS, &before), 0);
  const rlimit limit = {kLimit, before.rlim_max};
  ASSERT_EQ(::setrlimit(RLIMIT_AS, &limit), 0);
  EXPECT_EQ(FreeMemory::for_planning(root_.path()).bytes, 5 << 10);
  EXPECT_EQ(FreeMemory::for_planning(root_.path(), 2 << 10).bytes, 3 << 10);
  ::setrlimit(RLIMIT_AS, &before);
}

TEST_F(Free, IsWhatAVersion1GroupLeavesEvenIfAContainerSeesItAsTheRoot) {
  root_.write("proc/self/cgroup", "5:cpu:/\n4:memory:/docker/abc\n0::/\n");
  set("memory/memory.limit_in_bytes", "9223372036854771712\n");
  EXPECT_EQ(bytes(), 800 << 10);
  set("memory/memory.limit_in_bytes", "10000\n");
  set("memory/memory.usage_in_bytes", "9000\n");
  set("memory/memory.stat",
      "active_file 1\ntotal_cache 7000\ntotal_inactive_file 4000\ntotal_active_file 2000\n");
  EXPECT_EQ(bytes(), 7000);
  set_swap(100);
  set("memory/memory.memsw.limit_in_bytes", "12000\n");
  set("memory/memory.memsw.usage_in_bytes", "9500\n");
  EXPECT_EQ(bytes(), 8500);
}

}  // namespace
}  // namespace aprhost::cpu
