// The default thread count, pinning and NUMA placement, on machines that hwloc makes up.
#include <gmock/gmock.h>
#include <hwloc.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <map>
#include <random>

#include "core/topology/team_layout.hpp"
#include "tests/support/support.hpp"

namespace aprhost::core {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::SizeIs;

// Both ends are included.
ProcessorSet processors(size_t first, size_t last) {
  ProcessorSet set;
  while (first <= last) set.set(first++);
  return set;
}

std::vector<Core> cores_by(const char* variable, const std::string& value) {
  ::setenv(variable, value.c_str(), 1);
  const Machine machine;
  ::unsetenv(variable);
  return machine.cores();
}

std::vector<Core> synthetic(const std::string& description) {
  return cores_by("HWLOC_SYNTHETIC", description);
}

struct Kind {
  const char* processors;
  const char* megahertz;
  const char* capacity = nullptr;
};

// Through an XML file, with only the processors of the kinds. L3 caches numbered from `l3_count` on are gone.
std::vector<Core> hybrid(const char* description, const std::vector<Kind>& kinds, int l3_count) {
  hwloc_topology_t topology = nullptr;
  hwloc_topology_init(&topology);
  hwloc_topology_set_synthetic(topology, description);
  hwloc_topology_load(topology);
  hwloc_bitmap_t set = hwloc_bitmap_alloc();
  hwloc_bitmap_t all = hwloc_bitmap_alloc();
  for (const Kind& kind : kinds) {
    hwloc_bitmap_list_sscanf(set, kind.processors);
    hwloc_bitmap_or(all, all, set);
    hwloc_info_s infos[] = {{const_cast<char*>("FrequencyMaxMHz"), const_cast<char*>(kind.megahertz)},
                            {const_cast<char*>("LinuxCapacity"), const_cast<char*>(kind.capacity)}};
    hwloc_cpukinds_register(topology, set, -1, kind.capacity != nullptr ? 2 : 1, infos, 0);
  }
  hwloc_topology_restrict(topology, all, 0);
  char* buffer = nullptr;
  int size = 0;
  hwloc_topology_export_xmlbuffer(topology, &buffer, &size, 0);
  std::string xml = buffer;
  hwloc_free_xmlbuffer(topology, buffer);
  hwloc_bitmap_free(set);
  hwloc_bitmap_free(all);
  hwloc_topology_destroy(topology);
  for (size_t at = 0; (at = xml.find("L3Cache", at)) != std::string::npos; ++at) {
    if (l3_count-- > 0) continue;
    xml.replace(at, 2, "L2");
    xml.replace(xml.find("depth=\"3\"", at), 9, "depth=\"2\"");
  }
  const test::TemporaryFolder folder;
  return cores_by("HWLOC_XMLFILE", folder.write("machine.xml", xml));
}

std::vector<ProcessorSet> seats_of(const TeamLayout& layout) {
  std::vector<ProcessorSet> sets;
  for (unsigned seat = 0; seat < layout.seating().size(); ++seat) {
    if (const ProcessorSet* set = layout.processors(seat)) sets.push_back(*set);
  }
  return sets;
}

TEST(UsefulCores, AreOneForEachPhysicalCoreThatTheMaskTouches) {
  // As Linux numbers them: a core's second thread comes after every core's first.
  const std::vector<Core> cores = synthetic("pack:1 l3:2 core:4 pu:2(indexes=2*8:1*2)");
  EXPECT_THAT(useful_cores(cores, processors(0, 15)), SizeIs(8));
  EXPECT_THAT(useful_cores(cores, processors(0, 3)), SizeIs(4));
  const std::vector<Core> two = useful_cores(cores, processors(1, 2) | processors(9, 9));
  ASSERT_THAT(two, SizeIs(2));
  EXPECT_EQ(two[0].processors, processors(1, 1) | processors(9, 9));
  EXPECT_EQ(two[1].processors, processors(2, 2));
}

TEST(UsefulCores, IncludeProcessorsThatHwlocDoesNotKnow) {
  EXPECT_THAT(useful_cores({}, processors(2000, 2005)), SizeIs(6));
  EXPECT_THAT(useful_cores(synthetic("core:2 pu:2"), processors(0, 5)), SizeIs(4));
}

TEST(UsefulCores, AreAllProcessorsWhereTheTopologyIsMissingOrAbsurd) {
  const test::TemporaryFolder no_sysfs;
  EXPECT_THAT(useful_cores(cores_by("HWLOC_FSROOT", no_sysfs.path()), processors(0, 7)), SizeIs(8));
  EXPECT_THAT(useful_cores(synthetic("core:1 pu:8"), processors(0, 7)), SizeIs(8));
}

TEST(UsefulCores, IncludeEfficiencyCoresButNotLowPowerOnes) {
  // Like a Meteor Lake: 6 performance cores with SMT, 8 efficiency cores, and 2 that have no L3.
  const std::vector<Core> cores = hybrid(
      "l3:2 core:14 pu:2", {{"0-11", "4800"}, {"12,14,16,18,20,22,24,26", "3800"}, {"28,30", "2500"}}, 1);
  ASSERT_THAT(cores, SizeIs(16));
  ProcessorSet all;
  for (const Core& core : cores) all |= core.processors;
  EXPECT_THAT(useful_cores(cores, all), SizeIs(14));
  EXPECT_THAT(useful_cores(cores, all & processors(28, 30)), SizeIs(2));
  // A virtual machine may describe its caches in part, but its cores are alike.
  EXPECT_THAT(useful_cores(hybrid("l3:2 core:2 pu:1", {{"0-3", "3000"}}, 1), processors(0, 3)), SizeIs(4));
}

TEST(UsefulCores, LeaveOutLittleCores) {
  const std::vector<Core> cores =
      hybrid("l3:1 core:8 pu:1", {{"0-2", "2000", "280"}, {"3-6", "2800", "855"}, {"7", "3200", "1024"}}, 1);
  EXPECT_THAT(useful_cores(cores, processors(0, 7)), SizeIs(5));
  EXPECT_THAT(useful_cores(cores, processors(0, 2)), SizeIs(3));
}

TEST(UsefulCores, StartWithTheCallersIfItIsFast) {
  const std::vector<Core> machine =
      hybrid("pack:2 [numa] core:3 pu:1", {{"0,3", "3800"}, {"1,4-5", "5000"}, {"2", "5200"}}, 0);
  const auto order_from = [&](size_t processor) {
    std::vector<Core> cores = useful_cores(machine, processors(0, 5));
    seat_caller(cores, processor);
    std::string order;
    for (const Core& core : cores) order += sdk::concat(std::countr_zero(core.processors.to_ulong()));
    return order;
  };
  EXPECT_EQ(order_from(4), "453012");
  EXPECT_EQ(order_from(3), "201345");
  EXPECT_EQ(order_from(-1), "201345");
}

TEST(Machine, GivesEachCoreItsOwnMemoryAndNotThatWithoutProcessors) {
  // Each package has a far node, and each half of it has a node with a second kind of memory beside it.
  const std::vector<Core> cores =
      synthetic("pack:2 [numa(indexes=0,4,1,5,8,2,6,3,7,9)] group:2 [numa] [numa] core:2 pu:1");
  std::vector<int> nodes(cores.size());
  std::ranges::transform(cores, nodes.begin(), &Core::node);
  EXPECT_THAT(nodes, ElementsAre(0, 0, 1, 1, 2, 2, 3, 3));
}

TEST(TeamLayout, PinsToCoresOnlyATeamThatTakesThemAll) {
  const std::vector<Core> cores = useful_cores(synthetic("l3:8 core:8 pu:2"), processors(0, 127));
  const std::vector<ProcessorSet> seats = seats_of(TeamLayout(cores, 64));
  ASSERT_THAT(seats, SizeIs(64));
  for (size_t seat = 0; seat < 64; ++seat) EXPECT_EQ(seats[seat], processors(2 * seat, 2 * seat + 1));
  for (const unsigned size : {1, 4, 63, 65, 128}) EXPECT_THAT(seats_of(TeamLayout(cores, size)), IsEmpty());
  EXPECT_THAT(seats_of(TeamLayout({}, 64)), IsEmpty());
}

TEST(TeamLayout, SpreadsOtherTeamsOverTheNodesInProportion) {
  const std::vector<Core> machine = synthetic("pack:2 [numa] core:24 pu:1");
  const std::vector<Core> cores = useful_cores(machine, processors(16, 47));
  EXPECT_THAT(seats_of(TeamLayout(cores, 7)), IsEmpty());
  for (const unsigned size : {8, 16, 64}) {
    std::vector<ProcessorSet> expected(size / 4, processors(16, 23));
    expected.resize(size, processors(24, 47));
    EXPECT_TRUE(seats_of(TeamLayout(cores, size)) == expected) << size;
  }
  EXPECT_THAT(seats_of(TeamLayout(useful_cores(machine, processors(24, 47)), 16)), IsEmpty());
}

constexpr size_t kPageBytes = 4096;

// An address is all that a layout needs.
std::byte* address(uint64_t offset) { return reinterpret_cast<std::byte*>((uintptr_t{1} << 40) + offset); }

// Follows the team's own cut of a loop through several matrices, and looks where each index's memory lies.
TEST(TeamLayout, PlacesEachMatrixWhereItsReadersRun) {
  std::mt19937 random(3);
  for (const unsigned node_count : {2, 3, 4, 8}) {
    // Neighbouring processors are on different nodes, as on some Xeons.
    const std::vector<Core> machine =
        synthetic(sdk::concat("pack:", node_count, " [numa] core:12 pu:1(indexes=12*", node_count, ":1*12)"));
    const std::vector<Core> cores = useful_cores(machine, processors(0, 12 * node_count - 1));
    for (const unsigned size : {12 * node_count, 5 * node_count + 1}) {
      const TeamLayout layout(cores, size);
      const uint32_t counts[] = {256, static_cast<uint32_t>(random() % 64 + 1), 64};
      const uint32_t period = counts[0] + counts[1] + counts[2];
      constexpr uint64_t kIndexBytes = 36'864 + 64;
      std::map<std::byte*, int> node_up_to;
      std::byte* next = address(0);
      for (uint32_t first = 0; const uint32_t count : counts) {
        for (const TeamLayout::Pages& pages : layout.place(
                 {address(first * kIndexBytes), count * kIndexBytes, period, first, count, 0}, kPageBytes)) {
          ASSERT_THAT(pages.nodes, SizeIs(1));
          EXPECT_EQ(pages.memory.data(), next);
          EXPECT_EQ(pages.memory.size() % kPageBytes, 0);
          node_up_to[next += pages.memory.size()] = pages.nodes[0];
        }
        first += count;
      }
      for (const uint32_t rounds : {1, 3}) {
        const Cut cut(layout.seating(), size, {period * rounds, 1, 8, period, nullptr, nullptr, nullptr});
        uint32_t far_count = 0;
        for (unsigned seat = 0; seat < size; ++seat) {
          cut.for_each_call(cut.share(seat), [&](uint32_t begin, uint32_t end) {
            for (; begin < end; ++begin) {
              const int node = node_up_to.upper_bound(address(begin % period * kIndexBytes))->second;
              far_count += !std::ranges::any_of(machine, [&](const Core& core) {
                return core.node == node && (core.processors & *layout.processors(seat)).any();
              });
            }
          });
        }
        EXPECT_LE(far_count, (rounds - 1) * (node_count - 1))
            << node_count << " nodes, " << size << " threads";
      }
    }
  }
}

TEST(TeamLayout, InterleavesWhatIsSmallOrReadByAnyThread) {
  const std::vector<Core> machine = synthetic("pack:4 [numa] core:2 pu:1");
  const TeamLayout layout(useful_cores(machine, processors(2, 7)), 6);
  for (const aprh_placement& placement : {aprh_placement{address(0), 1 << 30, 0, 0, 0, 0},
                                          aprh_placement{address(0), 64 << 10, 16, 0, 16, 0}}) {
    const std::vector<TeamLayout::Pages> pages = layout.place(placement, kPageBytes);
    ASSERT_THAT(pages, SizeIs(1));
    EXPECT_EQ(pages[0].memory.size(), placement.bytes);
    EXPECT_THAT(pages[0].nodes, ElementsAre(1, 2, 3));
    EXPECT_THAT(TeamLayout(useful_cores(machine, processors(2, 3)), 2).place(placement, kPageBytes),
                IsEmpty());
  }
}

}  // namespace
}  // namespace aprhost::core
