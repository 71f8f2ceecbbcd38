#include "core/topology/machine.hpp"

#include <hwloc.h>
#include <pthread.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <mutex>
#include <new>
#include <string_view>
#include <system_error>
#include <thread>
#include <utility>

namespace aprhost::core {
namespace {

using Bitmap = std::unique_ptr<hwloc_bitmap_s, void (*)(hwloc_bitmap_t)>;

Bitmap make_bitmap() {
  Bitmap bitmap(hwloc_bitmap_alloc(), hwloc_bitmap_free);
  if (bitmap == nullptr) throw std::bad_alloc();
  return bitmap;
}

// Of the nodes that are local to a core, the one that the fewest share. Among those, Linux numbers the
// processors' own memory before any that has no processors, such as HBM, CXL or a GPU's.
int nearest_node(hwloc_topology_t topology, hwloc_const_cpuset_t processors) {
  std::pair<int, int> best(INT_MAX, Core::kNoNode);
  for (hwloc_obj_t node = hwloc_get_obj_by_type(topology, HWLOC_OBJ_NUMANODE, 0); node != nullptr;
       node = node->next_cousin) {
    if (hwloc_bitmap_isincluded(processors, node->cpuset) != 0)
      best = std::min(best, {hwloc_bitmap_weight(node->cpuset), static_cast<int>(node->os_index)});
  }
  return best.second;
}

unsigned number_of_kind(hwloc_topology_t topology, hwloc_const_cpuset_t processors, std::string_view name) {
  const int kind = hwloc_cpukinds_get_by_cpuset(topology, processors, 0);
  unsigned count = 0;
  hwloc_info_s* infos = nullptr;
  if (kind >= 0) hwloc_cpukinds_get_info(topology, kind, nullptr, nullptr, &count, &infos, 0);
  for (const hwloc_info_s& info : std::span(infos, count)) {
    if (info.name == name) return std::strtoul(info.value, nullptr, 10);
  }
  return 0;
}

Core describe_core(hwloc_topology_t topology, hwloc_obj_t object) {
  const hwloc_const_cpuset_t set = object->cpuset;
  Core core = {.processors = {},
               .node = nearest_node(topology, set),
               .has_l3 = hwloc_get_ancestor_obj_by_type(topology, HWLOC_OBJ_L3CACHE, object) != nullptr,
               .capacity = number_of_kind(topology, set, "LinuxCapacity"),
               .most_megahertz = number_of_kind(topology, set, "FrequencyMaxMHz")};
  // After the last comes -1, which is out of range too.
  for (size_t i = hwloc_bitmap_first(set); i < core.processors.size(); i = hwloc_bitmap_next(set, i))
    core.processors.set(i);
  return core;
}

std::mutex machine_mutex;
const Machine* the_machine = nullptr;
// A fork waits for a reading that is under way, whose thread the child would not have.
[[maybe_unused]] const int kMachineForkHandler = ::pthread_atfork(
    [] { machine_mutex.lock(); }, [] { machine_mutex.unlock(); }, [] { machine_mutex.unlock(); });

}  // namespace

const Machine& Machine::get() {
  const std::scoped_lock lock(machine_mutex);
  if (the_machine == nullptr) the_machine = new Machine;
  return *the_machine;
}

void Machine::read_ahead() {
  // Whoever needs the machine tries again.
  const auto read = [] {
    try {
      get();
    } catch (const std::bad_alloc&) {
    }
  };
  try {
    std::thread(read).detach();
  } catch (const std::system_error&) {
  }
}

Machine::Machine() {
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) return;
  topology_ = {topology, hwloc_topology_destroy};
  // The affinity mask says what is allowed. hwloc's x86 backend would move this thread to every processor.
  hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED |
                                         HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING |
                                         HWLOC_TOPOLOGY_FLAG_NO_DISTANCES | HWLOC_TOPOLOGY_FLAG_NO_MEMATTRS);
  hwloc_topology_set_all_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
  hwloc_topology_set_type_filter(topology, HWLOC_OBJ_CORE, HWLOC_TYPE_FILTER_KEEP_ALL);
  hwloc_topology_set_type_filter(topology, HWLOC_OBJ_L3CACHE, HWLOC_TYPE_FILTER_KEEP_ALL);
  // A node needs a parent with just its processors.
  hwloc_topology_set_type_filter(topology, HWLOC_OBJ_PACKAGE, HWLOC_TYPE_FILTER_KEEP_STRUCTURE);
  hwloc_topology_set_type_filter(topology, HWLOC_OBJ_GROUP, HWLOC_TYPE_FILTER_KEEP_STRUCTURE);
  if (hwloc_topology_load(topology) != 0) return;
  for (hwloc_obj_t object = hwloc_get_obj_by_type(topology, HWLOC_OBJ_CORE, 0); object != nullptr;
       object = object->next_cousin) {
    cores_.push_back(describe_core(topology, object));
  }
}

void Machine::place(std::span<std::byte> pages, std::span<const int> nodes) const {
  const Bitmap set = make_bitmap();
  hwloc_membind_policy_t policy = HWLOC_MEMBIND_MIXED;
  hwloc_get_membind(topology_.get(), set.get(), &policy, HWLOC_MEMBIND_THREAD | HWLOC_MEMBIND_BYNODESET);
  if (policy != HWLOC_MEMBIND_FIRSTTOUCH) return;
  hwloc_bitmap_zero(set.get());
  for (const int node : nodes) hwloc_bitmap_set(set.get(), node);
  // Without HWLOC_MEMBIND_STRICT, binding is a preference.
  hwloc_set_area_membind(topology_.get(), pages.data(), pages.size(), set.get(),
                         nodes.size() == 1 ? HWLOC_MEMBIND_BIND : HWLOC_MEMBIND_INTERLEAVE,
                         HWLOC_MEMBIND_BYNODESET);
}

}  // namespace aprhost::core
